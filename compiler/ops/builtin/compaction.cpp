#include "compiler/ops/builtin/compaction.h"

#include "compiler/builder/idioms.h"

namespace heddle::builtin {

Term Compaction::position(Term n) const { return clamp(read(positions, {n}), 0, totals->shape()[0] - 1); }

Compaction compact(Builder& b, Dim length, const std::function<Term(Term)>& flag, std::optional<Dim> most) {
  const ValueType list{DType::I64, {length}};
  Value* flags = b.map(list, [&](const Terms& i) { return flag(i[0]); });
  if (length == 0) return {flags, flags};
  Value* totals = swept(b, {.kind = Sweep::Kind::Scan, .op = ReduceOp::Sum}, {flags}, 0, 1, list);
  Value* last =
      b.map({DType::I64}, [&](const Terms&) { return zero_unless(gt(length, 0), read(totals, {length - 1})); });
  const Dim count = counted(b, last, most.value_or(length));
  // The false elements all go to one spare place at the end.
  Value* places =
      b.map(list, [&](const Terms& i) { return select(ne(read(flags, i), 0), read(totals, i) - 1, count); });
  return {totals, b.map({DType::I64, {count}}, elements_of(inverted(b, places, count + 1)))};
}

Dim counted(Builder& b, Value* count, Dim most) {
  const std::optional<Tensor> known = b.try_contents(count);
  return known ? Dim(known->at(0).as_int()) : b.length(read(count, {}), most);
}

Value* inverted(Builder& b, Value* places, Dim length) {
  Value* zeros = filled(b, {length}, Scalar::from_int(0));
  Value* numbers = b.map(places->type, [](const Terms& i) { return i[0]; });
  return swept(b, {.kind = Sweep::Kind::Scatter}, {zeros, places, numbers}, 0, 1, zeros->type);
}

}  // namespace heddle::builtin
