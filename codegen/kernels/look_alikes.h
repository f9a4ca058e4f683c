// Lets many small kernels that differ only in their lengths share one ranged kernel. Compiling a kernel takes
// milliseconds however small it is, and a thousand outputs of different lengths would otherwise make a thousand.
//
//   over [5]  y0[i0] = exp(x0[i0 + 3])
//   over [7]  y0[i0] = exp(x0[i0 + 8])    ->    over [n0]  y0[i0] = exp(x0[i0 + n1]),  given (5, 3), (7, 8), ...
//   ...
#pragma once

#include <memory>
#include <span>
#include <unordered_map>

#include "compiler/ir/kernel.h"
#include "compiler/terms/sizes.h"

namespace heddle {

// The ranged kernel that stands in for a fixed one, and the values of its sizes at which the two are the same.
struct StandIn {
  std::shared_ptr<const Kernel> kernel;
  LiveSizes sizes;
};

// A kernel that has too few look-alikes, or is large enough for its speed to matter, gets none.
std::unordered_map<const Kernel*, StandIn> find_stand_ins(std::span<const Kernel* const> kernels);

}  // namespace heddle
