// The GPU architectures that Heddle compiles for and emulates, and which PTX runs on which.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace heddle {

// Limits that every architecture shares.
inline constexpr int kWarpSize = 32;
inline constexpr int kMaxBlockThreads = 1024;
inline constexpr int64_t kMaxBlockSize[3] = {1024, 1024, 64};
inline constexpr int64_t kMaxGridSize[3] = {2147483647, 65535, 65535};
// More must be asked for, and not every GPU has it.
inline constexpr int64_t kMaxClusterBlocks = 8;
// Shared memory past this must be dynamic, and asked for with cuFuncSetAttribute.
inline constexpr int64_t kDefaultSharedBytes = 48 * 1024;

// What a GPU can do. Code asks for one of these facts and never tests a name, so a new GPU is one row of the table.
struct Architecture {
  enum Feature : uint8_t {
    kTma = 1,         // The copy engine, which moves boxes of a tensor to and from shared memory.
    kEarlyStart = 2,  // A kernel may start while the one before it still runs.
    kWgmma = 4,       // Tensor cores that four warps drive together, with operands in shared memory.
    kFp8 = 8,         // Tensor cores that take f8e4m3 and f8e5m2, and instructions that convert to and from those.
    kCopyAsync = 16,  // cp.async, which copies from global to shared memory with no register between.
    kDeepMma = 32,    // One mma.sync covers 16 rows and 32 bytes of k. Without this it covers 16 bytes.
    kBf16 = 64,       // Tensor cores that take bf16, and arithmetic on it.
    kTf32 = 128,      // Tensor cores that take tf32.
  };

  std::string_view name;     // "sm_90a".
  int capability;            // 90 for compute capability 9.0.
  int ptx_version;           // The first that knows this target: 80 for PTX 8.0.
  int64_t max_shared_bytes;  // The most that one block can ask for.
  int64_t multiprocessors;   // How many to plan for. A program runs on any number.
  int features = 0;

  bool has(Feature feature) const { return (features & feature) != 0; }
};

// From sm_75 on, oldest first.
std::span<const Architecture> architectures();
// Null if there is no such name.
const Architecture* find_architecture(std::string_view name);
// The same, with an InputError that lists the names.
const Architecture& architecture_named(std::string_view name);
// What to compile for on a GPU of this compute capability: its own "a" target if it has one, else the newest plain
// target that runs on it. Null before 7.5.
const Architecture* architecture_for(int capability);

// What is compiled for and emulated when nothing else is named.
inline constexpr std::string_view kDefaultArchitecture = "sm_90a";

// Whether PTX with this `.target` runs on the device. Any sm_XY runs on later ones, sm_XYf on later ones of the same
// X, and sm_XYa on sm_XY alone. The device's own suffix doesn't matter. False for a name of another form.
bool runs_on(std::string_view target, const Architecture& device);

}  // namespace heddle
