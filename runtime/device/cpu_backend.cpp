// The CPU as a device. Its queue is always empty: each call returns when its work is done.
#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>

#include <sys/mman.h>

#include "runtime/cpu/features.h"
#include "runtime/cpu/loader.h"
#include "runtime/device/backend.h"
#include "runtime/support/arithmetic.h"
#include "runtime/support/error.h"
#include "runtime/support/limits.h"
#include "runtime/support/parallel.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

// A matrix product strides through more small pages than the TLB holds.
constexpr int64_t kHugePage = 2 << 20;

std::byte* pointer_to(DeviceAddress address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// Kernels have none of the type signatures that the sanitizer looks for in front of a function.
[[clang::no_sanitize("function")]] void run_tasks(const CpuKernel& kernel, const Parameters& parameters, int64_t begin,
                                                  int64_t end, void* scratch) {
  kernel.function(reinterpret_cast<void* const*>(parameters.words.data()), begin, end, scratch);
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(int threads) : pool_(threads) {}

  void load_kernels(const Program& program) override {
    std::vector<std::string> missing = program.cpu_features;
    std::erase_if(missing, cpu_has);
    if (!missing.empty()) {
      fail_run("the program needs CPU features that this CPU lacks: {}; compile it again here",
               join(missing, ", ", quote));
    }
    is_ranged_ = !program.sizes.empty();
    for (const KernelImage& image : program.kernels) kernels_.push_back(load_cpu_kernel(image));
  }

  void admit(const Launch& launch) override {
    const int64_t bytes = round_up(launch.size.shared_bytes, kBufferAlignment);
    if (bytes <= scratch_stride_) return;
    std::optional<DeviceBuffer> block;
    if (bytes <= INT64_MAX / 2 / pool_.size())
      block = is_ranged_ ? reserve(bytes * pool_.size(), true) : allocate(bytes * pool_.size());
    if (!block) fail_run("out of memory: each thread needs {} of scratch", format_size(static_cast<double>(bytes)));
    scratch_ = std::move(*block);
    scratch_stride_ = bytes;
  }

  int64_t available_bytes() override { return host_memory_bytes(); }

  std::optional<DeviceBuffer> allocate(int64_t bytes) override {
    const bool huge = bytes >= kHugePage / 2;
    const int64_t size = huge ? round_up(bytes, kHugePage) : std::max<int64_t>(bytes, 1);
    void* block = nullptr;
    if (posix_memalign(&block, huge ? kHugePage : kBufferAlignment, size) != 0) return std::nullopt;
    if (huge) madvise(block, size, MADV_HUGEPAGE);
    return DeviceBuffer{std::shared_ptr<void>(block, std::free), reinterpret_cast<DeviceAddress>(block)};
  }

  std::optional<DeviceBuffer> reserve(int64_t bytes, bool is_clustered) override {
    const bool huge = is_clustered && bytes >= kHugePage / 2;
    const int64_t size = huge ? round_up(bytes, kHugePage) + kHugePage : std::max<int64_t>(bytes, 1);
    void* block = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (block == MAP_FAILED) return std::nullopt;
    madvise(block, size, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    const int64_t start = round_up(reinterpret_cast<intptr_t>(block), huge ? kHugePage : 1);
    return DeviceBuffer{std::shared_ptr<void>(block, [size](void* pages) { munmap(pages, size); }),
                        static_cast<DeviceAddress>(start)};
  }

  bool reads_host_memory() const override { return true; }

  void upload(DeviceAddress to, std::span<const std::byte> from) override { std::ranges::copy(from, pointer_to(to)); }
  void download(std::span<std::byte> to, DeviceAddress from) override {
    std::copy_n(pointer_to(from), to.size(), to.begin());
  }
  void synchronize() override {}

  void launch(const Launch& launch, Parameters& parameters) override {
    // Enough calls for threads to even out their loads, and few enough that a call's set-up doesn't show.
    constexpr int64_t kCallsPerThread = 32;
    const int64_t tasks = parameters.size.grid[0];
    constexpr int64_t kTasksWorthPolling = 1024;
    const bool is_one_call = pool_.size() == 1 && (!poll || tasks < kTasksWorthPolling);
    const int64_t grain = is_one_call ? tasks : ceil_div(tasks, pool_.size() * kCallsPerThread);
    const auto body = [&](int64_t begin, int64_t end, int thread) {
      if (thread == 0 && poll) poll();
      run_tasks(kernels_[launch.kernel], parameters, begin, end,
                pointer_to(scratch_.address + thread * scratch_stride_));
    };
    pool_.run(tasks, grain, std::cref(body));
  }

  void copy(DeviceAddress to, DeviceAddress from, int64_t bytes) override {
    // One core can't use all of the memory's bandwidth, so threads share a large copy, unless its two sides overlap.
    constexpr int64_t kPiece = 256 << 10;
    const bool overlaps = to < from + bytes && from < to + bytes;
    const auto body = [&](int64_t begin, int64_t end, int) {
      std::memmove(pointer_to(to + begin), pointer_to(from + begin), end - begin);
    };
    if (overlaps || bytes <= kPiece || pool_.size() == 1) return body(0, bytes, 0);
    pool_.run(bytes, kPiece, std::cref(body));
  }

  void gather(DeviceAddress to, DeviceAddress first, const Strided& from) override {
    gather_elements(pointer_to(to), pointer_to(first), from);
  }

  void reserve_marks(size_t count) override { marks_.resize(count); }
  void mark(size_t index) override { marks_[index] = std::chrono::steady_clock::now(); }
  double milliseconds_between(size_t first_mark, size_t second_mark) override {
    return std::chrono::duration<double, std::milli>(marks_[second_mark] - marks_[first_mark]).count();
  }

 private:
  ThreadPool pool_;
  std::vector<CpuKernel> kernels_;
  bool is_ranged_ = false;  // Then a step may use little of the scratch.
  DeviceBuffer scratch_;
  int64_t scratch_stride_ = 0;
  std::vector<std::chrono::steady_clock::time_point> marks_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(const Device& device) { return std::make_unique<CpuBackend>(device.threads); }

}  // namespace heddle
