// Evaluates a scan, a scatter, a sort or a reinterpretation, a line at a time.
#pragma once

#include <vector>

#include "compiler/ir/sweep.h"
#include "compiler/terms/sizes.h"
#include "runtime/tensor/tensor.h"

namespace heddle {

Tensor evaluate(const Sweep& sweep, const TensorType& type, const std::vector<Tensor>& inputs, const LiveSizes& sizes);

}  // namespace heddle
