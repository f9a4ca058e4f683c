// Making and reading the nodes that call kernels.
#pragma once

#include <vector>

#include "compiler/ir/graph.h"
#include "compiler/ir/kernel.h"

namespace heddle {

// Gives a kernel the buffers of a node with these inputs and output types. The call has no sources or sites yet.
KernelCall call_of(Kernel kernel, const Values& inputs, const std::vector<ValueType>& types);

// Null if the node is not one that fuse_attention made. Its one store gives output 0, and row stores the rest, in
// order.
const AttentionKernel* as_attention(const Node& node);

}  // namespace heddle
