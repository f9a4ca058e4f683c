#pragma once

#include "compiler/ir/graph.h"

namespace heddle {

// Throws an InternalError if the graph breaks an invariant that graph.h or kernel.h states.
void verify(const Graph& graph);

}  // namespace heddle
