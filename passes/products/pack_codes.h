// Repacks constant weights that are small integers with a scale for each block of k, such as those of MatMulNBits or of
// a blocked DequantizeLinear, into the layout that the target's schedule asks for. The copies run once, before any
// step, and the codes stay as narrow as they were. compiler/ir/codes.h describes the layouts.
//
//   before  %0: f32[1,4,16] = contraction(..., k i3 < 64: %x[i1, i3] * (f32(%q[i2, i3] & 15) * %s[i2, i3 // 32]))
//   after   %0: u32[1,1,2,64] = the eight codes of each word, shifted into place
//           %1: f32[1,1,2,16] = %s[i3, i2]
//           %2: f32[1,4,16] = contraction(..., k i3 < 64: %x[i1, i3] * (f32(%0[...] >> ... & 15) * %1[...]))
#pragma once

#include <optional>

#include "compiler/ir/advice.h"
#include "compiler/ir/codes.h"
#include "compiler/ir/graph.h"

namespace heddle {

void pack_codes(Graph& graph, const Advice& advice);

// The product's right operand, in terms of the tensors that hold it, if this pass would repack it.
std::optional<Codes> packable_codes(const Graph& graph, const Contraction& product, const Advice& advice);

}  // namespace heddle
