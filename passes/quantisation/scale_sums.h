// Multiplies small floats, such as f8e4m3, as they are stored, and applies their scales to the sums. Tensor cores can
// then take the operands straight from memory. It is what integer-products does for bytes.
//
//   before  %a: f32[4,8] = f32(%x[i0, i1]) * 0.5
//           %b: f32[8,16] = f32(%w[i0, i1]) * %s[i1]
//           %y: f32[4,16] = sum(i2 < 8: %a[i0, i2] * %b[i2, i1])
//   after   %0: f8e4m3[4,8] = f32(%x[i0, i1])
//           %1: f8e4m3[8,16] = f32(%w[i0, i1])
//           %2: f32[4,16] = sum(i2 < 8: f32(%0[i0, i2]) * f32(%1[i2, i1]))
//           %3: f32[16] = 0.5 * %s[i0]
//           %y: f32[4,16] = %2[i0, i1] * %3[i1]
//
// The first two are views, which are inlined later. An operand may come through other views and zero padding, and may
// have been dequantised to a half float. If the weights are constant, the other operand needn't be a small float.
#pragma once

#include "compiler/ir/graph.h"

namespace heddle {

void scale_sums(Graph& graph);

}  // namespace heddle
