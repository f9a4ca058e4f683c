// Comparing a result with what was expected.
#pragma once

#include <optional>
#include <string>

#include "runtime/tensor/tensor.h"

namespace heddle {

// Floats match if |actual - expected| <= atol + rtol * |expected|. NaN matches NaN, and an infinity only itself.
// Integers and booleans must be equal.
struct Tolerance {
  double rtol = 1e-4;
  double atol = 1e-5;
};

// The values above, or 1e-2 for both with f16 and bf16, or 0 for both with a small type.
Tolerance default_tolerance(DType dtype);

// The subscripts of the element at this offset.
Shape index_of(int64_t offset, const Shape& shape);

struct Comparison {
  int64_t mismatches = 0;
  int64_t worst = 0;  // If there are mismatches, the offset of the first that exceeds its tolerance by the most.
  // These two leave out matching NaNs and infinities.
  double max_error = 0;
  double relative_l2 = 0;
};

// The shapes must be equal, and the dtypes either both floats or equal once they are widened.
Comparison compare(const Tensor& actual, const Tensor& expected, Tolerance tolerance);

// Nothing if they match. Otherwise "expected f32[2], found f32[3]", or
// "2 of 6 elements differ (rtol 0.0001, atol 1e-05); the worst is at [1,2]: expected 3.0, found 3.5".
// A widened tensor may be expected of a bf16 or a small type, since that is how .npy files hold it.
std::optional<std::string> find_difference(const Tensor& actual, const Tensor& expected, Tolerance tolerance);

}  // namespace heddle
