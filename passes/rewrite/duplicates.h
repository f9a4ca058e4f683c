// Merges nodes that do the same thing to the same values. Random nodes, those with side effects, and nodes of
// different scopes stay apart.
#pragma once

#include <unordered_map>

#include "compiler/ir/graph.h"

namespace heddle {

// Takes Calls and Statements alike, and removes dead nodes. The earlier node is kept.
void merge_duplicates(Graph& graph);

class DuplicateFinder {
 public:
  // Remembers the node as it is now, and returns another live one that does the same, if there is one.
  Node* add(Node* node);

 private:
  // A node that has changed stays under its old hash too, which is harmless: nodes are compared as they are.
  std::unordered_multimap<uint64_t, Node*> nodes_;
};

// Whether the node has two inputs whose order doesn't matter.
bool commutes(const Node& node);

}  // namespace heddle
