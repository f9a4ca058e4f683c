#include "passes/common/equalities.h"

#include <algorithm>

#include "compiler/terms/sizes.h"

namespace heddle {

Equalities::Equalities(const Graph& graph) {
  for (const Requirement& requirement : graph.requirements()) {
    for (const Term condition : conjuncts_of(requirement.condition)) {
      if (!condition.is(ScalarOp::Eq) || condition.operand(0).dtype() != DType::I64) continue;
      if (std::ranges::any_of(sizes_in(requirement.condition), is_measured)) continue;
      const Term a = resolved(condition.operand(0)), b = resolved(condition.operand(1));
      if (!add(b, a)) add(a, b);
    }
  }
}

bool Equalities::add(Term size, Term value) {
  if (!is_size(size) || !is_of_sizes(value) || value.range().low < 0) return false;
  if (std::ranges::count(sizes_in(value), size) > 0) return false;
  values_.emplace_back(size, Dim(value));
  return true;
}

Term Equalities::resolved(Term term) const {
  for (const auto& [size, value] : values_) {
    term = replace_sizes(term, [&](Term each) { return each == size ? value : Dim(each); });
  }
  return term;
}

Dim Equalities::resolved(Dim dim) const {
  if (dim.is_fixed()) return dim;
  const Dim result(resolved(Term(dim)));
  return result.is_fixed() || result.low() < 0 ? dim : result;
}

}  // namespace heddle
