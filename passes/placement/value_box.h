// A rectangular piece of a value whose dims may be ranged. Only fixed axes are ever cut, so a box that is not empty has
// the whole of each ranged axis, and its start is a number on every axis.
#pragma once

#include <string>

#include "compiler/terms/dim.h"
#include "runtime/tensor/box.h"

namespace heddle::placement {

struct ValueBox {
  Shape start;
  Dims shape;

  static ValueBox whole(const Dims& shape) { return {Shape(shape.size()), shape}; }
  bool is_empty() const { return element_count(shape) == 0; }  // At every size.
  Box capacity() const { return {start, capacity_of(shape)}; }
  bool contains(const ValueBox& other) const { return capacity().contains(other.capacity()); }
  bool operator==(const ValueBox&) const = default;
};

// These take boxes of one value. The hull is the least box that holds both.
ValueBox intersection(const ValueBox& a, const ValueBox& b);
ValueBox hull(const ValueBox& a, const ValueBox& b);
std::string to_string(const ValueBox& box);  // "[0:batch, 13:26]"

}  // namespace heddle::placement
