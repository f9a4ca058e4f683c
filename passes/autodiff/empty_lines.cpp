#include "passes/autodiff/empty_lines.h"

#include <algorithm>

#include "compiler/builder/idioms.h"
#include "compiler/terms/bounds.h"
#include "compiler/terms/sizes.h"
#include "passes/common/statements.h"

namespace heddle::autodiff {
namespace {

// Of the combinations of ranged indices and sizes at which one condition is computed.
constexpr int64_t kMostPoints = 1 << 21;

// Everything in these is fixed.
bool is_ever_set(Builder& builder, Term condition, const Dims& lines, const Dims& along) {
  Value* flags = builder.statement({DType::I32, lines}, {cast(condition, DType::I32), ReduceOp::Min, along});
  bool is_set = false;
  try {
    const Tensor contents = builder.contents(flags);
    for (int64_t n = 0; n < contents.size(); ++n) is_set = is_set || contents.at(n).as_int() != 0;
  } catch (const InputError&) {
    is_set = true;  // A constant that can't be computed is reported by the pass that folds it.
  }
  builder.graph().erase(flags->producer);
  return is_set;
}

// The selects that kept a read in range may be gone.
Term with_reads_in_range(const Graph& graph, Term condition) {
  return transform_reads(condition, [&](Term element) {
    const Value* value = graph.source_of(element);
    if (value->type.size() == 0) return Term(Scalar::from_int(0, value->dtype()));
    Terms at = subscripts_of(element);
    for (int axis = 0; axis < value->rank(); ++axis) at[axis] = clamp(at[axis], 0, value->shape()[axis] - 1);
    return read(element.value_id(), element.dtype(), at);
  });
}

// Tries each index up to its capacity with each value of each size, which includes every point of every step.
bool may_hold_somewhere(Builder& builder, Term condition) {
  condition = transform(
      condition, [](Term term) { return term.kind() == TermKind::Size && !is_size(term) ? term.operand(0) : term; });
  Terms variables = subterms(condition);
  std::erase_if(variables, [](Term term) { return term.kind() != TermKind::Index && !is_size(term); });
  Dims extents;
  int64_t points = 1;
  for (const Term variable : variables) {
    const int64_t extent = variable.range().high - variable.range().low + 1;
    if (extent > kMostPoints / points) return true;
    points *= extent;
    extents.emplace_back(extent);
  }
  const Terms digits = unflatten(index(0, points), extents);
  condition = transform(condition, [&](Term term) {
    const auto found = std::ranges::find(variables, term);
    return found == variables.end() ? term : digits[found - variables.begin()] + term.range().low;
  });
  return is_ever_set(builder, with_reads_in_range(builder.graph(), condition), {points}, {});
}

// Positions along a line of this length, in the indices of the lines.
Terms likely_places(const Dims& lines, Dim length) {
  Terms places = {0, length - 1};
  for (const Term line : indices(lines)) {
    if (line.as_int()) continue;
    for (const Term diagonal : {line, line + length - line.extent()}) {
      if (is_within(diagonal, length) && std::ranges::count(places, diagonal) == 0) places.push_back(diagonal);
    }
  }
  return places;
}

}  // namespace

bool may_hold_along_a_line(Builder& builder, Term condition, Dims lines, Dims along) {
  condition = with_reads_in_range(builder.graph(), condition);
  const IndexSet used = indices_in(condition);
  int id = 0;
  for (Dims* extents : {&lines, &along}) {
    for (Dim& extent : *extents) extent = (used & only(id++)) != 0 ? extent : 1;
  }
  if (!condition.is_ranged() && is_fixed(lines) && is_fixed(along))
    return is_ever_set(builder, condition, lines, along);
  Terms tests;
  for (const Term place : likely_places(lines, element_count(along)))
    tests.push_back(substitute(condition, joined(Terms(lines.size()), unflatten(place, along))));
  // The simplifier decides most masks, so it is asked about every place before any is computed.
  return std::ranges::none_of(tests, [](Term test) { return test.as_int() == 0; }) &&
         std::ranges::all_of(tests, [&](Term test) { return test.as_int() || may_hold_somewhere(builder, test); });
}

}  // namespace heddle::autodiff
