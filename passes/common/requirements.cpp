#include "passes/common/requirements.h"

#include <algorithm>
#include <iterator>

#include "compiler/terms/bounds.h"
#include "compiler/terms/linear.h"
#include "passes/common/equalities.h"

namespace heddle {
namespace {

using enum ScalarOp;

Terms facts_of(const Graph& graph) {
  Terms facts;
  for (const Requirement& each : graph.requirements())
    std::ranges::copy(conjuncts_of(each.condition), std::back_inserter(facts));
  return facts;
}

bool compares_lengths(Term condition) {
  return (condition.is(Eq) || condition.is(Lt) || condition.is(Le)) &&
         std::ranges::all_of(condition.operands(), is_bounded);
}

// Terms that are all at least 0 exactly where such a comparison holds.
Terms margins_of(Term comparison) {
  const Term gap = comparison.operand(1) - comparison.operand(0);
  return comparison.is(Eq) ? Terms{gap, -gap} : Terms{comparison.is(Lt) ? gap - 1 : gap};
}

bool follows(const Terms& facts, Term margin) {
  const auto suffices = [&](Term known) { return is_never_negative(margin - known); };
  return is_never_negative(margin) || std::ranges::any_of(facts, [&](Term fact) {
           return compares_lengths(fact) && std::ranges::any_of(margins_of(fact), suffices);
         });
}

}  // namespace

bool are_equal(const Graph& graph, Dim a, Dim b) { return a == b || is_implied(graph, eq(a, b)); }

bool is_implied(const Graph& graph, Term condition) {
  if (!condition.is_ranged() || graph.requirements().empty()) return is_certain(condition);
  const Terms facts = facts_of(graph);
  const Equalities equalities(graph);
  return std::ranges::all_of(conjuncts_of(condition), [&](Term part) {
    if (std::ranges::count(facts, part) > 0) return true;
    const auto holds = [&](Term margin) { return follows(facts, margin); };
    return (compares_lengths(part) && std::ranges::all_of(margins_of(part), holds)) ||
           is_certain(equalities.resolved(part));
  });
}

}  // namespace heddle
