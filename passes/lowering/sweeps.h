// Turns each sweep into a kernel, and a sort into a chain of them that merge ever longer runs.
#pragma once

#include "compiler/ir/graph.h"

namespace heddle {

void lower_sweeps(Graph& graph);

}  // namespace heddle
