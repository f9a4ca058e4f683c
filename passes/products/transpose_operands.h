// Stores the operands of products with k contiguous, which is the only way that tensor cores take bytes, and the only
// way that Hopper's wgmma takes tf32. A weight's copy is made once, before any step. An activation's joins the kernel
// that makes it where it can. Bytes are always copied, since each would otherwise be loaded alone. Other tf32 operands
// than weights are copied only where the product is large enough to win that back.
//
//   before  %0: f32[1,256,256] = contraction(batch i0, m i1, n i2, k i3 < 64: %x[i1, i3] * %w[i3, i2])
//   after   %0: f32[1,256,64] = %w[i2, i1]
//           %1: f32[1,256,256] = contraction(batch i0, m i1, n i2, k i3 < 64: %x[i1, i3] * %0[0, i2, i3])
#pragma once

#include "compiler/ir/advice.h"
#include "passes/common/callbacks.h"

namespace heddle {

void transpose_operands(Graph& graph, const Advice& advice, const PrecisionOf& precision_of);

}  // namespace heddle
