// Turns each constant of one element into a number in the terms that read it. A kernel then needs no buffer for it, and
// later passes can see its value, as attention must see its scale. One element that follows from sizes alone, such as
// the count of a mean, becomes that arithmetic in the same way, and so takes no kernel.
//
//   before  %0: f32[] = constant {0.5}
//           %y: f32[4] = %x[i0] * %0[]
//   after   %y: f32[4] = %x[i0] * 0.5
#pragma once

#include "compiler/ir/graph.h"

namespace heddle {

void inline_scalars(Graph& graph);

}  // namespace heddle
