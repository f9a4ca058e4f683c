#include "passes/rewrite/consumers.h"

#include <limits>

#include "passes/rewrite/match.h"
#include "passes/rewrite/rewriter.h"

namespace heddle::rewrite {

Node* Consumers::next(const Value* value, const Op* op, const Node* previous) {
  const std::pair<int, int> after = previous ? place_of(previous) : std::pair(std::numeric_limits<int>::min(), -1);
  if (value->uses.size() <= kFewUses) {
    Node* first = nullptr;
    for (const auto& [node, position] : value->uses) {
      if (op_of(node) == op && place_of(node) > after && (!first || place_of(node) < place_of(first))) first = node;
    }
    return first;
  }
  const auto [entry, is_new] = indices_.try_emplace(value->id);
  Index& index = entry->second;
  if (is_new) {
    for (const Use& use : value->uses) index[{op_of(use.node), place_of(use.node)}] = use;
  }
  for (auto at = index.upper_bound({op, after}); at != index.end() && at->first.first == op; at = index.erase(at)) {
    const auto [node, position] = at->second;
    if (!node->erased && node->inputs[position] == value) return node;
  }
  return nullptr;
}

void Consumers::changed(Node* node) {
  for (int position = 0; position < std::ssize(node->inputs); ++position) {
    const auto entry = indices_.find(node->inputs[position]->id);
    if (entry != indices_.end()) entry->second[{op_of(node), place_of(node)}] = {node, position};
  }
}

}  // namespace heddle::rewrite
