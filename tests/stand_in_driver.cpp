// A libcuda.so.1 with one emulated sm_86 behind it. With it, a machine that has no GPU still runs the code that finds
// and uses a real driver. STAND_IN_VERSION=11080 makes it say that it is for CUDA 11.8, and with STAND_IN_NO_GRAPHS set
// it has no memory for graphs. Tests can ask `stand_in_calls` how often some of its functions have been called.
#include <atomic>
#include <cstdlib>
#include <string_view>

#include "runtime/emulator/emulator.h"

namespace {

const heddle::Emulator kGpu({.architecture = "sm_86", .multiprocessors = 84});

template <auto kMember>
std::atomic<long> calls = 0;

template <auto kMember, class... Arguments>
CUresult counted(Arguments... arguments) {
  ++calls<kMember>;
  return (heddle::Emulator::driver().*kMember)(arguments...);
}

#define HEDDLE_COUNTED_FUNCTIONS(X) \
  X(mem_alloc)                      \
  X(memcpy_dtod_async)              \
  X(stream_synchronize)             \
  X(event_synchronize) X(ctx_synchronize) X(graph_instantiate) X(graph_launch) X(graph_exec_destroy)

thread_local CUcontext current = nullptr;

heddle::Driver chosen_driver() {
  heddle::Driver driver = heddle::Emulator::driver();
  driver.ctx_set_current = [](CUcontext context) {
    return heddle::Emulator::driver().ctx_set_current(current = context);
  };
#define HEDDLE_COUNT(member) driver.member = counted<&heddle::Driver::member>;
  HEDDLE_COUNTED_FUNCTIONS(HEDDLE_COUNT)
  if (std::getenv("STAND_IN_VERSION") != nullptr) {
    driver.driver_get_version = [](int* version) {
      *version = std::stoi(std::getenv("STAND_IN_VERSION"));
      return CUDA_SUCCESS;
    };
  }
  if (std::getenv("STAND_IN_NO_GRAPHS") != nullptr) {
    driver.graph_instantiate = [](CUgraphExec*, CUgraph, unsigned long long) { return CUDA_ERROR_OUT_OF_MEMORY; };
  }
  return driver;
}

}  // namespace

// It takes the name of a member of Driver, and gives -1 for one that is not counted.
extern "C" [[gnu::visibility("default")]] long stand_in_calls(const char* name) {
#define HEDDLE_REPORT(member) \
  if (std::string_view(name) == #member) return calls<&heddle::Driver::member>;
  HEDDLE_COUNTED_FUNCTIONS(HEDDLE_REPORT)
  return -1;
}

// Only the Python module asks.
extern "C" [[gnu::visibility("default")]] CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = current;
  return CUDA_SUCCESS;
}

// Each symbol resolves to the emulator's function when it is looked up.
#define HEDDLE_EXPORT(member, symbol)                                                             \
  extern "C" void* resolve_##member() { return reinterpret_cast<void*>(chosen_driver().member); } \
  extern "C" [[gnu::visibility("default"), gnu::ifunc("resolve_" #member)]] void export_##member() asm(#symbol);
HEDDLE_DRIVER_FUNCTIONS(HEDDLE_EXPORT)
