// Lets the kernel that computes a growing value's new rows store them in their place, so that the append (see
// appends.h) needs no launch of its own.
//
//   before  kernel @0 = pointwise(x0: f32[n * 4]) -> (y0: f32[n * 4]) over [n * 4]
//             y0[i0] = exp(x0[i0])
//           %rows: f32[n,4] = @0(%x)
//           %all: f32[72,4] = @1(%old, %rows)
//   after   kernel @0 = pointwise(x0: f32[n * 4], x1: f32[288]) -> (y0: f32[288]) y0 on x1 over [n * 4]
//             y0[past * 4 + i0] = exp(x0[i0])
//           %all: f32[72,4] = @0(%x, %old)
#pragma once

#include "compiler/ir/graph.h"

namespace heddle {

void fuse_appends(Graph& graph);

}  // namespace heddle
