// Keeps a language model's logits from ever being whole in memory. Where a product's result is far larger than its
// operands, goes into a softmax, and reaches only sums, those are all made a chunk of rows at a time, in a Loop.
//
//   before  %l: f32[1,4096,32000] = contraction(%x[i1, i3] * %w[i2, i3])
//           %top, %total, %picked: f32[4096] = ...                   sums along a row of %l
//           %dl: f32[4096,32000] = ...
//           %dx: f32[1,4096,512] = contraction(%dl * %w)             another one
//           %dw: f32[1,32000,512] = contraction(%dl * %x)            a sum across the rows
//   after   a loop of 16 trips, in which %l and %dl have 256 rows. It stacks %top, %total, %picked and %dx, and carries
//   %dw.
//
// So the loss and its gradient take one pass, and no product is made twice. Only if the gradient needs something that
// waits for all the rows, as that of exp(loss) does, a second loop makes the logits again.
//
// The scores that attention's gradient still stores are chunked in the same way, by their queries.
#pragma once

#include "compiler/ir/graph.h"

namespace heddle {

void chunk_rows(Graph& graph);

}  // namespace heddle
