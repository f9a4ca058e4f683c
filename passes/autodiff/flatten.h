// Gradients work on flat graphs, in which every op is replaced by its definition, but for those that have a gradient
// of their own or a role in the pass.
#pragma once

#include <memory>

#include "compiler/ir/scopes.h"
#include "passes/common/copies.h"

namespace heddle::autodiff {

// Gradients that are taken inside a definition or a region are built on the way.
void flatten_calls(Graph& graph, const Scopes& scopes);
// Adds such a copy of a closed graph, with its requirements, and gives its outputs. Nodes take `origin` if it isn't
// null. A size that the copy measures is defined by the copy from then on.
Values add_flat(Graph& graph, const Graph& source, const Values& arguments, const Origin* origin = nullptr);
std::shared_ptr<Graph> flat_copy(const Graph& source);

// Dead nodes go too. Throws an InputError if an output needs what a side effect gives.
void remove_side_effects(Graph& graph);
// Gives each node an order of its own, so that the sequence survives passes that make nodes anew. They are even, and
// the result is above them all.
int renumber(Graph& graph);

}  // namespace heddle::autodiff
