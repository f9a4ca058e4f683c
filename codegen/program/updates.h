// Puts variables' updates in the variables' own memory, so that a step needn't end with copies.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "compiler/ir/graph.h"

namespace heddle {

// The position of the input whose memory an output may share.
std::optional<int> shared_input(const Value* output);
// The position of the input that a node's output must start as, since the node changes only part of it.
std::optional<int> starting_input(const Value* output);

// The same nodes in nearly the same order: one that overwrites a variable waits for the other readers, unless they
// depend on it.
std::vector<Node*> delay_updates(const Graph& graph, std::vector<Node*> order);

// For each variable, the values that may lie in its memory when the nodes run in this order. The first is its update,
// and each is written over the next.
std::vector<std::vector<const Value*>> values_in_variables(const Graph& graph, std::span<Node* const> order);

}  // namespace heddle
