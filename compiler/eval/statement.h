// Evaluates index statements, an element at a time.
#pragma once

#include <vector>

#include "compiler/ir/graph.h"
#include "compiler/terms/sizes.h"

namespace heddle {

// A Checked subscript that is out of range is a CheckError.
Tensor evaluate(const Statement& statement, const TensorType& type, const std::vector<Tensor>& inputs,
                const LiveSizes& sizes);

// Each member is computed whole at one step before the next member is. `types` are the outputs', at their live sizes.
std::vector<Tensor> evaluate(const Recurrence& recurrence, const std::vector<TensorType>& types,
                             std::vector<Tensor> inputs, const LiveSizes& sizes);

}  // namespace heddle
