// The evaluator's sizes: binding them from inputs, defining them from data, and checking what is required of them.
#pragma once

#include <vector>

#include "compiler/ir/graph.h"
#include "compiler/terms/sizes.h"

namespace heddle {

// Inputs that don't fit the graph's types are an InputError.
LiveSizes bind_sizes(const Graph& graph, const std::vector<Tensor>& inputs);
// A value outside the size's range is a RunError, and a BoundError if the user gave the bound that it passes.
void define_size(const Measure& measure, int64_t value, const Node& node, LiveSizes& sizes);
// Throws for the first requirement that fails, of those whose sizes are all known.
void check_requirements(const Graph& graph, const LiveSizes& sizes, bool blames_inputs);

}  // namespace heddle
