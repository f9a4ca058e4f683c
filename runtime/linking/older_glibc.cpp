// The two functions that would keep the binaries from running on glibc 2.34 and 2.35, as RHEL 9, Amazon Linux 2023 and
// Ubuntu 22.04 have. The static libgcc and LLVM that we link were built to call them.
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <span>

#include <dlfcn.h>
#include <link.h>
#include <sys/random.h>

// The C library declares them, and so with its own visibility.
asm(".hidden arc4random");

uint32_t arc4random() noexcept {
  uint32_t value = 0;
  if (getrandom(&value, sizeof value, 0) != sizeof value) std::abort();
  return value;
}

#if __GLIBC_PREREQ(2, 35)
asm(".hidden _dl_find_object");

// The unwinder asks where the tables for an address of code are, and reads nothing else of the answer.
int _dl_find_object(void* address, dl_find_object* result) noexcept {
  *result = {.dlfo_map_start = address};
  const auto search = [](dl_phdr_info* object, size_t, void* answer) {
    auto& found = *static_cast<dl_find_object*>(answer);
    bool holds_it = false;
    found.dlfo_eh_frame = nullptr;
    for (const ElfW(Phdr) & segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      const uintptr_t start = object->dlpi_addr + segment.p_vaddr;
      holds_it |= segment.p_type == PT_LOAD && std::bit_cast<uintptr_t>(found.dlfo_map_start) - start < segment.p_memsz;
      if (segment.p_type == PT_GNU_EH_FRAME) found.dlfo_eh_frame = std::bit_cast<void*>(start);
    }
    return holds_it ? 1 : 0;
  };
  return dl_iterate_phdr(search, result) == 1 ? 0 : -1;
}
#endif
