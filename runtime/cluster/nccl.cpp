#include "runtime/cluster/nccl.h"

#include "runtime/cluster/shared_library.h"

namespace heddle::nccl {

const Library& installed() {
  static const Library loaded = [] {
    const SharedLibrary library("libnccl.so.2", "several GPUs need NCCL");
    Library table;
#define HEDDLE_LOAD(member, symbol, ...) library.find(table.member, #symbol);
    HEDDLE_NCCL_FUNCTIONS(HEDDLE_LOAD)
#undef HEDDLE_LOAD
    return table;
  }();
  return loaded;
}

}  // namespace heddle::nccl
