// Lays the constant right operand of each product out in panels as wide as a CPU's register tile, so that the inner
// loop reads it straight through memory. The last panel is padded with zeros. The copy runs once, before any step,
// whatever the range of m. If sizes decide which of a constant's matrices a batch uses, all are packed. An operand
// whose rows or columns depend on sizes is left as it is.
//
//   before  %0: f32[1,4,20] = contraction(batch i0, m i1, n i2, k i3 < 8: %x[i1, i3] * %w[i3, i2])
//   after   %0: f32[1,2,8,16] = select(i1 * 16 + i3 < 20, %w[i2, i1 * 16 + i3], 0.0)
//           %1: f32[1,4,20] = packed contraction(..., k i3 < 8: %x[i1, i3] * %0[0, i2 // 16, i3, i2 % 16])
//
// Where one instruction takes several steps of k, those lie together in a last axis, and k is padded with zeros too:
//
//   after   %0: i8[1,2,2,16,4] = select(i1 * 16 + i3 < 20, %w[i2 * 4 + i4, i1 * 16 + i3], i8(0))
//
// The schedule takes its Dot from that axis. So this pass decides that bytes can't saturate without VNNI, which it
// may learn from the weights' values, and that a product is rounded to bf16, which the precision must allow.
#pragma once

#include "compiler/ir/advice.h"
#include "compiler/ir/graph.h"
#include "passes/common/callbacks.h"

namespace heddle {

void pack_weights(Graph& graph, const Advice& advice, const PrecisionOf& precision_of);

}  // namespace heddle
