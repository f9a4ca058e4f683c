#include "codegen/gpu/attention/operands.h"

#include <fmt/core.h>

#include "runtime/support/arithmetic.h"

namespace heddle::gpu {
namespace {

using enum AttentionKernel::Axis;

Operand as_operand(const Kernel& kernel, Term AttentionKernel::* term, int outer, int summed, DType dtype) {
  const auto& form = std::get<AttentionKernel>(kernel.form);
  const Dims extents{form.batch, form.m, form.n, form.keys, form.depth};
  Terms axes(extents.size());
  axes[outer] = index(ContractionKernel::kM, extents[outer]);
  axes[summed] = index(ContractionKernel::kK, extents[summed]);
  return {kernel, substitute(form.*term, axes), axes[outer], axes[summed], dtype};
}

}  // namespace

int64_t padded_head(Dim size) { return round_up(size.high(), kHeadStep); }

std::string padding_objection(const AttentionKernel& form) {
  return form.keys == 1 ? "with only one key, nearly all of a tile would be padding" : "";
}

std::string head_choices(const Kernel& kernel) {
  const auto& form = std::get<AttentionKernel>(kernel.form);
  if (sizes_of(kernel).empty()) return "";
  return fmt::format("heads of {} and {}", padded_head(form.depth), padded_head(form.n));
}

AttentionOperands::AttentionOperands(const Kernel& kernel, DType dtype)
    : q(as_operand(kernel, &AttentionKernel::q, kM, kDepth, dtype)),
      k(as_operand(kernel, &AttentionKernel::k, kKey, kDepth, dtype)),
      v(as_operand(kernel, &AttentionKernel::v, kN, kKey, dtype)) {}

}  // namespace heddle::gpu
