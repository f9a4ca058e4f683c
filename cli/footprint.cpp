#include "cli/footprint.h"

#include <cstdint>
#include <span>

#include <link.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/support/arithmetic.h"

namespace heddle::cli {
namespace {

// Only whole pages of segments that are never written, and so are as the file has them.
int release_segments(dl_phdr_info* object, size_t, void*) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) != 0) continue;
    const auto start = static_cast<int64_t>(object->dlpi_addr + segment.p_vaddr);
    const int64_t first = round_up(start, page), end = (start + static_cast<int64_t>(segment.p_filesz)) / page * page;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_DONTNEED);
  }
  return 1;  // The binary comes first, and libraries are left alone.
}

}  // namespace

void release_compiler() {
  malloc_trim(0);
  dl_iterate_phdr(release_segments, nullptr);
}

}  // namespace heddle::cli
