// Cuts a graph of ops into pipeline stages, one for each GPU, by giving its nodes scopes.
//
// Each stage is a run of the forward nodes, in order. The cuts make the largest share of the weights or of the work
// that any stage has as small as it can be, and then move to where few bytes cross, if that costs little balance.
// Work and bytes are counted at the usual sizes.
#pragma once

#include "compiler/ir/graph.h"
#include "compiler/ir/scopes.h"

namespace heddle {

// A node's new scope is a child of its old one, so it keeps its other settings. A graph that is placed already is an
// InputError.
void auto_place(Graph& graph, Scopes& scopes, int stages);

}  // namespace heddle
