// Finds matrix products by their structure, whichever ops made them. A sum of a product is one if its factors split
// into a side that uses the rows and a side that uses the columns. Each becomes a statement of the shape [batch, m, n]
// that records a Contraction, and a view that restores the old axes. Later passes read that record.
//
//   before  %y: f32[2,4,16] = sum(i3 < 8: %x[i0, i1, i3] * %w[i3, i2])
//   after   %0: f32[1,8,16] = contraction(batch i0, m i1, n i2, k i3 < 8: %x[i1 // 4, i1 % 4, i3] * %w[i3, i2])
//           %y: f32[2,4,16] = %0[0, i0 * 4 + i1, i2]
//
// A sum of small integers in i64, as a formula has it, is made in i32 if it can never overflow that.
#pragma once

#include "compiler/ir/graph.h"

namespace heddle {

void find_contractions(Graph& graph);

}  // namespace heddle
