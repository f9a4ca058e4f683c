// Computes small constants when compiling. Weights are left alone: a node is folded only if its operands and results
// are small and it doesn't widen stored values, so a DequantizeLinear stays for rules and fusion to see.
#pragma once

#include "compiler/ir/graph.h"

namespace heddle {

// Takes Calls and Statements alike, and removes the nodes that folding leaves dead.
void fold_constants(Graph& graph);

}  // namespace heddle
