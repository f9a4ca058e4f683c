// The reference: plain loops over index statements, with wide accumulators.
#pragma once

#include <vector>

#include "compiler/ir/graph.h"

namespace heddle {

// Both give the outputs in order. A subscript out of range is a RunError that names the node.
std::vector<Tensor> evaluate(const Graph& graph, const std::vector<Tensor>& inputs);
std::vector<Tensor> evaluate(const Node& node, const std::vector<Tensor>& inputs);

}  // namespace heddle
