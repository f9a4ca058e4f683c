#include "passes/attention/rounding.h"

#include <algorithm>

#include "passes/common/half_floats.h"
#include "passes/common/statements.h"

namespace heddle {

Precision stricter(Precision a, Precision b) {
  return a == b ? a : a == Precision::F32 || b == Precision::F32 ? Precision::F32 : Precision::Tf32;
}

Precision round_operands(Builder& builder, const std::vector<Term*>& operands, DType weights, Precision allowed) {
  const std::optional<DType> half = half_dtype_of(*operands[0], *operands[1]);
  const auto is_exact = [&](const Term* operand) { return half_dtype_of(*operands[0], *operand) == half; };
  if (half && half == weights && std::ranges::all_of(operands, is_exact)) return exact_precision(*half);
  const DType dtype = dtype_of(allowed);
  if (!is_half(dtype)) return allowed;
  // A product of half floats is exact, whatever the precision.
  if (half && half != dtype) return Precision::Tf32;
  // A step may look up only a few pages of a large cache, so then the kernel rounds what it loads.
  const bool gathers = std::ranges::any_of(operands, [](const Term* operand) {
    return std::ranges::any_of(reads_of(*operand), [](Term read) { return reads_of(read).size() > 1; });
  });
  for (Term* operand : operands) *operand = gathers ? cast(*operand, dtype) : narrowed(builder, *operand, dtype);
  return allowed;
}

}  // namespace heddle
