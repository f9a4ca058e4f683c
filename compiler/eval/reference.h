#pragma once

#include <memory>

#include "compiler/ir/graph.h"
#include "runtime/stepper.h"

namespace heddle {

// The device `ref`: each step evaluates the graph, which must outlive the result.
std::unique_ptr<Stepper> make_reference(const Graph& graph);

}  // namespace heddle
