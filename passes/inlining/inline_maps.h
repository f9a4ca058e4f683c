// Moves a map into the statement that reads it, where that is cheaper than storing it and form-kernels couldn't fuse
// the two. It takes a map with one reader that would repeat little work there, a map that only widens half floats, and
// a chain of maps that unpacks a product's operand, which then never reaches memory unpacked:
//
//   before  %w: f32[32,16] = f32(%q[i0, i1]) * 0.5
//           %0: f32[1,4,16] = contraction(batch i0, m i1, n i2, k i3 < 32: %x[i1, i3] * %w[i3, i2])
//   after   %0: f32[1,4,16] = contraction(batch i0, m i1, n i2, k i3 < 32: %x[i1, i3] * (f32(%q[i3, i2]) * 0.5))
//
// A quantised table that is looked up by data, as an embedding is, is unpacked by its reader in the same way.
// An operand of a product that was a half float is still rounded to one, so that it can use tensor cores.
#pragma once

#include "compiler/ir/graph.h"

namespace heddle {

void inline_maps(Graph& graph);

}  // namespace heddle
