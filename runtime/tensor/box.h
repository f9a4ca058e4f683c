// A rectangular piece of a tensor.
#pragma once

#include <cstddef>

#include "runtime/tensor/tensor.h"

namespace heddle {

struct Box {
  Shape start, shape;

  static Box whole(const Shape& shape) { return {Shape(shape.size()), shape}; }
  bool is_empty() const { return element_count(shape) == 0; }
  bool contains(const Box& other) const;
  bool operator==(const Box&) const = default;
};

Box intersection(const Box& a, const Box& b);
std::string to_string(const Box& box);  // "[0:8, 13:26]"

// It shares the tensor's bytes if the piece is one run of them.
Tensor crop(const Tensor& tensor, const Box& box);
// Writes a piece into the bytes of a tensor of that shape.
void paste(const Tensor& piece, const Shape& start, std::byte* whole, const Shape& shape);

}  // namespace heddle
