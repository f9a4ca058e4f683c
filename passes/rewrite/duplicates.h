// Merges nodes that do the same thing to the same values. Random nodes, those with side effects, and nodes of
// different scopes stay apart.
#pragma once

#include "compiler/ir/graph.h"

namespace heddle {

// Takes Calls and Statements alike. The earlier node is kept.
void merge_duplicates(Graph& graph);

}  // namespace heddle
