// Keeps quantised tensors in 8 bits between kernels. A dequantisation is done by each of its readers, so its floats are
// never stored:
//
//   before  %d: f32[8] = f32(%x[i0]) * 0.1
//           %y: f32[8] = %d[i0] + %r[i0]
//   after   %y: f32[8] = f32(%x[i0]) * 0.1 + %r[i0]
//
// Where floats are only moved or compared between a dequantisation and a quantisation with the same parameters, as in a
// transpose, a concatenation, a pad, a Relu or a max pool, the bytes are moved or compared instead:
//
//   before  %d: f32[8] = f32(%x[i0]) * 0.1
//           %p: f32[4] = max(i1 < 2: %d[i0 * 2 + i1])
//           %y: u8[4] = u8(round(%p[i0] / 0.1) + 0.0)
//   after   %p: u8[4] = max(i1 < 2: %x[i0 * 2 + i1])
//           %y: u8[4] = %p[i0]
//
// Neither changes any result. A float product keeps its dequantised operand, since it reads each element many times.
#pragma once

#include "compiler/ir/graph.h"

namespace heddle {

void keep_bytes(Graph& graph);

}  // namespace heddle
