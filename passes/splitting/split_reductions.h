// Splits a long reduction with few results, which would leave most of a device idle, into partial results and a
// reduction of those. The pieces depend on the shape and the target alone, so the order of a sum is the same in every
// run.
//
//   before  %y: f32[] = sum(i0 < 131072: %x[i0])
//   after   %0: f32[1,8] = sum(i2 < 16384: %x[i1 * 16384 + i2])
//           %y: f32[] = sum(i0 < 8: %0[0, i0])
//
// With a ranged length, both the number of pieces and their length follow it, and a short step has one piece.
#pragma once

#include "compiler/ir/advice.h"
#include "compiler/ir/graph.h"

namespace heddle {

void split_reductions(Graph& graph, const Advice& advice);

}  // namespace heddle
