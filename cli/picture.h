// A graph for Graphviz: ops with types on their edges, kernels as clusters, and scopes as boxes around those.
#pragma once

#include <functional>
#include <string>

#include "compiler/ir/graph.h"

namespace heddle::cli {

// Draws the graph's ops, and calls `lower`, which must turn that same graph into kernels, to learn where each went.
std::string to_dot(Graph& graph, const std::function<void()>& lower);

}  // namespace heddle::cli
