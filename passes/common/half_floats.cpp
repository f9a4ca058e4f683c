#include "passes/common/half_floats.h"

#include <algorithm>

#include "compiler/builder/builder.h"
#include "compiler/ir/half_floats.h"
#include "passes/common/appends.h"
#include "passes/common/numbering.h"
#include "passes/common/statements.h"

namespace heddle {
namespace {

// The distinct terms that Selects choose among, such as the pieces of a concatenation, or an image and its padding.
Terms alternatives_of(Term term) {
  Terms met = {term};
  for (size_t i = 0; i < met.size(); ++i) {
    if (!met[i].is(ScalarOp::Select)) continue;
    for (const int side : {1, 2}) number(met, met[i].operand(side));
  }
  std::erase_if(met, [](Term each) { return each.is(ScalarOp::Select); });
  return met;
}

// Whether a term is a whole number that both half floats hold exactly, as an unpacked weight is.
bool is_small_integer(Term term) {
  constexpr int64_t kLargest = 256;
  if (term.kind() != TermKind::Cast) return false;
  const Range range = term.operand(0).range();
  return range.low >= -kLargest && range.high <= kLargest;
}

}  // namespace

bool may_stay_wide(const Value* value) {
  return value->is_used_once() && takes_unrounded(*value->uses[0].node, value->dtype());
}

std::optional<DType> half_dtype_of(Term term) {
  if (term.dtype() != DType::F32) return std::nullopt;
  const Terms choices = alternatives_of(term);
  const auto widens = [](Term each) { return each.kind() == TermKind::Cast && is_half(each.operand(0).dtype()); };
  const auto first = std::ranges::find_if(choices, widens);
  if (first == choices.end()) return std::nullopt;
  const DType dtype = first->operand(0).dtype();
  const auto is_exact = [&](Term each) { return cast(each, dtype) == each; };
  return std::ranges::all_of(choices, is_exact) ? std::optional(dtype) : std::nullopt;
}

bool is_small_float(Term term) {
  if (term.is(ScalarOp::Select) && term.operand(2) == constant_like(term, 0)) term = term.operand(1);
  if (term.kind() != TermKind::Cast) return false;
  const DType dtype = term.operand(0).dtype();
  return is_small(dtype) && is_float(dtype) && facts_of(dtype).specials != DTypeFacts::kPowersOfTwo;
}

std::optional<DType> half_dtype_of(Term a, Term b) {
  if (is_small_float(a) && is_small_float(b)) return DType::F16;
  const auto dtype = half_dtype_of(a) ? half_dtype_of(a) : half_dtype_of(b);
  const auto fits = [&](Term term) {
    return half_dtype_of(term) == dtype || is_small_integer(term) || is_small_float(term);
  };
  return dtype && fits(a) && fits(b) ? dtype : std::nullopt;
}

// The copy has the layout of the tensor that it rounds, not of the view that reads it, so it fuses with that tensor's
// producer and is shared by every product that reads it. A cache that grows in place is rounded as it is loaded
// instead.
Term narrowed(Builder& builder, Term operand, DType dtype) {
  if (operand.is(ScalarOp::Select) && operand.operand(2).kind() == TermKind::Constant) {
    return select(operand.operand(0), narrowed(builder, operand.operand(1), dtype), cast(operand.operand(2), dtype));
  }
  if (operand.kind() != TermKind::Read) return cast(operand, dtype);
  const Value* wide = builder.graph().source_of(operand);
  if (has_room_to_grow(wide)) return cast(operand, dtype);
  const auto rounded = [&](const Terms& i) { return cast(read(wide, i), dtype); };
  return read(builder.map({dtype, wide->shape()}, rounded), subscripts_of(operand));
}

Term rounded_to(Term term, DType dtype) { return half_dtype_of(term) == dtype ? term : cast(term, dtype); }

}  // namespace heddle
