// Turns a product, a softmax and a second product into one attention kernel, so that the scores never reach memory.
// Later passes leave the kernel alone, except that elementwise work on its result may join it.
//
//   before  %0: f32[1,8,16] = contraction(batch i0, m i1, n i2, k i3 < 4: %q[i1, i3] * %k[i3, i2])
//           %1: f32[8,1] = max(i2 < 16: %0[0, i0, i2])
//           %2: f32[8,16] = exp(%0[0, i0, i1] - %1[i0, 0])
//           %3: f32[8,1] = sum(i2 < 16: %2[i0, i2])
//           %p: f32[8,16] = %2[i0, i1] / %3[i0, 0]
//           %4: f32[1,8,4] = contraction(batch i0, m i1, n i2, k i3 < 16: %p[i1, i3] * %v[i3, i2])
//   after   kernel @0 = attention(...) over batch 1 m 8 n 4 keys 16 depth 4 in f32
//           %0: f32[1,8,4] = @0(%q, %k, %v)
//
// match.h finds the statements, arrange.h sorts their axes into the kernel's, and masks.h finds the keys that it can
// skip. Where a gradient reads the scores, fuse_chains.h has it compute them again.
#pragma once

#include "compiler/ir/advice.h"
#include "passes/common/callbacks.h"
#include "passes/lowering/lower.h"

namespace heddle {

void fuse_attention(Graph& graph, const Advice& advice, const PrecisionOf& precision_of, const Sites& sites,
                    const OnRefusal& on_refusal);

}  // namespace heddle
