// Whether two nodes, or two graphs, do the same thing. Names and origins don't count.
#pragma once

#include "compiler/ir/graph.h"

namespace heddle {

// Leaves the nodes' inputs out. Large constants are the same only if they share their bytes, so weights aren't read.
bool same_operation(const Node& a, const Node& b);
uint64_t hash_operation(const Node& node);

// Compares what the outputs depend on, by the position of inputs. Unused inputs may differ.
bool same_graph(const Graph& a, const Graph& b);

}  // namespace heddle
