// What the factors of the products in one kernel are rounded to, where the second takes weights that the first gave.
#pragma once

#include <vector>

#include "compiler/builder/builder.h"
#include "compiler/ir/target.h"

namespace heddle {

// The precision that both allow. TF32 has the digits of f16 and the range of bf16.
Precision stricter(Precision a, Precision b);

// Gives the kernel's precision, and makes the operands read copies that are rounded to it. The first two are the first
// product's. `weights` is what the graph rounds the weights to, and `allowed` is F32 unless rounding gains something.
Precision round_operands(Builder& builder, const std::vector<Term*>& operands, DType weights, Precision allowed);

}  // namespace heddle
