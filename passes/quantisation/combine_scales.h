// Shortens the arithmetic that takes integers from one scale to another, which is the epilogue of most 8-bit kernels.
// Where a product's sums, or a sum of dequantised tensors, are quantised, each integer gets one combined scale:
//
//   before  %c: f32[4,16] = f32(%sums[i0, i1]) * %s[i1]
//           %d: f32[4,16] = %c[i0, i1] + %bias[i1]
//           %r: f32[4,16] = max(%d[i0, i1], 0.0)
//           %y: u8[4,16] = u8(round(%r[i0, i1] / 0.1) + 5.0)
//   after   %0: i32[16] = constant {...}  the bias over `s`
//           %1: f32[16] = constant {...}  `s` over 0.1
//           %y: u8[4,16] = max(u8(round(f32(%sums[i0, i1] + %0[i1]) * %1[i1]) + 5.0), 5)
//
// A bias joins the integer only if it is a whole multiple of the scale, and too small to make that overflow. A Relu or
// a Clip is done on the byte, or not at all if saturating does as much. docs/numerics.md says how results may change.
//
// A dynamic quantisation's scale is known only at run time. Its product with a weight's scales is done where those are
// used, so that it takes no kernel.
#pragma once

#include "compiler/ir/graph.h"

namespace heddle {

void combine_scales(Graph& graph);

}  // namespace heddle
