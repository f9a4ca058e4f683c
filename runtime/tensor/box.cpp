#include "runtime/tensor/box.h"

#include <algorithm>
#include <cstring>

#include <fmt/core.h>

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

// Calls copy(offset in the piece, offset in the whole, length) for each run, in bytes.
template <class CopyRun>
void for_each_run(const Box& box, const Shape& shape, int64_t element_bytes, CopyRun copy) {
  const int64_t length = run_length(box, shape), count = element_count(box.shape);
  for (int64_t first = 0; first < count; first += length) {
    copy(first * element_bytes, offset_of(first, box, shape) * element_bytes, length * element_bytes);
  }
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
  const int64_t element_bytes = size_of(type.dtype);
  if (!box.is_empty() && run_length(box, tensor.shape()) == type.size()) {
    Bytes run = tensor.bytes();
    run.span = run.span.subspan(offset_of(0, box, tensor.shape()) * element_bytes, type.bytes());
    return {type, run};
  }
  Tensor piece(type);
  for_each_run(box, tensor.shape(), element_bytes, [&](int64_t in_piece, int64_t in_whole, int64_t bytes) {
    std::memcpy(piece.mutable_data() + in_piece, tensor.data() + in_whole, bytes);
  });
  return piece;
}

void paste(const Tensor& piece, const Shape& start, std::byte* whole, const Shape& shape) {
  for_each_run({start, piece.shape()}, shape, size_of(piece.dtype()),
               [&](int64_t in_piece, int64_t in_whole, int64_t bytes) {
                 std::memcpy(whole + in_whole, piece.data() + in_piece, bytes);
               });
}

}  // namespace heddle
