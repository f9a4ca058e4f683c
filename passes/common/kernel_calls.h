// Making and reading the nodes that call kernels.
#pragma once

#include <vector>

#include "compiler/ir/graph.h"
#include "compiler/ir/kernel.h"

namespace heddle {

// Gives a kernel the buffers of a node with these inputs and output types. The call has no sources or sites yet.
KernelCall call_of(Kernel kernel, const Values& inputs, const std::vector<ValueType>& types);

// Adds a call of a kernel whose Reads name values, at their own subscripts, and whose checks name `sites`. The node
// takes the last source's origin.
Node* add_kernel_call(Graph& graph, Kernel kernel, const std::vector<ValueType>& types,
                      const std::vector<const Node*>& sources, const std::vector<Origin>& sites = {});

// Null if the node is not one that fuse_attention made. Its one store gives output 0, and row stores the rest, in
// order.
const AttentionKernel* as_attention(const Node& node);

// Its lists of stores, if it is of a form that can work in place.
std::vector<std::vector<Store>*> store_lists(Kernel& kernel);

}  // namespace heddle
