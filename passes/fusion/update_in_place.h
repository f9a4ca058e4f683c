// Lets a kernel that reads a variable and makes its update use one buffer for both. That is safe if it reads each
// element only to make that same element. The pass only grants the permission, in Kernel::in_place; whether the two do
// share is decided with the rest of the memory.
//
//   before  kernel @0 = pointwise(x0: f32[4], x1: f32[4]) -> (y0: f32[4]) over [4]
//   after   kernel @0 = pointwise(x0: f32[4], x1: f32[4]) -> (y0: f32[4]) y0 on x0 over [4]
//             y0[i0] = x0[i0] + x1[i0]
#pragma once

#include "compiler/ir/graph.h"

namespace heddle {

// The same goes for a value that a loop carries.
void allow_updates_in_place(Graph& graph);

}  // namespace heddle
