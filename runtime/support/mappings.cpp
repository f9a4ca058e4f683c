#include "runtime/support/mappings.h"

#include <algorithm>
#include <map>
#include <mutex>

#include <sys/mman.h>
#include <sys/stat.h>

#include "runtime/support/arithmetic.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

struct Mapping {
  std::string path;
  struct stat status;  // When it was mapped.
};

// No mapped byte is read under the lock, so a thread that has faulted on one may take it.
struct Mappings {
  std::mutex mutex;
  std::map<uintptr_t, Mapping> by_address;
};

// It is never destroyed, because a static object may hold a file until the process ends.
Mappings& mappings() {
  static auto* const all = new Mappings;
  return *all;
}

struct Unmap {
  std::span<std::byte> bytes;
  void operator()(void* start) const {
    const std::lock_guard lock(mappings().mutex);
    mappings().by_address.erase(reinterpret_cast<uintptr_t>(start));
    munmap(start, bytes.size());
  }
};

bool was_written(const Mapping& mapping) {
  const struct stat& then = mapping.status;
  struct stat now{};
  if (stat(mapping.path.c_str(), &now) != 0 || now.st_dev != then.st_dev || now.st_ino != then.st_ino) return false;
  return now.st_size != then.st_size || now.st_mtim.tv_sec != then.st_mtim.tv_sec ||
         now.st_mtim.tv_nsec != then.st_mtim.tv_nsec;
}

RunError rewritten(const Mapping& mapping) {
  return RunError(fmt::format("{} was rewritten while it was in use; write a new file and rename it over the old one",
                              quote(mapping.path)));
}

}  // namespace

std::optional<Bytes> map_file(int descriptor, const std::string& path) {
  Mapping mapping{path};
  if (fstat(descriptor, &mapping.status) != 0) return std::nullopt;
  const auto size = static_cast<size_t>(mapping.status.st_size);
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (address == MAP_FAILED) return std::nullopt;
  const std::span whole(static_cast<std::byte*>(address), size);
  Bytes bytes{std::shared_ptr<void>(address, Unmap{whole}), whole};
  const std::lock_guard lock(mappings().mutex);
  mappings().by_address.emplace(reinterpret_cast<uintptr_t>(address), std::move(mapping));
  return bytes;
}

void release_pages(const Bytes& bytes) {
  // Linux caches a file in aligned blocks of up to this size, and a read of one byte may map a whole block.
  constexpr int64_t kLargestFolio = 2 << 20;
  const Unmap* file = std::get_deleter<Unmap>(bytes.owner);
  if (file == nullptr || bytes.span.empty()) return;
  const int64_t offset = bytes.span.data() - file->bytes.data(), start = offset - offset % kLargestFolio;
  const int64_t end = std::min(round_up(offset + std::ssize(bytes.span), kLargestFolio), std::ssize(file->bytes));
  madvise(file->bytes.data() + start, end - start, MADV_DONTNEED);
}

void check_mapped_files() {
  const std::lock_guard lock(mappings().mutex);
  for (const auto& [start, mapping] : mappings().by_address) {
    if (was_written(mapping)) throw rewritten(mapping);
  }
}

std::optional<RunError> explain_fault(const void* address) {
  const std::lock_guard lock(mappings().mutex);
  for (const auto& [start, mapping] : mappings().by_address) {
    if (reinterpret_cast<uintptr_t>(address) - start >= static_cast<uintptr_t>(mapping.status.st_size)) continue;
    if (was_written(mapping)) return rewritten(mapping);
    return RunError(fmt::format("cannot read {} any more: it was cut short, or its disk failed", quote(mapping.path)));
  }
  return std::nullopt;
}

}  // namespace heddle
