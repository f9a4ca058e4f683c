// A libcuda.so.1 with one emulated sm_86 behind it. With it, a machine that has no GPU still runs the code that finds
// and uses a real driver.
#include "runtime/emulator/emulator.h"

namespace {

const heddle::Emulator kGpu({.architecture = "sm_86", .multiprocessors = 84});

}  // namespace

// Each symbol resolves to the emulator's function when it is looked up.
#define HEDDLE_EXPORT(member, symbol)                                                                        \
  extern "C" void* resolve_##member() { return reinterpret_cast<void*>(heddle::Emulator::driver().member); } \
  extern "C" [[gnu::visibility("default"), gnu::ifunc("resolve_" #member)]] void export_##member() asm(#symbol);
HEDDLE_DRIVER_FUNCTIONS(HEDDLE_EXPORT)
