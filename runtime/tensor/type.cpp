#include "runtime/tensor/type.h"

#include <algorithm>

#include "runtime/support/error.h"
#include "runtime/support/text.h"

namespace heddle {

void check_shape(const Shape& shape) {
  if (shape.size() > kMaxRank) fail_input("a tensor has rank {}, and the limit is {}", shape.size(), kMaxRank);
  int64_t count = 1;
  for (const int64_t dim : shape) {
    if (dim < 0) fail_input("the shape {} has a negative dim", to_string(shape));
    if (__builtin_mul_overflow(count, std::max<int64_t>(dim, 1), &count) || count > kMaxElements) {
      fail_input("the shape {} is past the limit of 2^48 elements", to_string(shape));
    }
  }
}

int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t dim : shape) {
    if (__builtin_mul_overflow(count, dim, &count)) check_shape(shape);
  }
  return count;
}

Shape strides_of(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  return strides;
}

std::string to_string(const Shape& shape) {
  return "[" + join(shape, ",", [](int64_t dim) { return std::to_string(dim); }) + "]";
}

std::string to_string(const TensorType& type) { return std::string(name_of(type.dtype)) + to_string(type.shape); }

}  // namespace heddle
