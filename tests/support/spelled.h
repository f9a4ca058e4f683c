#pragma once

#include <string>

#include "runtime/tensor/tensor.h"

namespace heddle::testing {

// "f32[2] 1.0 2.5"
inline std::string spelled(const Tensor& tensor) {
  std::string text = to_string(tensor.type());
  for (int64_t i = 0; i < tensor.size(); ++i) text += " " + to_string(tensor.at(i));
  return text;
}

}  // namespace heddle::testing
