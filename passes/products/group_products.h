// Finds the products whose weights are chosen row by row, as a mixture of experts chooses them, and sorts their rows so
// that each group is a plain matrix product.
//
//   before  %y: f32[64,32] = sum(i2 < 16: %x[i0, i2] * %w[checked(%expert[i0]), i2, i1])
//   after   %0: i32[197] = @0(%expert)                           the table of compiler/ir/grouping.h
//           %1: f32[64,16] = %x[row_at(i0), i1]
//           %2: f32[1,64,32] = grouped contraction(%1[i1, i3] * %w[group_at(i1), i3, i2])
//           %y: f32[64,32] = %2[0, place_of(i0), i1]
//
// Products with the same keys share one table, and the maps between them work on the sorted rows. The gradient of such
// weights, `sum(t: select(expert[t] == e, x[t, k] * dy[t, n], 0))`, is sorted too, and each group sums its own rows.
#pragma once

#include "compiler/ir/graph.h"
#include "passes/lowering/lower.h"

namespace heddle {

void group_products(Graph& graph, const Sites& sites);

}  // namespace heddle
