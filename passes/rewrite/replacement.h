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
Replacement build_replacement(const Match& match, Builder& builder, const Registry& registry);
void commit(const Replacement& replacement, Rewriter& rewriter);

}  // namespace heddle::rewrite
