// Puts a rule's replacement in the place of a match, in two steps, so that the two sides can be compared in between.
#pragma once

#include <utility>
#include <vector>

#include "passes/rewrite/match.h"
#include "passes/rewrite/rewriter.h"

namespace heddle::rewrite {

struct Replacement {
  std::vector<Node*> nodes;                        // Each after its producers.
  std::vector<std::pair<Value*, Value*>> results;  // The old value, and the new.
};

// Adds the new nodes to the graph, unused. Throws an InputError if they are ill-typed, or if a result's type changes.
// A result whose dims are only spelled differently gets a view. A size that the replacement measures in the place of a
// matched node is defined by the replacement from then on.
Replacement build_replacement(const Match& match, Builder& builder, const Registry& registry);
void commit(const Replacement& replacement, Rewriter& rewriter);

// The first part of build_replacement, for a builder of any graph. The results keep their own spelling. `original` has
// the requirements by which dims may be equal.
Replacement instantiate_match(const Match& match, Builder& builder, const Registry& registry, const Graph& original);
// The sizes of matched nodes that such a replacement takes over, each with the dim that it gives in that place.
std::vector<std::pair<Term, Dim>> remeasured_sizes(const Match& match, const Replacement& replacement);

}  // namespace heddle::rewrite
