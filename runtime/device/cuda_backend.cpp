// GPUs and the emulator, which differ only in the table of driver functions.
#include <algorithm>
#include <array>
#include <exception>

#include "runtime/cuda/gatherer.h"
#include "runtime/cuda/gpus.h"
#include "runtime/cuda/launch_config.h"
#include "runtime/cuda/modules.h"
#include "runtime/cuda/result_pool.h"
#include "runtime/cuda/staging.h"
#include "runtime/cuda/tensor_map.h"
#include "runtime/cuda/versions.h"
#include "runtime/device/backend.h"
#include "runtime/emulator/emulator.h"
#include "runtime/support/error.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

void check_extent(const std::array<int64_t, 3>& extent, const int64_t (&limit)[3], std::string_view what) {
  if (std::ranges::equal(extent, limit, std::less_equal())) return;
  fail_run("the {} is {}, and a GPU allows at most {}", what, to_string(Shape(extent.begin(), extent.end())),
           to_string(Shape(limit, limit + 3)));
}

// It lasts while any of its memory does.
std::shared_ptr<const Context> open_context(const Driver& driver, CUdevice gpu, std::shared_ptr<Emulator> emulator) {
  return {new Context(driver, gpu), [emulator = std::move(emulator)](const Context* context) { delete context; }};
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(std::shared_ptr<Emulator> emulator, const Driver& driver, const Device& device)
      : emulator_(std::move(emulator)),
        driver_(driver),
        on_remark_(device.on_remark ? device.on_remark : [](std::string_view) {}),
        graphs_start_early_(driver_version(driver) >= kDriverWithEarlyStartsInGraphs),
        gpu_(find_gpu(driver_, emulator_ ? emulator_->ordinal() : device.ordinal)),
        shared_context_(open_context(driver_, gpu_.handle, emulator_)),
        loading_threads_(emulator_ ? 1 : device.threads),
        stream_(context_.make_stream()),
        staging_(context_, stream_.get()) {}

  ~CudaBackend() override {
    if (results_) results_->close();
  }

  void load_kernels(const Program& program) override {
    if (!runs_on(program.target, target_of(gpu_))) {
      fail_run("the program was compiled for {}, which doesn't run on sm_{}; compile it with --target {}",
               quote(program.target), gpu_.capability, target_of(gpu_).name);
    }
    kernels_ = load_modules(context_, program.kernels, loading_threads_, on_remark_);
  }

  void admit(const Launch& launch) override {
    const auto& [grid, block, shared_bytes] = launch.size;
    LoadedKernel& kernel = kernels_[launch.kernel];
    check_extent(grid, kMaxGridSize, "grid");
    check_extent(block, kMaxBlockSize, "block");
    if (const int64_t limit = target_of(gpu_).max_shared_bytes; shared_bytes > limit) {
      fail_run("the kernel {} needs {} bytes of shared memory, and sm_{} has {}", quote(kernel.name), shared_bytes,
               gpu_.capability, limit);
    }
    // Static shared memory counts towards the default limit too, so any amount may need this.
    if (shared_bytes > kernel.shared_bytes) {
      context_.require("reserving shared memory", &Driver::func_set_attribute, kernel.function,
                       CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, static_cast<int>(shared_bytes));
      kernel.shared_bytes = shared_bytes;
    }
    if (launch.is_persistent) kernel.resident_blocks = std::min(kernel.resident_blocks, resident_blocks(launch));
  }

  void encode(const TensorMap& map, DeviceAddress buffer, std::byte* to) override {
    context_.require(driver_.ctx_set_current(context_.handle()), "opening the GPU");
    encode_tensor_map(driver_, map, buffer, to);
  }

  int64_t available_bytes() override {
    size_t available = 0, total = 0;
    context_.require("asking for free memory", &Driver::mem_get_info, &available, &total);
    return static_cast<int64_t>(available);
  }

  std::optional<DeviceBuffer> allocate(int64_t bytes) override {
    CUdeviceptr address = 0;
    const CUresult result = context_.call(&Driver::mem_alloc, &address, std::max<size_t>(bytes, 1));
    if (result == CUDA_ERROR_OUT_OF_MEMORY) return std::nullopt;
    context_.require(result, "allocating memory");
    const auto release = [address, kept = shared_context_](const Context* context) {
      context->call(&Driver::mem_free, address);
    };
    return DeviceBuffer{std::shared_ptr<const Context>(&context_, release), address};
  }

  std::optional<DeviceBuffer> allocate_result(int64_t bytes) override {
    if (!results_) results_ = std::make_shared<ResultPool>(shared_context_);
    const std::shared_ptr<const CUdeviceptr> block = results_->take(bytes);
    return block ? std::optional(DeviceBuffer{block, *block}) : std::nullopt;
  }

  Flaw find_flaw_in(DeviceAddress start, int64_t bytes) override {
    std::array keys = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                       CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    unsigned kind = 0;
    int ordinal = 0;
    CUdeviceptr base = 0;
    size_t size = 0;
    std::array<void*, keys.size()> values = {&kind, &ordinal, &base, &size};
    const CUresult result =
        context_.call(&Driver::pointer_get_attributes, keys.size(), keys.data(), values.data(), start);
    if (result != CUDA_ERROR_INVALID_CONTEXT && result != CUDA_ERROR_INVALID_VALUE)
      context_.require(result, "asking about an address");
    if (kind != CU_MEMORYTYPE_DEVICE) return "it is not in a GPU's memory";
    if (ordinal != gpu_.ordinal)
      return fmt::format("it is on cuda:{}, and the session is on cuda:{}", ordinal, gpu_.ordinal);
    if (const size_t left = base + size - start; left < bytes)
      return fmt::format("it takes {}, and its allocation ends after {}", plural(bytes, "byte"), left);
    return std::nullopt;
  }

  void gather(DeviceAddress to, DeviceAddress first, const Strided& from) override {
    if (from.is_dense()) return copy(to, first, from.type.bytes());
    if (!gatherer_) gatherer_.emplace(context_);
    gatherer_->gather(to, first, from, stream_.get());
    // A kernel that starts early may read an input before it waits.
    last_queued_ = Queued::Mark;
  }

  void wait_for_stream(void* stream) override {
    // The capture would take in our own copies and graphs, whose buffers are used again.
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = context_.call(&Driver::stream_is_capturing, static_cast<CUstream>(stream), &status);
    if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT || status != CU_STREAM_CAPTURE_STATUS_NONE)
      fail_input("the stream is being captured, and a step can't be part of another graph");
    if (result == CUDA_SUCCESS) result = order(static_cast<CUstream>(stream), stream_.get());
    if (result == CUDA_ERROR_INVALID_HANDLE) fail_input("the stream is not one of cuda:{}", gpu_.ordinal);
    context_.require(result, "waiting for the caller's stream");
  }

  void hold_up_stream(void* stream) override {
    context_.require(order(stream_.get(), static_cast<CUstream>(stream)), "making the caller's stream wait");
  }

  bool reads_host_memory() const override { return false; }
  const CudaQueue* cuda_queue() const override { return &queue_; }

  void upload(DeviceAddress to, std::span<const std::byte> from) override { staging_.upload(to, from); }
  void download(std::span<std::byte> to, DeviceAddress from) override { staging_.download(to, from); }

  void synchronize() override { context_.require("waiting for the GPU", &Driver::stream_synchronize, stream_.get()); }

  void launch(const Launch& launch, Parameters& parameters) override {
    const LoadedKernel& kernel = kernels_[launch.kernel];
    LaunchSize size = parameters.size;
    if (launch.is_persistent) size.grid[0] = std::min(size.grid[0], kernel.resident_blocks);
    const LaunchConfig config(launch, size, launch.starts_early && may_start_early(), stream_.get());
    context_.require("the launch", &Driver::launch_kernel, config.get(), kernel.function, parameters.starts.data(),
                     nullptr);
    last_queued_ = Queued::Kernel;
  }

  void copy(DeviceAddress to, DeviceAddress from, int64_t bytes) override {
    context_.require("the copy", &Driver::memcpy_dtod_async, to, from, bytes, stream_.get());
    last_queued_ = Queued::Other;
  }

  bool can_record() const override { return true; }

  // A CUDA graph costs the host one call for all its launches, and leaves shorter gaps between them.
  std::function<void()> record(const std::function<void()>& queue_work) override {
    try {
      const std::shared_ptr<CUgraph_st> graph = capture(queue_work);
      CUgraphExec executable = nullptr;
      context_.require("instantiating a graph", &Driver::graph_instantiate, &executable, graph.get(), 0);
      return [this, owned = context_.own(executable, &Driver::graph_exec_destroy)] {
        context_.require("the launch", &Driver::graph_launch, owned.get(), stream_.get());
      };
    } catch (const RunError& error) {
      // None of the work has run. If the work itself is at fault, it fails again when it does.
      on_remark_("launching kernels one by one, without a CUDA graph: " + error.message);
      return queue_work;
    }
  }

  void reserve_marks(size_t count) override {
    while (marks_.size() < count) marks_.push_back(context_.make_event(CU_EVENT_DEFAULT));
  }

  void mark(size_t index) override {
    context_.require("recording an event", &Driver::event_record, marks_[index].get(), stream_.get());
    last_queued_ = Queued::Mark;
  }

  double milliseconds_between(size_t first_mark, size_t second_mark) override {
    float milliseconds = 0;
    context_.require("reading an event", &Driver::event_elapsed_time, &milliseconds, marks_[first_mark].get(),
                     marks_[second_mark].get());
    return milliseconds;
  }

  std::optional<MemoryCounts> take_counts() override {
    return emulator_ ? std::optional(emulator_->take_counts()) : std::nullopt;
  }
  Emulator* emulator() const override { return emulator_.get(); }

 private:
  enum class Queued : uint8_t { Kernel, Mark, Other };

  // A wait takes the event as it was last recorded, so one event serves for all.
  CUresult order(CUstream earlier, CUstream later) {
    if (!handover_) handover_ = context_.make_event(CU_EVENT_DISABLE_TIMING);
    // A kernel that starts early looks only to the kernel before it.
    last_queued_ = Queued::Mark;
    const CUresult result = context_.call(&Driver::event_record, handover_.get(), earlier);
    return result == CUDA_SUCCESS ? context_.call(&Driver::stream_wait_event, later, handover_.get(), 0) : result;
  }

  // One for each multiprocessor, less those that are left over when the GPU's groups of them are cut into clusters.
  int64_t resident_blocks(const Launch& launch) const {
    const int32_t size = launch.cluster[0];
    if (size == 1) return gpu_.multiprocessors;
    const LoadedKernel& kernel = kernels_[launch.kernel];
    int clusters = 0;
    context_.require("asking how many clusters fit", &Driver::max_active_clusters, &clusters, kernel.function,
                     LaunchConfig(launch, launch.size, false, stream_.get()).get());
    clusters = std::min(clusters, gpu_.multiprocessors / size);
    if (clusters < 1) {
      fail_run("the GPU has no room for a cluster of {} blocks of the kernel {}", size, quote(kernel.name));
    }
    return int64_t{clusters} * size;
  }

  // In a graph, the edge that allows it may only join two kernels. And a kernel that is being timed must not do part of
  // its work before its mark.
  bool may_start_early() const {
    return is_capturing_ ? graphs_start_early_ && last_queued_ == Queued::Kernel : last_queued_ != Queued::Mark;
  }

  // The stream is an ordinary one again afterwards, whatever has failed.
  std::shared_ptr<CUgraph_st> capture(const std::function<void()>& queue_work) {
    // Other threads, and their sessions, may call whatever they like meanwhile, except to wait for the whole GPU.
    const std::shared_lock no_waits = Context::put_off_waits();
    context_.require("starting a capture", &Driver::stream_begin_capture, stream_.get(),
                     CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    is_capturing_ = true;
    last_queued_ = Queued::Other;
    std::exception_ptr failure;
    try {
      queue_work();
    } catch (...) {
      failure = std::current_exception();
    }
    is_capturing_ = false;
    CUgraph captured = nullptr;
    const CUresult result = context_.call(&Driver::stream_end_capture, stream_.get(), &captured);
    auto graph = captured ? context_.own(captured, &Driver::graph_destroy) : nullptr;
    if (failure) std::rethrow_exception(failure);
    context_.require(result, "ending a capture");
    return graph;
  }

  std::shared_ptr<Emulator> emulator_;  // Null for a GPU.
  const Driver& driver_;
  std::function<void(std::string_view)> on_remark_;
  bool graphs_start_early_;
  GpuFacts gpu_;
  std::shared_ptr<const Context> shared_context_;
  const Context& context_ = *shared_context_;
  int loading_threads_;
  std::vector<LoadedKernel> kernels_;
  std::optional<Gatherer> gatherer_;
  std::shared_ptr<ResultPool> results_;
  std::shared_ptr<CUevent_st> handover_;
  std::shared_ptr<CUstream_st> stream_;
  CudaQueue queue_{context_, stream_.get()};
  Staging staging_;  // It waits for the stream when it goes, which must be before the kernels do.
  std::vector<std::shared_ptr<CUevent_st>> marks_;
  bool is_capturing_ = false;
  Queued last_queued_ = Queued::Other;
};

}  // namespace

std::unique_ptr<Backend> make_cuda_backend(const Driver& driver, const Device& device) {
  return std::make_unique<CudaBackend>(nullptr, driver, device);
}

std::unique_ptr<Backend> make_cuda_backend(const Device& device) {
  if (device.kind != DeviceKind::Emulator) return make_cuda_backend(cuda_driver(), device);
  auto emulator = std::make_shared<Emulator>(EmulatorOptions{.architecture = device.architecture,
                                                             .threads = device.threads,
                                                             .memory_bytes = device.memory_bytes,
                                                             .number = device.ordinal});
  return std::make_unique<CudaBackend>(std::move(emulator), Emulator::driver(), device);
}

}  // namespace heddle
