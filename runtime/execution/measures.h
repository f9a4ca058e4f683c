// What is measured of a step.
#pragma once

#include <cstdint>
#include <optional>

#include "runtime/emulator/machine/counts.h"

namespace heddle {

// Where a step notes the device's time.
enum class Marks : uint8_t { None, Ends, Instructions };

// What the host has queued.
struct Tally {
  int64_t launches = 0;        // In the last step: once for each iteration of a loop, and not in a branch not taken.
  int64_t replayed_steps = 0;  // Of all steps so far, those whose every stretch was replayed as a CUDA graph.
};

struct Span {
  double start_ms = 0, duration_ms = 0;
  std::optional<MemoryCounts> counts;  // On the emulator.
  // For an instruction, at the step's sizes: whether it was wanted, as only one variant of a kernel is; the sizes of
  // its buffers, which is the traffic if it touches each element once; and its arithmetic.
  bool ran = true;
  int64_t bytes = 0, flops = 0;
};

}  // namespace heddle
