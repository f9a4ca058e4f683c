#include "codegen/gpu/attention/operands.h"

namespace heddle::gpu {
namespace {

using enum AttentionKernel::Axis;

Operand as_operand(const Kernel& kernel, Term AttentionKernel::* term, int outer, int summed, DType dtype) {
  const auto& form = std::get<AttentionKernel>(kernel.form);
  const Shape extents{form.batch, form.m, form.n, form.keys, form.depth};
  Terms axes(extents.size());
  axes[outer] = index(ContractionKernel::kM, extents[outer]);
  axes[summed] = index(ContractionKernel::kK, extents[summed]);
  return {kernel, substitute(form.*term, axes), axes[outer], axes[summed], dtype};
}

}  // namespace

AttentionOperands::AttentionOperands(const Kernel& kernel, DType dtype)
    : q(as_operand(kernel, &AttentionKernel::q, kM, kDepth, dtype)),
      k(as_operand(kernel, &AttentionKernel::k, kKey, kDepth, dtype)),
      v(as_operand(kernel, &AttentionKernel::v, kN, kKey, dtype)) {}

}  // namespace heddle::gpu
