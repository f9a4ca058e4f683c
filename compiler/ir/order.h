// Orders in which a graph's nodes may run.
#pragma once

#include <span>
#include <vector>

#include "compiler/ir/graph.h"

namespace heddle {

// By node id.
std::vector<int> positions_in(const Graph& graph, std::span<Node* const> order);

struct Wish {
  const Node *before, *after;
};

// Sorts the nodes again. Each still follows its predecessors, and side effects keep the order that they have in
// `order`. Of the nodes that could run, the first in `preferred` goes next, but a wish is broken only when they all
// have one left.
std::vector<Node*> reorder(const Graph& graph, std::span<Node* const> order, std::span<Node* const> preferred,
                           std::span<const Wish> wishes = {});

}  // namespace heddle
