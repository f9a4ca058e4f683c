// Merges nodes that do the same thing to the same values. Random nodes, those with side effects, and nodes whose scopes
// have different settings stay apart.
//
//   before  %a: f32[2,3] = exp(%x[i0, i1])
//           %b: f32[2,3] = exp(%x[i0, i1])
//           %y: f32[2,3] = %a[i0, i1] + %b[i0, i1]
//   after   %a: f32[2,3] = exp(%x[i0, i1])
//           %y: f32[2,3] = %a[i0, i1] + %a[i0, i1]
#pragma once

#include <vector>

#include "compiler/ir/graph.h"
#include "compiler/ir/scopes.h"

namespace heddle {

// Takes Calls and Statements alike, and removes dead nodes. The earlier node is kept.
void merge_duplicates(Graph& graph, const Scopes& scopes);

// The Rewriter shows it each node, for the pass and between rules.
class DuplicateFinder {
 public:
  // Remembers the node as it is now, and returns another live one that does the same, if there is one.
  Node* add(Node* node, const Scopes& scopes);

 private:
  struct Slot {
    uint64_t hash = 0;
    Node* node = nullptr;
  };

  void grow();

  // Open addressing, at most half full. A node that has changed stays under its old hash too, which is harmless: nodes
  // are compared as they are.
  std::vector<Slot> slots_;
  size_t used_ = 0;
};

// Whether the node has two inputs whose order doesn't matter.
bool commutes(const Node& node);

}  // namespace heddle
