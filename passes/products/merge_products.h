// Merges products that multiply one operand by different weights, as attention's Q, K and V do, into one product with
// the weights side by side. The maps that follow each, such as a bias and a scale, become one epilogue, and the old
// results become views of it.
//
//   before  %0: f32[1,4,16] = contraction(batch i0, m i1, n i2, k i3 < 8: %x[i1, i3] * %u[i3, i2])
//           %1: f32[1,4,16] = contraction(batch i0, m i1, n i2, k i3 < 8: %x[i1, i3] * %v[i3, i2])
//   after   %0: f32[8,32] = select(i1 < 16, %u[i0, i1], %v[i0, i1 + -16])
//           %1: f32[1,4,32] = contraction(batch i0, m i1, n i2, k i3 < 8: %x[i1, i3] * %0[i3, i2])
//
// The two projections of a SwiGLU are not merged here. Side by side, multiplying them would take one more kernel. Where
// the target's schedules can, pair-columns interleaves them instead.
#pragma once

#include "compiler/ir/advice.h"
#include "passes/common/callbacks.h"

namespace heddle {

void merge_products(Graph& graph, const Advice& advice, const PrecisionOf& precision_of);

}  // namespace heddle
