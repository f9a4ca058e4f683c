#include "passes/common/bytes.h"

#include "compiler/terms/integers.h"

namespace heddle {

std::optional<DType> byte_dtype_of(Term term) {
  if (term.dtype() == DType::I32) {
    for (const DType dtype : {DType::U8, DType::I8}) {
      if (fits_in(term, dtype)) return dtype;
    }
    return std::nullopt;
  }
  if (term.is(ScalarOp::Select) && term.operand(2) == constant_like(term, 0)) term = term.operand(1);
  if (term.kind() != TermKind::Cast) return std::nullopt;
  const DType dtype = term.operand(0).dtype();
  return dtype == DType::F8E4M3 || dtype == DType::F8E5M2 ? std::optional(dtype) : std::nullopt;
}

}  // namespace heddle
