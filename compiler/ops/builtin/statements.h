// Statements and terms that several families build.
#pragma once

#include "compiler/builder/idioms.h"
#include "compiler/ops/builtin/operands.h"

namespace heddle::builtin {

// The same value, with no gradient through it.
Value* without_gradient(Builder& b, Value* value);
// The same elements in a shape that has been required to be equal, for a node that needs its operands' dims spelled
// alike.
Value* respelled(Builder& b, Value* value, const Dims& shape);
// A map that is kept in memory, and never computed again by its readers.
Value* stored(Builder& b, const ValueType& type, const Element& element);
// The pieces agree in dtype. This requires that they agree in shape but for the axis.
Value* concatenated(Builder& b, const Values& pieces, int axis);

// Reduces a tensor of the given type over some axes. They stay, with size 1, so `read_broadcast` reads the result back
// at the subscripts of the whole.
Value* reduce_axes(Builder& b, ReduceOp op, const ValueType& type, const Axes& axes, const Element& element,
                   bool keep_dims = true);
Dim reduced_count(const Dims& shape, const Axes& axes);
// The position of the first or last largest (Max) or smallest (Min) element along an axis. A NaN beats any number.
Value* extreme_position(Builder& b, ReduceOp op, const Value* value, int axis, bool last, bool keep_dims = true);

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
// A dim as a number of another term's dtype.
inline Term dim_like(Term like, Dim dim) { return cast(dim, like.dtype()); }

// An index that a user's tensor holds: a negative one counts from the end, and one out of range fails the run. The op
// must call `check_indexable`, since an index that fails still reads the first element.
Term user_index(Term index, Dim extent);
// Requires that an axis has elements, unless the result that indexes it is empty.
void check_indexable(Builder& b, Dim extent, const Dims& result);

}  // namespace heddle::builtin
