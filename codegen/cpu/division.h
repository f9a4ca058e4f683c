// Dividing an index by a ranged dim about as quickly as by a constant.
//
// x86 has no vector division of integers, and LLVM never moves a scalar one out of a branch, since it might trap. So
// the index is multiplied by the dim's reciprocal in floats instead, which is exact while both are well within a
// float's digits. LLVM finds the reciprocal once, before the kernel's loops.
#pragma once

#include "codegen/loop/builder.h"
#include "compiler/terms/term.h"

namespace heddle::cpu {

// For Lowering::own_arithmetic. It takes `//` and `%` by a ranged dim, and gives null for any other term.
loop::Expr divide_by_reciprocal(loop::Builder& builder, Term term, const loop::Exprs& operands);

}  // namespace heddle::cpu
