// The instructions that define sizes in the middle of a step, and that check what is required of them.
#pragma once

#include <functional>
#include <span>

#include "codegen/program/program_builder.h"

namespace heddle {

void translate_measure(const Node& node, const Measure& measure, ProgramBuilder& builder);

// Translates a graph's nodes in this order, and checks each of its requirements as soon as the sizes are known.
// `control` is the node whose region it is. It is null for the whole graph, where binding the inputs checks the
// requirements that they decide.
void translate_nodes(const Graph& graph, std::span<Node* const> order, const Node* control, ProgramBuilder& builder,
                     const std::function<void(const Node&)>& translate);

}  // namespace heddle
