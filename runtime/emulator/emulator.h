// A GPU made of software, behind the CUDA driver's own interface. It runs PTX, and knows nothing of the compiler.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/cuda/driver.h"
#include "runtime/emulator/machine/counts.h"
#include "runtime/emulator/machine/permission.h"

namespace heddle {

namespace emulator {
class Gpu;
}

struct EmulatorOptions {
  std::string architecture = "sm_90a";
  int threads = 1;  // Host threads that share a launch's blocks. Results and faults don't depend on it.
  int multiprocessors = 132;
  int64_t memory_bytes = 0;  // Zero means half of the host's.
  // Emulators with different ones give out different addresses, so each catches the other's. If a live emulator has it,
  // the next that is free is used.
  int number = 0;
  std::function<void(std::string_view)> print;  // Takes what kernels print. By default that goes to standard output.
};

// While it lives, the emulator's driver has one more device, which is used like any other: device_get(ordinal()),
// primary_ctx_retain, then ctx_set_current on each thread that calls. Emulators share nothing, and each serves one
// thread at a time.
//
// Work is done before its call returns, so launch_kernel itself reports a fault, and `check` gives the details. As on
// hardware, the context then fails every call that does work. Malformed PTX fails module_load_data_ex, and goes to
// the JIT's error log too; an instruction that the emulator lacks fails module_get_function for the kernels that reach
// it.
class Emulator {
 public:
  // An unknown architecture is an InputError.
  explicit Emulator(EmulatorOptions options);
  ~Emulator();

  static const Driver& driver();
  int ordinal() const { return ordinal_; }

  // What kernels have done since the last call.
  MemoryCounts take_counts();
  // Another address for part of an allocation, through which a kernel reaches nothing else. It lasts as that does.
  // Equal arguments give the same view, and `tag` serves only to tell views apart.
  CUdeviceptr view(CUdeviceptr address, size_t bytes, Permission permission, int64_t tag = 0);
  // Changes how far a view reaches, up to the bytes that it was made with. Launches that were recorded see that too.
  void resize_view(CUdeviceptr view, size_t bytes);
  // From now on these bytes count as never written.
  void forget(CUdeviceptr address, size_t bytes);
  // The offset of the first of these bytes that nothing has written.
  std::optional<size_t> find_unwritten(CUdeviceptr address, size_t bytes) const;

 private:
  std::unique_ptr<emulator::Gpu> gpu_;
  int ordinal_;
};

}  // namespace heddle
