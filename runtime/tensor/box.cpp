#include "runtime/tensor/box.h"

#include <algorithm>

#include <fmt/core.h>

#include "runtime/tensor/elements.h"

namespace heddle {
namespace {

// How many of a box's elements lie side by side in the whole.
int64_t run_length(const Box& box, const Shape& shape) {
  int64_t length = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    length *= box.shape[axis];
    if (box.shape[axis] != shape[axis]) break;
  }
  return length;
}

// Where an element of the box, counted in order, lies in the whole.
int64_t offset_of(int64_t element, const Box& box, const Shape& shape) {
  int64_t offset = 0, stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
    offset += (box.start[axis] + element % box.shape[axis]) * stride;
    element /= box.shape[axis];
  }
  return offset;
}

// Calls copy(offset in the piece, offset in the whole, length) for each run.
template <class CopyRun>
void for_each_run(const Box& box, const Shape& shape, CopyRun copy) {
  const int64_t length = run_length(box, shape), count = element_count(box.shape);
  for (int64_t first = 0; first < count; first += length) copy(first, offset_of(first, box, shape), length);
}

}  // namespace

bool Box::contains(const Box& other) const { return other.is_empty() || intersection(*this, other) == other; }

Box intersection(const Box& a, const Box& b) {
  Box both = a;
  for (size_t axis = 0; axis < a.shape.size(); ++axis) {
    const int64_t end = std::min(a.start[axis] + a.shape[axis], b.start[axis] + b.shape[axis]);
    both.start[axis] = std::max(a.start[axis], b.start[axis]);
    both.shape[axis] = std::max<int64_t>(end - both.start[axis], 0);
  }
  return both;
}

std::string to_string(const Box& box) {
  std::string text = "[";
  for (size_t axis = 0; axis < box.shape.size(); ++axis) {
    text += fmt::format("{}{}:{}", axis > 0 ? ", " : "", box.start[axis], box.start[axis] + box.shape[axis]);
  }
  return text + "]";
}

Tensor crop(const Tensor& tensor, const Box& box) {
  const TensorType type{tensor.dtype(), box.shape};
  if (!box.is_empty() && run_length(box, tensor.shape()) == type.size())
    return run_of_elements(tensor, offset_of(0, box, tensor.shape()), box.shape);
  Tensor piece(type);
  for_each_run(box, tensor.shape(), [&](int64_t in_piece, int64_t in_whole, int64_t length) {
    copy_elements(tensor, in_whole, length, piece.mutable_data(), in_piece);
  });
  return piece;
}

void paste(const Tensor& piece, const Shape& start, std::byte* whole, const Shape& shape) {
  for_each_run({start, piece.shape()}, shape, [&](int64_t in_piece, int64_t in_whole, int64_t length) {
    copy_elements(piece, in_piece, length, whole, in_whole);
  });
}

}  // namespace heddle
