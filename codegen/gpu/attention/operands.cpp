#include "codegen/gpu/attention/operands.h"

#include <utility>

#include <fmt/core.h>

#include "codegen/gpu/parts/tensor_cores.h"
#include "runtime/support/arithmetic.h"

namespace heddle::gpu {
namespace {

using enum AttentionKernel::Axis;

Operand operand_of(const Kernel& kernel, Term AttentionKernel::* term, int outer, int summed, DType dtype) {
  return as_operand(kernel, std::get<AttentionKernel>(kernel.form).*term, extents_of(kernel), outer, summed, dtype);
}

}  // namespace

Operand as_operand(const Kernel& kernel, Term term, const Dims& extents, int outer, int summed, DType dtype) {
  Terms axes(extents.size());
  axes[outer] = index(ContractionKernel::kM, extents[outer]);
  axes[summed] = index(ContractionKernel::kK, extents[summed]);
  return {kernel, substitute(term, axes), axes[outer], axes[summed], dtype};
}

HeadTile::HeadTile(const Operand& given, bool sums_head, int64_t tile_rows) : operand(given), rows(tile_rows) {
  const int64_t head = (sums_head ? operand.k : operand.outer).range().high + 1;
  // Swizzles need a power of two, or whole runs of 128 bytes.
  columns = head <= 32 ? 32 : round_up(head, 128 / size_of(operand.dtype));
  if (operand.is_k_major == sums_head) return;
  if (tensor_core_shape(operand.dtype).transposes) {
    std::swap(rows, columns);
  } else {
    operand.is_k_major = sums_head;
    operand.copy.reset();
  }
}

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
    : q(operand_of(kernel, &AttentionKernel::q, kM, kDepth, dtype)),
      k(operand_of(kernel, &AttentionKernel::k, kKey, kDepth, dtype)),
      v(operand_of(kernel, &AttentionKernel::v, kN, kKey, dtype)) {}

}  // namespace heddle::gpu
