// Computes small constants when compiling. The rules have folded whole ops already, and this pass folds the statements
// that lowering has exposed.
//
//   before  %s: f32[2] = constant {3.0, 8.0}
//           %0: f32[2] = %s[i0] / sqrt(%v[i0] + 1.0)
//   after   %0: f32[2] = constant {3.0, 4.0}
//
// Weights are left alone, for rules and fusion to see. A node is folded only if what it reads and what it makes are
// small, and never if its op unpacks weights or if it uses a size.
#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/graph.h"

namespace heddle {

inline constexpr int64_t kMaxFoldedElements = 64;

// Takes Calls and Statements alike, and removes dead nodes.
void fold_constants(Graph& graph);

// The outputs of a node that should be folded. The Rewriter asks this of each node, for the pass and between rules.
std::optional<std::vector<Tensor>> folded(const Node& node);
// Whether it is a Call whose results follow from sizes alone, as those of Shape do. The Rewriter replaces it by
// statements that read nothing, so that, as with fixed dims, it doesn't count as a use of its operands.
bool needs_only_sizes(const Node& node);

}  // namespace heddle
