#include "passes/placement/value_box.h"

#include <algorithm>

namespace heddle::placement {

ValueBox intersection(const ValueBox& a, const ValueBox& b) {
  ValueBox both = a;
  for (size_t axis = 0; axis < a.shape.size(); ++axis) {
    const Dim end = minimum(a.start[axis] + a.shape[axis], b.start[axis] + b.shape[axis]);
    both.start[axis] = std::max(a.start[axis], b.start[axis]);
    both.shape[axis] = maximum(end - both.start[axis], 0);
  }
  return both;
}

ValueBox hull(const ValueBox& a, const ValueBox& b) {
  if (a.is_empty() || b.is_empty()) return a.is_empty() ? b : a;
  ValueBox both = a;
  for (size_t axis = 0; axis < a.shape.size(); ++axis) {
    both.start[axis] = std::min(a.start[axis], b.start[axis]);
    both.shape[axis] = maximum(a.start[axis] + a.shape[axis], b.start[axis] + b.shape[axis]) - both.start[axis];
  }
  return both;
}

std::string to_string(const ValueBox& box) {
  std::string text = "[";
  for (size_t axis = 0; axis < box.shape.size(); ++axis)
    text += fmt::format("{}{}:{}", axis > 0 ? ", " : "", box.start[axis], box.start[axis] + box.shape[axis]);
  return text + "]";
}

}  // namespace heddle::placement
