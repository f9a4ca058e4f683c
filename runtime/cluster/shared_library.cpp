#include "runtime/cluster/shared_library.h"

#include <dlfcn.h>

#include "runtime/support/error.h"

namespace heddle {

// Open MPI's own plugins look for its symbols among the global ones.
SharedLibrary::SharedLibrary(const char* file, std::string need)
    : handle_(dlopen(file, RTLD_NOW | RTLD_GLOBAL)), file_(file), need_(std::move(need)) {
  if (handle_ == nullptr) fail_run("{}, and {} can't be loaded", need_, file_);
}

void* SharedLibrary::address_of(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) fail_run("{}, and {} lacks {}", need_, file_, symbol);
  return address;
}

}  // namespace heddle
