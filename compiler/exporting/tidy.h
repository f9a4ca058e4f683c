// Gives a model the form that ONNX asks for.
#pragma once

#include "compiler/exporting/model.h"

namespace heddle::exporting {

// Afterwards no wire in use has a successor, each block has only the nodes that it needs, each after those that it
// reads, and each output of a block is a wire of its own that a node there makes. `outputs` are the names of the main
// graph's.
void tidy(Model& model, std::span<const NameSpec> outputs);

}  // namespace heddle::exporting
