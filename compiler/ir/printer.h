#pragma once

#include <string>

#include "compiler/ir/graph.h"

namespace heddle {

// The graph as text, one node a line. Values keep their names where those are unique.
std::string to_string(const Graph& graph);

}  // namespace heddle
