// Splits the minimum or the maximum of a whole tensor, as dynamic quantisation takes, into one for each row and one of
// those. If a norm, a softmax or a map makes the tensor, the first stage joins its kernel, and the tensor is not read
// again. Otherwise threads share the rows, in the order of memory. No result changes, since order doesn't matter here.
//
//   before  %n: f32[16,64] = %x[i0, i1] / %total[i0]
//           %y: f32[] = max(i0 < 16, i1 < 64: %n[i0, i1])
//   after   %n: f32[16,64] = %x[i0, i1] / %total[i0]
//           %0: f32[16] = max(i1 < 64: %n[i0, i1])
//           %y: f32[] = max(i0 < 16: %0[i0])
#pragma once

#include "compiler/ir/graph.h"

namespace heddle {

void split_extremes(Graph& graph);

}  // namespace heddle
