#pragma once

#include "compiler/ir/graph.h"
#include "runtime/program/program.h"

namespace heddle {

// A program that has only the graph's ports and variables.
Program outline_of(const Graph& graph);

}  // namespace heddle
