// Dims that are equal only because a graph requires it.
//
// A model's mask may have the dim `total` where its keys have `past + tokens`. Nothing proves those equal, but the op
// that adds the mask requires it, and no node runs unless it holds. Writing `past + tokens` for `total` lets a pass see
// that. Only sizes that inputs bind take part, since a requirement on a measured one is checked later.
#pragma once

#include <utility>
#include <vector>

#include "compiler/ir/graph.h"

namespace heddle {

class Equalities {
 public:
  explicit Equalities(const Graph& graph);

  // The same value, without the sizes that are required to equal something else.
  Term resolved(Term term) const;
  // A ranged dim stays ranged, and never negative, so it may be an index's extent in the old one's place.
  Dim resolved(Dim dim) const;
  bool hold(Dim a, Dim b) const { return same(resolved(a), resolved(b)); }

 private:
  bool add(Term size, Term value);

  std::vector<std::pair<Term, Dim>> values_;  // No value uses its own size or an earlier entry's.
};

}  // namespace heddle
