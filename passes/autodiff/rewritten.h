// A rule may replace nodes that have a gradient by a kernel that has none. Its results then keep the gradient of the
// nodes that it matched.
#pragma once

#include <span>

#include "compiler/ir/builder.h"

namespace heddle {

// Whether the node is, or holds, code that nothing can be derived from.
bool lacks_gradient(const Node* node);

// Values that equal `after`, and have the gradients of `before`, which are among the outputs of `nodes`. They don't use
// those nodes.
Values with_gradients_of(Builder& builder, std::span<Node* const> nodes, const Values& before, const Values& after);

}  // namespace heddle
