// What follows from a graph's requirements. Adding f32[n] to f32[m] requires that n equals m, and the simplifier can't
// know that, since terms belong to no graph. Here false means only that no proof was found.
#pragma once

#include "compiler/ir/graph.h"

namespace heddle {

// Whether the two are equal in every step that meets the requirements.
bool are_equal(const Graph& graph, Dim a, Dim b);
// Whether a condition on sizes and indices holds in every such step.
bool is_implied(const Graph& graph, Term condition);

}  // namespace heddle
