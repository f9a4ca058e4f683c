#pragma once

#include <vector>

#include "compiler/ir/graph.h"

namespace heddle {

std::vector<Tensor> evaluate(const Control& control, const Node& node, std::vector<Tensor> inputs);

}  // namespace heddle
