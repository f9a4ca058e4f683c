// Lays the constant right operand of each product out in panels as wide as a CPU's register tile, so that the inner
// loop reads it straight through memory. The last panel is padded with zeros. The copy runs once, before any step,
// whatever the range of m. If sizes decide which of a constant's matrices a batch uses, all are packed. An operand
// whose rows or columns depend on sizes is left as it is.
//
//   before  %0: f32[1,4,20] = contraction(batch i0, m i1, n i2, k i3 < 8: %x[i1, i3] * %w[i3, i2])
//   after   %0: f32[1,2,8,16] = select(i1 * 16 + i3 < 20, %w[i2, i1 * 16 + i3], 0.0)
//           %1: f32[1,4,20] = packed contraction(..., k i3 < 8: %x[i1, i3] * %0[0, i2 // 16, i3, i2 % 16])
#pragma once

#include "compiler/ir/advice.h"
#include "compiler/ir/graph.h"

namespace heddle {

void pack_weights(Graph& graph, const Advice& advice);

}  // namespace heddle
