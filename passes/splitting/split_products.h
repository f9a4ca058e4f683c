// Splits a product with a long k and few results, which would leave most of a GPU idle. The pieces of k become a batch
// of shorter products, whose results are added in order. The pieces depend on the shape and the target alone, so every
// run gives the same bits.
//
//   before  %0: f32[1,64,64] = contraction(batch i0, m i1, n i2, k i3 < 4096: %x[i1, i3] * %w[i3, i2])
//   after   %0: f32[4,64,64] = contraction(batch i0, m i1, n i2, k i3 < 1024: %x[i1, i0 * 1024 + i3] * %w[...])
//           %1: f32[1,64,64] = %0[0, i1, i2] + %0[1, i1, i2] + %0[2, i1, i2] + %0[3, i1, i2]
//
// Where sizes are ranged, one more product takes the part of k that the pieces leave, and adds them as its epilogue.
// With a ranged k that is the remainder. With a ranged m it is all of k in a step that has rows enough to fill the
// device, and the pieces are then empty. So a large step runs one product, and a small one runs the pieces and a map:
//
//   after   %0: f32[4,select(m<=64,m,0),64] = contraction(..., k i3 < 1024: ...)
//           %1: f32[1,m,64] = contraction(..., k i3 < select(m<=64,0,1)*4096: ...)
//           %2: f32[1,m,64] = select(m <= 64, %0[0, i1, i2] + ... + %0[3, i1, i2], 0.0) + %1[0, i1, i2]
#pragma once

#include "compiler/ir/advice.h"
#include "compiler/ir/graph.h"

namespace heddle {

void split_products(Graph& graph, const Advice& advice);

}  // namespace heddle
