// Finding the elements of a tensor that are not finite.

#pragma once

#include <optional>
#include <string>

#include "runtime/tensor/tensor.h"

namespace heddle {

struct NonFinite {
  enum class Kind : uint8_t { NegativeInfinity, Infinity, Nan };  // From the least harmful on: a mask is -inf.

  Kind kind;
  Shape index;
};

// The first element of the worst kind that there is. Nothing if all are finite, or if they are not floats.
std::optional<NonFinite> worst_element(const Tensor& tensor);

// "NaN at [0,3]", or "-inf" for a tensor of rank 0.
std::string to_string(const NonFinite& element);

}  // namespace heddle
