#pragma once

#include <cstdint>
#include <string_view>

#include "runtime/tensor/tensor.h"

namespace heddle {

// Floats uniform in [-1, 1), or a few powers of a half in f8e8m0; integers and booleans 0 or 1. The values depend on
// the arguments alone, so an input keeps its values when others are added or reordered.
Tensor random_tensor(const TensorType& type, uint64_t seed, std::string_view name = {});

}  // namespace heddle
