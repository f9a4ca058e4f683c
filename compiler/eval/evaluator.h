// The reference: plain loops over index statements, with wide accumulators.
#pragma once

#include <vector>

#include "compiler/ir/graph.h"
#include "compiler/terms/sizes.h"

namespace heddle {

// These give the outputs in order. A subscript out of range is a RunError that names the node.
//
// The inputs of a whole graph bind its sizes. A requirement on those that fails is an InputError.
std::vector<Tensor> evaluate(const Graph& graph, const std::vector<Tensor>& inputs);
// The node must use no sizes.
std::vector<Tensor> evaluate(const Node& node, const std::vector<Tensor>& inputs);
// For a graph inside another, whose sizes it uses and adds to.
std::vector<Tensor> evaluate(const Graph& graph, const std::vector<Tensor>& inputs, LiveSizes& sizes);

}  // namespace heddle
