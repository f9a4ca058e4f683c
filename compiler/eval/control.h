#pragma once

#include <vector>

#include "compiler/ir/graph.h"
#include "compiler/terms/sizes.h"

namespace heddle {

std::vector<Tensor> evaluate(const Control& control, const Node& node, std::vector<Tensor> inputs, LiveSizes& sizes);

}  // namespace heddle
