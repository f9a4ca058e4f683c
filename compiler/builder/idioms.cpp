#include "compiler/builder/idioms.h"

#include <algorithm>

#include "compiler/builder/builder.h"

namespace heddle {

Dims joined(Dims a, const Dims& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Terms joined(Terms a, const Terms& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Dims with(Dims shape, int axis, Dim dim) {
  shape[axis] = dim;
  return shape;
}

Terms with(Terms subscripts, int axis, Term subscript) {
  subscripts[axis] = subscript;
  return subscripts;
}

Term inside(const Terms& subscripts, const Dims& shape) {
  Term all = always();
  for (size_t axis = 0; axis < shape.size(); ++axis) all = all & inside(subscripts[axis], shape[axis]);
  return all;
}

Term chosen(std::span<const Term> items, Term position, int64_t first) {
  if (items.size() == 1) return items[0];
  const int64_t half = std::ssize(items) / 2;
  return select(lt(position, first + half), chosen(items.first(half), position, first),
                chosen(items.subspan(half), position, first + half));
}

Element elements_of(const Value* value) {
  return [value](const Terms& i) { return read(value, i); };
}

Value* reshaped(Builder& b, Value* value, const Dims& shape) {
  if (shape == value->shape()) return value;
  return b.map({value->dtype(), shape},
               [&](const Terms& i) { return read(value, unflatten(flatten(i, shape), value->shape())); });
}

Value* converted(Builder& b, Value* value, DType dtype) {
  return dtype == value->dtype() ? value : b.map({dtype, value->shape()}, elements_of(value));
}

Value* spelled_out(Builder& b, const TensorType& type, const Terms& elements) {
  Terms items;
  for (const Term element : elements) items.push_back(cast(element, type.dtype));
  if (std::ranges::any_of(items, &Term::is_ranged))
    return b.map(ValueType::of(type), [&](const Terms& i) { return chosen(items, flatten(i, dims_of(type.shape))); });
  Tensor tensor(type);
  for (int64_t i = 0; const Term item : items) tensor.set(i++, item.value());
  return b.constant(std::move(tensor));
}

Value* empty(Builder& b, const ValueType& type) {
  return b.graph().add_node(Constant{Tensor(type.capacity())}, {}, {type}, b.origin)->outputs[0];
}

Value* filled(Builder& b, const Dims& shape, Scalar value) {
  return b.map({value.dtype(), shape}, [&](const Terms&) { return Term(value); });
}

Value* swept(Builder& b, Sweep sweep, const Values& operands, int first, int last, const ValueType& type) {
  if (type.size() == 0) return empty(b, type);
  const Dims& shape = operands.back()->shape();
  sweep.outer = element_count(part(shape, 0, first));
  sweep.length = element_count(part(shape, first, last));
  sweep.inner = element_count(from(shape, last));
  const bool accumulates = sweep.kind == Sweep::Kind::Scatter && sweep.length.high() > 1 &&
                           (sweep.op == ReduceOp::Sum || sweep.op == ReduceOp::Prod);
  // No kernel takes elements that share bytes one at a time.
  const bool unpacks = sweep.kind != Sweep::Kind::Reinterpret && shares_bytes(operands.back()->dtype());
  if (!accumulates && !unpacks) return b.graph().add_node(sweep, operands, {type}, b.origin)->outputs[0];
  Values inputs;
  for (Value* operand : operands) inputs.push_back(converted(b, operand, widened(operand->dtype())));
  const Node* node = b.graph().add_node(sweep, inputs, {{widened(type.dtype), type.shape}}, b.origin);
  return converted(b, node->outputs[0], type.dtype);
}

}  // namespace heddle
