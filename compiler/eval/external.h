#pragma once

#include <vector>

#include "compiler/ir/external.h"
#include "compiler/terms/sizes.h"

namespace heddle {

// By the portable definition, else by the host function.
std::vector<Tensor> evaluate(const External& external, const Node& node, const std::vector<Tensor>& inputs,
                             LiveSizes& sizes);

}  // namespace heddle
