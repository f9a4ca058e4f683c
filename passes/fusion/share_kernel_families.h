// Lets kernels that differ only in their constants share one kernel, which takes those constants as operands. Compiling
// a kernel takes milliseconds however small it is, and a Split into a thousand parts would otherwise make a thousand.
//
//   before  kernel @0 = pointwise(...)  y0[i0] = x0[i0]
//           kernel @1 = pointwise(...)  y0[i0] = x0[i0 + 4]
//           %y0: f32[4] = @0(%x)
//           %y1: f32[4] = @1(%x)
//   after   kernel @0 = pointwise(...)  y0[i0] = x0[min(max(x1[0], 0), 31) * 4 + i0]
//           %y0: f32[4] = @0(%x, %0)
//           %y1: f32[4] = @0(%x, %1)
//
// It takes pointwise and row kernels that use no sizes, and of their constants the floats and the places at which reads
// start. A family of fewer than 32 kernels is left alone, since a constant in the code is a little quicker. No result
// changes.
#pragma once

#include "compiler/ir/graph.h"

namespace heddle {

void share_kernel_families(Graph& graph);

}  // namespace heddle
