// Finds the nodes of one op that use a value, in file order, at a cost that doesn't grow with the value's other uses.
#pragma once

#include <map>
#include <unordered_map>
#include <utility>

#include "compiler/ir/graph.h"

namespace heddle::rewrite {

class Consumers {
 public:
  // A value with more uses than this is worth an index, and worth some checks before its users are tried.
  static constexpr size_t kFewUses = 16;

  // The first that comes after `previous`, which may be null. Null if there is none.
  Node* next(const Value* value, const Op* op, const Node* previous);
  // Must hear of every node that is new or has new inputs.
  void changed(Node* node);

 private:
  // A node that no longer uses the value is dropped when it is next met.
  using Index = std::map<std::pair<const Op*, std::pair<int, int>>, Use>;
  std::unordered_map<int, Index> indices_;
};

}  // namespace heddle::rewrite
