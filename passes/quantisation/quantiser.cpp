#include "passes/quantisation/quantiser.h"

#include <cmath>

#include "passes/common/statements.h"
#include "passes/quantisation/parameters.h"

namespace heddle {

Term Quantiser::of(Term other) const {
  const Term whole = apply(ScalarOp::Round, other);
  return cast(zero.value().as_float() == 0 ? whole : whole + zero, dtype);
}

std::optional<Quantiser> as_quantiser(const Node& node) {
  if (!as_map(&node) || !is_byte(node.outputs[0]->dtype()) || node.outputs[0]->is_const) return {};
  const Term body = body_of(node);
  if (body.kind() != TermKind::Cast || body.operand(0).dtype() != DType::F32) return {};
  Term whole = body.operand(0), zero = constant_like(whole, 0);
  if (whole.is(ScalarOp::Add) && whole.operand(1).kind() == TermKind::Constant) {
    zero = whole.operand(1);
    whole = whole.operand(0);
  }
  if (!whole.is(ScalarOp::Round) || zero != cast(cast(zero, DType::I16), DType::F32)) return {};
  return Quantiser{body.dtype(), whole.operand(0), zero};
}

bool scales_by_positive_number(Term term) {
  if ((!term.is(ScalarOp::Mul) && !term.is(ScalarOp::Div)) || term.operand(1).kind() != TermKind::Constant)
    return false;
  const double factor = term.operand(1).value().as_float();
  return factor > 0 && std::isfinite(factor);
}

}  // namespace heddle
