// Lets the other readers of weights that pack-codes has repacked read the packed copy, so that no step needs the
// original. A language model's embedding table is often also the weights of its last product.
//
//   before  %e: f32[4,64] = f32(%q[%ids[i0], i1]) * %s[%ids[i0], i1 // 32]
//   after   %e: f32[4,64] = f32(the code at the column %ids[i0] and the step i1) * the packed scale there
#pragma once

#include "compiler/ir/codes.h"
#include "compiler/ir/graph.h"

namespace heddle {

// `stored` and `packed` are a product's right operand, before and after. It has k steps.
void share_codes(Graph& graph, const Codes& stored, const Codes& packed, int64_t k);

}  // namespace heddle
