// Evaluates as much of a graph as is asked for, from some values and sizes that are given.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "compiler/ir/graph.h"
#include "compiler/terms/sizes.h"

namespace heddle::rewrite {

// Gives the outputs, and adds the sizes that the node defines. Those that it uses must be there.
std::vector<Tensor> evaluate_at(const Node& node, const std::vector<Tensor>& inputs, LiveSizes& sizes);

struct Evaluation {
  std::map<int, Tensor> tensors;  // By the id of a value.
  LiveSizes sizes;
  // These define their sizes, even if a replacement has taken that over in the graph.
  std::span<Node* const> definers;
  // If it is set, each tensor that is computed goes through it.
  std::function<Tensor(const Value*, Tensor)> disturb;

  // These compute whatever is missing on the way, and keep it.
  const Tensor& compute(const Graph& graph, const Value* value);
  int64_t compute(const Graph& graph, Term size);
};

}  // namespace heddle::rewrite
