// Shorter forms of the math that activations use, for kernels that round every result to a half float. A product's
// epilogue runs while the tensor cores wait, and with libdevice's functions a GELU there takes as long as the product.
#pragma once

#include "codegen/loop/builder.h"
#include "compiler/ir/kernel.h"

namespace heddle::gpu {

bool may_shorten_math(const Kernel& kernel);

// Whether the hardware's own `tanh` will do too. Its error is a quarter of a bf16's rounding, so every result must be a
// bf16 that has at most one tanh, as a factor.
bool may_use_coarse_tanh(const Kernel& kernel);

// For f32 `exp`, `erf` and `tanh`, and a division by what an `exp` gave, as in a sigmoid. Null for any other term. The
// relative error is below 2^-15, which is a sixteenth of an f16's rounding. Zeros, subnormals, infinities and NaN come
// out right.
loop::Expr short_math(loop::Builder& builder, Term term, const loop::Exprs& operands);

}  // namespace heddle::gpu
