// Answers whether one value depends on another, by searching only the part of the graph that lies between them. For
// that, each node has a depth greater than its producers'. Depths start far apart, so a rewrite seldom moves many.
#pragma once

#include <vector>

#include "compiler/ir/graph.h"

namespace heddle::rewrite {

class Depths {
 public:
  explicit Depths(const Graph& graph) : graph_(graph) {}

  // Those of `targets` that a source is or depends on, without looking past any target.
  Values reached(const Values& sources, const Values& targets);
  // Must hear of every node that is new or has new inputs.
  void changed(Node* node);

 private:
  int64_t deepest_input(const Node* node);
  void add_inputs_of_definers(const Node& node, Values& values) const;

  const Graph& graph_;
  std::vector<int64_t> depths_;  // Empty until the first question.
  std::vector<int> visits_;      // The number of the search that last saw each node.
  int search_ = 0;
};

}  // namespace heddle::rewrite
