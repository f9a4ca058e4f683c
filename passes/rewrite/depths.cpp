#include "passes/rewrite/depths.h"

#include <algorithm>
#include <limits>
#include <set>

#include "passes/rewrite/rewriter.h"

namespace heddle::rewrite {

int64_t Depths::deepest_input(const Node* node) {
  int64_t depth = 0;
  for (const Value* input : node->inputs) {
    if (input->producer) depth = std::max(depth, entry_of(depths_, input->producer->id));
  }
  return depth;
}

void Depths::add_inputs_of_definers(const Node& node, Values& values) const {
  for (const Term size : node.sizes) {
    const Node* definer = graph_.definer_of(size);
    if (!definer) continue;
    values.insert(values.end(), definer->inputs.begin(), definer->inputs.end());
    add_inputs_of_definers(*definer, values);
  }
}

Values Depths::reached(const Values& sources, const Values& targets) {
  if (depths_.empty()) {
    constexpr int64_t kGap = 1 << 20;
    depths_.resize(graph_.node_limit());
    for (const Node* node : graph_.nodes()) depths_[node->id] = deepest_input(node) + kGap;
  }
  int64_t shallowest = std::numeric_limits<int64_t>::max();
  for (const Value* target : targets) shallowest = std::min(shallowest, entry_of(depths_, target->producer->id));
  // Depths know nothing of the nodes that wait for a measured size.
  if (!graph_.defined_sizes().empty()) shallowest = std::numeric_limits<int64_t>::min();

  ++search_;
  Values found;
  for (Values pending = sources; !pending.empty();) {
    Value* value = pending.back();
    pending.pop_back();
    const Node* node = value->producer;
    if (!node || entry_of(depths_, node->id) < shallowest) continue;
    if (std::ranges::count(targets, value) > 0) {
      found.push_back(value);
    } else if (std::exchange(entry_of(visits_, node->id), search_) != search_) {
      pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
      add_inputs_of_definers(*node, pending);
    }
  }
  return found;
}

void Depths::changed(Node* node) {
  if (depths_.empty()) return;
  // In the order of the old depths, so that a node is moved once, after all of its producers.
  std::set<std::pair<int64_t, int>> pending = {{0, node->id}};
  while (!pending.empty()) {
    const Node* next = graph_.node(pending.extract(pending.begin()).value().second);
    const int64_t least = deepest_input(next) + 1;
    if (entry_of(depths_, next->id) >= least) continue;
    depths_[next->id] = least;
    for (const Value* output : next->outputs) {
      for (const Use& use : output->uses) {
        if (const int64_t depth = entry_of(depths_, use.node->id); depth <= least) pending.emplace(depth, use.node->id);
      }
    }
  }
}

}  // namespace heddle::rewrite
