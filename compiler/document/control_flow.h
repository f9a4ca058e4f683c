// Makes ONNX's If, Loop and Scan out of Control nodes. Ranks and dtypes stay static, and a carried value keeps its
// type. The outputs of an If may differ in length, and a loop's stacks are as long as it ran. An If on a constant is
// inlined, and only that branch is typed. A loop whose types need the iteration is unrolled if it can be.
//
// A Control node has only tensors, so a sequence or an optional passes through one as the tensors that it holds.
// SequenceMap makes no such node: its body is written out for each item.
#pragma once

#include <functional>

#include "compiler/document/instantiate.h"
#include "compiler/document/moving_slice.h"

namespace heddle {

// Adds a graph attribute's nodes, which may read `defined`, and returns the graph's outputs.
using AddGraph =
    std::function<Data(Builder& builder, const GraphSpec& graph, Definitions defined, const Nesting& nesting)>;

// `request` is the node without its graph attributes, and `outer` has the names that those read from outside. Returns
// the node's outputs. `nesting` is null unless the node is itself in a branch or a body.
Data add_control_flow(Builder& builder, const NodeSpec& spec, Request request,
                      const std::vector<std::pair<std::string, Datum>>& outer, const AddGraph& add_graph,
                      const Nesting* nesting);

}  // namespace heddle
