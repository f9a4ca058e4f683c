// Replaces each op by its definition, until only primitives are left.
#pragma once

#include <vector>

#include "compiler/ir/graph.h"

namespace heddle {

// Whom each Checked term blames, by id. The id travels with the term wherever fusion moves it.
using Sites = std::vector<Origin>;

void lower_calls(Graph& graph, Sites& sites);

}  // namespace heddle
