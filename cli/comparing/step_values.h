// The values that a graph has in its first step.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "cli/running/runner.h"

namespace heddle::cli {

using Tensors = std::map<std::string, Tensor>;

// Runs the graph with only these outputs.
Tensors step_values(const Setup& setup, Document document, const Feed& feed, const std::vector<std::string>& names);

// The setup for a graph that has fixed types and inputs of its own, to which the flags about another's don't apply.
Setup for_fixed_graph(Setup setup);

}  // namespace heddle::cli
