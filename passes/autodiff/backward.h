// Reverse mode: a walk over a flat graph's nodes from last to first, which adds the nodes of their gradients.
#pragma once

#include <memory>
#include <vector>

#include "compiler/builder/builder.h"

namespace heddle::autodiff {

// The gradient of each source, or null where none reaches it, given the gradient of each result, which may be null.
// The new nodes take their forward nodes' origins, and the order of the builder's. `undefined` is what find_undefined
// gives for the graph.
Values backpropagate(Builder& builder, const Values& results, const Values& gradients, const Values& sources,
                     const std::vector<bool>& undefined);

// A graph that computes another again, without its side effects, and then its gradients. It has the other's
// requirements, and measures again those of its sizes that it uses.
struct Pullback {
  // Its inputs are the other's, and then the gradients that are given. Its outputs are the gradients that are reached.
  std::shared_ptr<Graph> graph;
  std::vector<int> reached;  // Positions in the other's inputs.
};

// `given` is by output, and `wanted` by input. Nodes take `origin` if it isn't null. `undefined_inputs` says that a
// mask may have filled lines of the inputs with NaN.
Pullback pull_back(const Graph& forward, const std::vector<bool>& given, const std::vector<bool>& wanted,
                   bool undefined_inputs = false, const Origin* origin = nullptr);

// For a loop: which of its region's inputs a gradient could pass through, given which of its own.
std::vector<bool> active_in_loop(const Control& loop, std::vector<bool> inputs);

}  // namespace heddle::autodiff
