// Computes numbers that follow from ranged dims, such as those of "$shape(x)[:-1] + [heads, -1]", with ONNX's ops.
#pragma once

#include "compiler/exporting/model.h"
#include "compiler/ir/graph.h"

namespace heddle::exporting {

// Whether a statement makes it from sizes alone.
bool is_of_sizes(const Value* value);

// Adds nodes that compute such a value from the shapes of `sources`, of which the earlier are preferred. It gives null
// if those don't show the sizes, and may then leave nodes that nothing uses.
Wire* spell_sizes(Model& model, Block& block, const Value* value, const Wires& sources);

}  // namespace heddle::exporting
