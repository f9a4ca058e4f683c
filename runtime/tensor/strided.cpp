#include "runtime/tensor/strided.h"

#include <algorithm>
#include <cstdlib>

#include "runtime/support/error.h"

namespace heddle {
namespace {

std::byte* gather_axis(std::byte* to, const std::byte* from, const Strided& layout, size_t axis) {
  const int64_t width = size_of(layout.type.dtype);
  if (axis == layout.strides.size()) return std::copy_n(from, width, to);
  const int64_t length = layout.type.shape[axis], stride = layout.strides[axis];
  if (axis + 1 == layout.strides.size() && stride == 1) return std::copy_n(from, length * width, to);
  for (int64_t i = 0; i < length; ++i) to = gather_axis(to, from + i * stride * width, layout, axis + 1);
  return to;
}

}  // namespace

bool Strided::is_dense() const {
  int64_t run = 1;
  for (size_t axis = strides.size(); axis-- > 0; run *= type.shape[axis]) {
    if (type.shape[axis] != 1 && strides[axis] != run) return type.size() == 0;
  }
  return true;
}

Strided::Reach Strided::reach() const {
  if (is_dense()) return {0, type.bytes()};
  if (bits_of(type.dtype) < 8)
    fail_input("the elements of {} share bytes, so they can't have strides", name_of(type.dtype));
  Reach reach{0, size_of(type.dtype)};
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    const int64_t steps = type.shape[axis] - 1;
    if (steps > 0 && (strides[axis] > kMaxElements / steps || strides[axis] < -kMaxElements / steps))
      fail_input("the stride {} is past any memory", strides[axis]);
    (strides[axis] < 0 ? reach.begin : reach.end) += steps * strides[axis] * size_of(type.dtype);
  }
  return reach;
}

void gather_elements(std::byte* to, const std::byte* first, const Strided& from) {
  from.is_dense() ? std::copy_n(first, from.type.bytes(), to) : gather_axis(to, first, from, 0);
}

}  // namespace heddle
