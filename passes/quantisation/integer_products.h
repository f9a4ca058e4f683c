// Turns a float product or convolution of two dequantised operands into a product of their integers, times their
// scales. That is what a model means when it puts DequantizeLinear on both inputs of a Conv or a MatMul.
//
//   before  %a: f32[4,8] = f32(i32(%x[i0, i1]) - 3) * 0.5
//           %b: f32[8,16] = f32(%w[i0, i1]) * %s[i1]
//           %y: f32[4,16] = sum(i2 < 8: %a[i0, i2] * %b[i2, i1])
//   after   %0: i16[4,8] = i16(i32(%x[i0, i1]) - 3)
//           %1: i16[8,16] = i16(%w[i0, i1])
//           %2: i32[4,16] = sum(i2 < 8: i32(%0[i0, i2]) * i32(%1[i2, i1]))
//           %3: f32[16] = constant {...}
//           %y: f32[4,16] = f32(%2[i0, i1]) * %3[i1]
//
// The constant is `0.5 * s`. This is the form that MatMulInteger and ConvInteger have too, and the pass zero-points
// later removes its i16 maps. An operand may come through views and zero padding. The scales must be the same along the
// sum, and the sum must be too short to overflow.
#pragma once

#include "compiler/ir/graph.h"

namespace heddle {

void make_integer_products(Graph& graph);

}  // namespace heddle
