// Computes small constants when compiling. Weights are left alone, for rules and fusion to see: a node is folded only
// if what it reads and what it makes are small, and never if its op unpacks weights.
#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/graph.h"

namespace heddle {

inline constexpr int64_t kMaxFoldedElements = 64;

// Takes Calls and Statements alike, and removes dead nodes.
void fold_constants(Graph& graph);

// The outputs of a node that should be folded.
std::optional<std::vector<Tensor>> folded(const Node& node);

}  // namespace heddle
