// The devices that a program can run on, and how a name chooses one.
#pragma once

#include <functional>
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
  int64_t memory_bytes = 0;  // For Emulator: how much each device has, unless this is zero.
  bool uses_mpi = false;     // Each rank runs the part of a program that has its number, and rank 0 the host's too.
  // Unless it is empty, sessions on one CPU or GPU that have the same key share their weights. It stands for the
  // program.
  std::string weights_key;
  // If set, it is told when the device takes a slower way to the same result. Any thread may call it.
  std::function<void(std::string_view remark)> on_remark;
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

}  // namespace heddle
