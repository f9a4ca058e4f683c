// Chooses how each node is shared among its scope's devices, by the fewest bytes moved at the usual sizes. It
// splits no ranged axis.
//
// A walk forwards gives each node its cheapest strategy for the operands that it finds. A walk backwards then lets
// each reconsider, now that it knows how its result is wanted, which carries a layout to the nodes before a Shard.
#pragma once

#include <span>
#include <vector>

#include "passes/placement/strategies.h"

namespace heddle::placement {

// A weight so small that a phase gains nothing by dropping it stays on its device.
inline constexpr int64_t kLargestResidentWeight = 256;

struct Plan {
  // By node. A free value's node has none, which is a null mesh.
  std::vector<Strategy> strategies;
  // By value: where it is made, or where a variable is kept. An input has none, and nor has what is computed from
  // constants and sizes alone. Those are free: each device is given, or computes, whatever pieces it wants.
  std::vector<Distribution> homes;
  // By value: a variable that phases use, which the host keeps.
  std::vector<bool> is_hosted;

  bool is_free(const Value* value) const { return homes[value->id].mesh == nullptr; }
};

// The nodes are all of the graph's, each after its producers.
Plan propagate(const Graph& graph, std::span<Node* const> nodes, ScopeTable& scopes, Strategies& strategies);

}  // namespace heddle::placement
