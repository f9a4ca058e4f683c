// Statements and terms that several families build.
#pragma once

#include <functional>

#include "compiler/ops/builtin/operands.h"

namespace heddle::builtin {

// An element of some tensor, which need not exist, at the given subscripts.
using Element = std::function<Term(const Terms&)>;

// For shapes and subscripts: a part, a join, and a copy with one entry changed.
template <class T>
std::vector<T> part(const std::vector<T>& items, size_t first, size_t last) {
  return {items.begin() + first, items.begin() + last};
}
template <class T>
std::vector<T> from(const std::vector<T>& items, size_t first) {
  return part(items, first, items.size());
}
Shape joined(Shape a, const Shape& b);
Terms joined(Terms a, const Terms& b);
Shape with(Shape shape, int axis, int64_t dim);
Terms with(Terms subscripts, int axis, Term subscript);

Element elements_of(const Value* value);
Value* reshaped(Builder& b, Value* value, const Shape& shape);
Value* converted(Builder& b, Value* value, DType dtype);
Value* filled(Builder& b, const Shape& shape, Scalar value);
// The same value, with no gradient through it.
Value* without_gradient(Builder& b, Value* value);
// The pieces agree in dtype, and in shape but for the axis.
Value* concatenated(Builder& b, const Values& pieces, int axis);

// Reduces a tensor of the given type over some axes. They stay, with size 1, so `read_broadcast` reads the result back
// at the subscripts of the whole.
Value* reduce_axes(Builder& b, ReduceOp op, const TensorType& type, const Axes& axes, const Element& element,
                   bool keep_dims = true);
int64_t reduced_count(const Shape& shape, const Axes& axes);
// The position of the first or last largest (Max) or smallest (Min) element along an axis. A NaN beats any number.
Value* extreme_position(Builder& b, ReduceOp op, const Value* value, int axis, bool last, bool keep_dims = true);

// Adds a sweep along the axes from `first` to `last` of the last operand, taken as one. It fills in the lines.
Value* swept(Builder& b, Sweep sweep, const Values& operands, int first, int last, const TensorType& type);

// exp(x - max) and its sum along the axes, in the widened dtype.
struct Exponentials {
  Value *max, *values, *sum;
};
Exponentials exponentials(Builder& b, const Value* x, const Axes& axes);
Value* softmax(Builder& b, const Value* x, const Axes& axes, DType dtype);
Value* log_softmax(Builder& b, const Value* x, const Axes& axes, DType dtype);

// The float dtype that holds a dtype's values: f64 for integers.
constexpr DType real_dtype(DType dtype) { return is_float(dtype) ? widened(dtype) : DType::F64; }
inline Term real(double value, DType dtype) { return Scalar::from_float(value, dtype); }
inline Term square(Term x) { return x * x; }
inline Term clamp(Term x, Term low, Term high) { return minimum(maximum(x, low), high); }
inline Term inside(Term subscript, int64_t extent) { return ge(subscript, 0) & lt(subscript, extent); }
inline Term always() { return Scalar::from_bool(true); }
inline Term zero_unless(Term condition, Term x) { return select(condition, x, constant_like(x, 0)); }
// An index that a user's tensor holds: a negative one counts from the end, and one out of range fails the run.
Term user_index(Term index, int64_t extent);

}  // namespace heddle::builtin
