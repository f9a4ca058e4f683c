// Takes the zero points out of the sum of an integer product, which then multiplies plain bytes, as CPUs and tensor
// cores do fastest. In wrapping i32 it is exactly true that
//
//   sum((a - za) * (b - zb)) = sum(a * b) - za * (sum(b) - k * zb) - zb * sum(a)
//
// The sums of a constant are computed once, and a zero point of 0 needs none. Here `zb` is 0:
//
//   before  %0: i16[4,8] = i16(i32(%x[i0, i1]) - 3)
//           %y: i32[1,4,16] = contraction(batch i0, m i1, n i2, k i3 < 8: i32(%0[i1, i3]) * i32(%w[i3, i2]))
//   after   %0: i32[16] = sum(i1 < 8: i32(%w[i1, i0]))
//           %1: i32[16] = 3 * %0[i0]
//           %2: i32[1,4,16] = contraction(batch i0, m i1, n i2, k i3 < 8: i32(%x[i1, i3]) * i32(%w[i3, i2]))
//           %y: i32[1,4,16] = %2[0, i1, i2] - %1[i2]
//
// A zero point may be anything that is the same along the sum. A convolution's padding is filled with it. Constant
// weights that still fit an i8 once they are centred are stored so, and need no sums of the other operand. For a CPU,
// `a` becomes a u8 and `b` an i8.
#pragma once

#include "compiler/ir/advice.h"
#include "compiler/ir/graph.h"
#include "compiler/ir/scopes.h"

namespace heddle {

void remove_zero_points(Graph& graph, const Advice& advice, const Scopes& scopes);

}  // namespace heddle
