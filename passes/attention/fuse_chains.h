// Lets attention's gradient do without the scores. Each sum that reads them, or maps of them and of other products of
// their size, becomes a ChainKernel that computes those products again, a tile at a time.
//
//   before  %dp: f32[8,16] = sum(i2 < 4: %dy[i0, i2] * %v[i1, i2])
//           %ds: f32[8,16] = (%dp[i0, i1] / %total[i0] + %dtotal[i0]) * exp(%s[i0, i1] - %top[i0])
//           %dq: f32[8,4] = sum(i2 < 16: %ds[i0, i2] * %k[i2, i1])
//   after   kernel @0 = chain(...) over batch 1 m 8 keys 16
//           %dq: f32[8,4] = @0(%q, %k, %dy, %v, %top, %total, %dtotal)
//
// The gradients of K and V need the same products, and share a kernel. A reader that is no such sum, as the gradient of
// a table of biases is not, gets statements of its own that compute the scores again, and chunk-rows bounds those.
#pragma once

#include "compiler/ir/advice.h"
#include "passes/attention/masks.h"
#include "passes/attention/match.h"
#include "passes/common/callbacks.h"

namespace heddle {

struct ChainSetting {
  const AttentionMatch& match;
  const AttentionKernel& form;  // Of that attention.
  MaskExpander& masks;
  const Advice& advice;
  const PrecisionOf& precision_of;
};

// It changes nothing if no sum can become a chain.
void fuse_chains(Graph& graph, const ChainSetting& setting);

}  // namespace heddle
