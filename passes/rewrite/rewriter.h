// Every change to a graph goes through a Rewriter. Between changes it folds small constants, merges duplicates and
// removes dead nodes, looking only at what the change touched.
#pragma once

#include <deque>
#include <utility>
#include <vector>

#include "compiler/ir/graph.h"
#include "passes/rewrite/merge_duplicates.h"

namespace heddle::rewrite {

// File order. A node that a rewrite made stands where the one that it replaced stood.
inline std::pair<int, int> place_of(const Node* node) { return {node->origin.order, node->id}; }

// The entry for a node or a value in a table by id, which grows as the graph does.
template <class T>
decltype(auto) entry_of(std::vector<T>& table, int id) {
  if (id >= std::ssize(table)) table.resize(id + id / 2 + 1);
  return table[id];
}

class Listener {
 public:
  virtual ~Listener() = default;
  // The node is new, or its inputs are not what they were.
  virtual void changed(Node* node) = 0;
  virtual void lost_use(Value* value) = 0;
};

class Rewriter {
 public:
  struct Cleanups {
    bool fold = true;
    const Scopes* merge = nullptr;  // If it is set, duplicates are merged where these allow it.
  };

  // Every node counts as new.
  Rewriter(Graph& graph, Cleanups cleanups, Listener* listener = nullptr);

  // Takes in a node that was just added to the graph.
  void adopt(Node* node);
  void replace(Value* from, Value* to);
  // Cleans up after the calls above, and tells the listener.
  void settle();

  int64_t erased_count() const { return erased_count_; }

 private:
  void enqueue(Node* node);
  void remove_dead();
  void spread_constness(Node* node);
  bool fold(Node* node);
  bool detach(Node* node);
  bool merge(Node* node);

  Graph& graph_;
  Cleanups cleanups_;
  Listener* listener_;
  DuplicateFinder duplicates_;
  std::deque<Node*> pending_;
  std::vector<bool> is_pending_;
  std::vector<Node*> maybe_dead_;
  int64_t erased_count_ = 0;
};

}  // namespace heddle::rewrite
