// Small lists, terms and statements that ops' definitions, passes and schedules all build.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "compiler/ir/graph.h"

namespace heddle {

class Builder;

// For shapes and subscripts: a part, a join, and a copy with one entry changed.
template <class T>
std::vector<T> part(const std::vector<T>& items, size_t first, size_t last) {
  return {items.begin() + first, items.begin() + last};
}
template <class T>
std::vector<T> from(const std::vector<T>& items, size_t first) {
  return part(items, first, items.size());
}
Dims joined(Dims a, const Dims& b);
Terms joined(Terms a, const Terms& b);
Dims with(Dims shape, int axis, Dim dim);
Terms with(Terms subscripts, int axis, Term subscript);

inline Term clamp(Term x, Term low, Term high) { return minimum(maximum(x, low), high); }
inline Term inside(Term subscript, Dim extent) { return ge(subscript, 0) & lt(subscript, extent); }
Term inside(const Terms& subscripts, const Dims& shape);
inline Term always() { return Scalar::from_bool(true); }
inline Term zero_unless(Term condition, Term x) { return select(condition, x, constant_like(x, 0)); }
// items[position], as selects. They have one dtype, and the first of them is at the position `first`.
Term chosen(std::span<const Term> items, Term position, int64_t first = 0);
// `product` is `gradient` times a derivative. This gives 0 where the gradient is 0 and the derivative is infinite or
// NaN. It leaves every other product alone, even a zero one, so that the result can be differentiated again.
inline Term keeping_zero(Term gradient, Term product) {
  return select(eq(gradient, 0) & is_nan(product), constant_like(product, 0), product);
}

// An element of some tensor, which need not exist, at the given subscripts.
using Element = std::function<Term(const Terms&)>;

Element elements_of(const Value* value);
Value* reshaped(Builder& b, Value* value, const Dims& shape);
Value* converted(Builder& b, Value* value, DType dtype);
// A value of a fixed shape with these elements, which are constants or depend on sizes.
Value* spelled_out(Builder& b, const TensorType& type, const Terms& elements);
// A value of a type that has the fixed dim 0.
Value* empty(Builder& b, const ValueType& type);
Value* filled(Builder& b, const Dims& shape, Scalar value);
// Adds a sweep along the axes from `first` to `last` of the last operand, taken as one. It fills in the lines.
// A scatter that may add or multiply several half floats into one element does so in f32, and rounds once.
Value* swept(Builder& b, Sweep sweep, const Values& operands, int first, int last, const ValueType& type);

}  // namespace heddle
