#include "compiler/ir/half_floats.h"

#include <algorithm>

namespace heddle {
namespace {

// Whether the least change in a float operand can change the term by a whole step.
bool jumps(Term term) {
  using enum ScalarOp;
  if (term.operands().empty() || !is_float(term.operand(0).dtype())) return false;
  return !is_float(term.dtype()) || term.is(Floor) || term.is(Ceil) || term.is(Round) || term.is(Rem);
}

}  // namespace

bool takes_unrounded(const Node& reader, DType dtype) {
  const auto* statement = reader.as<Statement>();
  return statement && is_half(dtype) && reader.outputs[0]->dtype() == dtype &&
         std::ranges::none_of(subterms(statement->body), jumps);
}

}  // namespace heddle
