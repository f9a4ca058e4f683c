#include "compiler/builder/conform.h"

#include "compiler/builder/idioms.h"

namespace heddle {

Term type_equality(const ValueType& a, const ValueType& b) {
  if (a.dtype != b.dtype || a.rank() != b.rank()) return ~always();
  Term all = always();
  for (int axis = 0; axis < a.rank(); ++axis) all = all & eq(a.shape[axis], b.shape[axis]);
  return all;
}

Value* conformed(Builder& builder, Value* value, const ValueType& type, const std::function<std::string()>& message) {
  if (value->type == type) return value;
  builder.require(type_equality(value->type, type), message);
  Value* copy = builder.map(type, elements_of(value));
  copy->name = value->name;
  return copy;
}

}  // namespace heddle
