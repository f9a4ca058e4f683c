// Sums products of small integers in an i32 where that can't overflow. A `compute` op's integers are all i64, so
// without this its products of bytes would miss the instructions that MatMulInteger gets.
//
//   before  %y: i64[4,16] = sum(i2 < 8: i64(%x[i0, i2]) * i64(%w[i2, i1]))
//   after   %0: i32[4,16] = sum(i2 < 8: i32(%x[i0, i2]) * i32(%w[i2, i1]))
//           %y: i64[4,16] = i64(%0[i0, i1])
#pragma once

#include "compiler/ir/graph.h"

namespace heddle {

void narrow_sums(Graph& graph);

}  // namespace heddle
