#pragma once

#include <string>

#include "runtime/tensor/tensor.h"

namespace heddle {

// What NumPy's print(array) shows, without the last newline: aligned columns in lines of 75, and only the edges of a
// tensor with more than 1000 elements. bf16 prints as the f32 that it widens to.
std::string format_tensor(const Tensor& tensor);

}  // namespace heddle
