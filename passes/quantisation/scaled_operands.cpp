#include "passes/quantisation/scaled_operands.h"

#include "compiler/builder/builder.h"
#include "compiler/builder/idioms.h"
#include "passes/common/statements.h"

namespace heddle {

std::optional<ScaledOperand> ScaledFinder::in(Term term, int depth) {
  constexpr int kDeepest = 16;
  if (term.dtype() != DType::F32 || depth == kDeepest) return {};
  if (const auto found = as_unscaled(term)) return found;
  if (as_read(term)) return in_map(as_read(term), depth);
  if (term.is(ScalarOp::Select) && term.operand(2) == constant_like(term, 0)) {
    const auto found = in(term.operand(1), depth + 1);
    // The scale will be read where the condition is false too.
    if (!found || (indices_in(found->scale) & indices_in(term.operand(0))) != 0) return {};
    return ScaledOperand{zero_unless(term.operand(0), found->element), found->dtype, found->scale};
  }
  if (term.is(ScalarOp::Sub)) {
    const auto found = in(term.operand(0), depth + 1);
    return found ? less_zero(*found, term.operand(1)) : std::nullopt;
  }
  const int sides = term.is(ScalarOp::Mul) ? 2 : term.is(ScalarOp::Div) ? 1 : 0;
  for (int side = 0; side < sides; ++side) {
    if (const auto found = in(term.operand(side), depth + 1))
      return ScaledOperand{found->element, found->dtype, apply(term.op(), found->scale, term.operand(1 - side))};
  }
  return {};
}

std::optional<ScaledOperand> ScaledFinder::in_map(Term element, int depth) {
  const Value* value = graph_.source_of(element);
  // A small float's rounding is a quantisation of its own, and far too coarse to drop.
  if (!as_map(value->producer) || is_small(value->dtype()) || element.has(TermKind::Checked)) return {};
  if (!maps_.contains(value)) {
    auto found = in(body_of(*value->producer), depth + 1);
    if (found && found->scale.has(TermKind::Checked)) found.reset();
    if (found) {
      const Value* elements =
          Builder(graph_, value->producer->origin).statement({found->dtype, value->shape()}, {found->element});
      found->element = cast(read(elements, indices(value->shape())), found->element.dtype());
    }
    maps_[value] = found;
  }
  const std::optional<ScaledOperand>& found = maps_.at(value);
  if (!found) return {};
  const Terms at = subscripts_of(element);
  return ScaledOperand{substitute(found->element, at), found->dtype, substitute(found->scale, at)};
}

}  // namespace heddle
