// A program loaded on a device, ready to step.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/program/program.h"

namespace heddle {

enum class DeviceKind { Cuda, Emulator, Cpu, Reference };

struct Device {
  DeviceKind kind = DeviceKind::Cpu;
  int ordinal = 0;           // Which GPU.
  std::string architecture;  // For Cuda and Emulator: "sm_90a".
  int threads = 1;           // For Cpu and Emulator.
};

// Resolves "auto", "cuda[:N]", "emu[:ARCH]", "cpu" or "ref". A bad name is an InputError, a missing GPU a RunError.
// Zero threads means as many as the affinity mask and the cgroup allow.
Device find_device(std::string_view name, int threads = 0);
// The same for a program that is already compiled: "auto" is the device that it was compiled for, the emulator takes
// its target unless told another, and "ref" is refused.
Device find_device_for(const Program& program, std::string_view name, int threads = 0);

struct DeviceListing {
  std::string name;  // As find_device takes it.
  std::string description;
  bool usable = true;
};

// Each GPU, or one unusable "cuda" that says why there is none; then "emu", "cpu" and "ref".
std::vector<DeviceListing> list_devices();

// What the emulator counted in one step.
struct MemoryCounts {
  int64_t global_bytes_read = 0;
  int64_t global_bytes_written = 0;
  int64_t bank_conflicts = 0;
};

struct Span {
  double start_ms = 0, duration_ms = 0;
};

class Session {
 public:
  // Loads the kernels, allocates all memory and runs `prepare`. The device is not Reference, which takes graphs.
  Session(Program program, const Device& device);
  ~Session();

  const Program& program() const;
  // The CPU reads the tensor where it lies, so its bytes must not change during a step.
  void set_input(std::string_view name, const Tensor& tensor);
  // Returns when the step has finished.
  void step();
  // A step that times each instruction of Program::step.
  std::vector<Span> profile_step();
  // A copy of each output of the last step.
  std::vector<NamedTensor> outputs() const;
  // Copies Program::outputs[index] into a buffer of exactly its size.
  void read_output(size_t index, std::span<std::byte> buffer) const;
  std::optional<MemoryCounts> memory_counts() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace heddle
