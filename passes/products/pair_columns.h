// Lets a product's own kernel combine two of its columns, as a gated MLP and rotary positions do. The columns of the
// weights are reordered once, so that the two sums of each pair end up in one thread. All the maps between the product
// and the result become one, which form-kernels takes as that product's epilogue.
//
//   before  %g: f32[1,4,16] = contraction(batch i0, m i1, n i2, k i3 < 8: %x[i1, i3] * %u[i3, i2])
//           %h: f32[1,4,16] = contraction(batch i0, m i1, n i2, k i3 < 8: %x[i1, i3] * %v[i3, i2])
//           %y: f32[1,4,16] = tanh(%g[0, i1, i2]) * %h[0, i1, i2]
//   after   %0: f32[8,32] = eight columns of %u, eight of %v, and so on
//           %1: f32[1,4,32] = contraction(batch i0, m i1, n i2, k i3 < 8: %x[i1, i3] * %0[i3, i2])
//           %2: f32[1,4,1,1,16] = tanh(%1[0, i1, t0]) * %1[0, i1, t0 + 8] where t0 = i4 // 8 * 16 + i4 % 8
//
// A rotation gives two results for each pair. It may cover only some of the columns, as it does in a merged product of
// Q, K and V, and the others pass through.

#pragma once

#include "compiler/ir/advice.h"
#include "compiler/ir/graph.h"
#include "passes/common/callbacks.h"

namespace heddle {

void pair_columns(Graph& graph, const Advice& advice, const PrecisionOf& precision_of);

}  // namespace heddle
