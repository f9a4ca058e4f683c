// A graph for Graphviz: ops with types on their edges, kernels as clusters, and scopes as boxes around those. In a
// large graph, the inner scopes are closed boxes.
#pragma once

#include <string>

#include "cli/driver/compilation.h"

namespace heddle::cli {

// Draws the ops that the rules leave, and then lowers them to learn where each went.
std::string to_dot(Compilation& compilation);
// The same, laid out by Graphviz.
std::string to_svg(Compilation& compilation);

}  // namespace heddle::cli
