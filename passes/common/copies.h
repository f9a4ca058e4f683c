// Copying nodes from one graph into another.
#pragma once

#include <functional>
#include <memory>

#include "compiler/ir/graph.h"

namespace heddle {

// Adds whatever stands for a node, with these inputs, and gives its outputs.
using CopyNode = std::function<Values(const Node& node, const Values& inputs)>;

// Copies each node of a closed graph in turn, and gives the values that stand for its outputs. It leaves the
// requirements, since those of a Call's definition are in the caller's graph already.
Values copy_nodes(const Graph& source, const Values& arguments, const CopyNode& copy);
// Copies the requirements of a graph that is a part of the node at `origin`. Those that blame no node then blame that.
void copy_requirements(const Graph& source, Graph& graph, const Origin& origin);
// A graph with the same inputs, outputs and requirements. `fill` adds its nodes, and gives its outputs.
std::shared_ptr<Graph> graph_like(const Graph& source, const std::function<Values(Graph&)>& fill);
// A node with the same output types.
Node* add_copy(Graph& graph, const Node& node, Operation operation, Values inputs, const Origin& origin);
// Gives a value's uses to another, and its name if that has none.
void replace_value(Graph& graph, Value* from, Value* to);
// Does so for each of a node's outputs, and erases the node.
void replace_outputs(Graph& graph, Node* node, const Values& values);

}  // namespace heddle
