#include "compiler/ops/builtin/compaction.h"

#include <cstdint>
#include <limits>

#include "compiler/builder/idioms.h"

namespace heddle::builtin {
namespace {

constexpr int64_t kBlock = 256;
constexpr Sweep kRunningSum{.kind = Sweep::Kind::Scan, .op = ReduceOp::Sum};

// How many true elements come before position n, which may be past the end.
Term count_before(const Value* totals, Term n) {
  return zero_unless(gt(n, 0), cast(read(totals, {minimum(n, totals->shape()[0]) - 1}), DType::I64));
}

// [block, n]: where the block's true element n is in it. Each element goes to the number of true ones before it. A
// false one shares that place with the next true one, which comes later and so wins.
Value* packed_blocks(Builder& b, const Value* totals) {
  const Dim length = totals->shape()[0], width = minimum(length, kBlock);
  Value* places = b.map({DType::I64, {ceil_div(length, kBlock), width}}, [&](const Terms& i) {
    return count_before(totals, i[0] * kBlock + i[1]) - count_before(totals, i[0] * kBlock);
  });
  return inverted(b, places, width, DType::I32);
}

// For each true element, how many blocks start at it or before it.
Value* blocks_begun(Builder& b, const Value* totals, Dim count) {
  const Dims blocks = {ceil_div(totals->shape()[0], kBlock)};
  Value* starts = b.map({DType::I64, blocks}, [&](const Terms& i) { return count_before(totals, i[0] * kBlock); });
  Value* zeros = filled(b, {count + 1}, Scalar::from_int(0, totals->dtype()));
  Value* ones = filled(b, blocks, Scalar::from_int(1, totals->dtype()));
  Value* marks =
      swept(b, {.kind = Sweep::Kind::Scatter, .op = ReduceOp::Sum}, {zeros, starts, ones}, 0, 1, zeros->type);
  return swept(b, kRunningSum, {marks}, 0, 1, marks->type);
}

}  // namespace

Term Compaction::position(Term n) const { return clamp(read(positions, {n}), 0, totals->shape()[0] - 1); }

Compaction compact(Builder& b, Dim length, const std::function<Term(Term)>& flag, std::optional<Dim> most) {
  if (length == 0) {
    Value* none = empty(b, {DType::I64, {0}});
    return {none, none};
  }
  const ValueType list{counting_dtype(length), {length}};
  Value* totals = swept(b, kRunningSum, {b.map(list, [&](const Terms& i) { return flag(i[0]); })}, 0, 1, list);
  Value* last = b.map({DType::I64}, [&](const Terms&) { return count_before(totals, length); });
  const Dim count = counted(b, last, most.value_or(length));
  const Value* packed = packed_blocks(b, totals);
  const Value* begun = length.high() > kBlock ? blocks_begun(b, totals, count) : nullptr;
  return {totals, b.map({DType::I64, {count}}, [&](const Terms& i) {
            const Term block = begun ? clamp(cast(read(begun, i), DType::I64) - 1, 0, packed->shape()[0] - 1) : Term(0);
            const Term n = clamp(i[0] - count_before(totals, block * kBlock), 0, packed->shape()[1] - 1);
            return block * kBlock + cast(read(packed, {block, n}), DType::I64);
          })};
}

DType counting_dtype(Dim most) { return most.high() <= std::numeric_limits<int32_t>::max() ? DType::I32 : DType::I64; }

Dim counted(Builder& b, Value* count, Dim most) {
  const std::optional<Tensor> known = count->is_const ? b.try_contents(count) : std::nullopt;
  return known ? Dim(known->at(0).as_int()) : b.length(read(count, {}), most);
}

Value* inverted(Builder& b, Value* places, Dim length, DType dtype) {
  const int axis = places->rank() - 1;
  Value* zeros = filled(b, with(places->shape(), axis, length), Scalar::from_int(0, dtype));
  Value* numbers = b.map({dtype, places->shape()}, [](const Terms& i) { return i.back(); });
  return swept(b, {.kind = Sweep::Kind::Scatter}, {zeros, places, numbers}, axis, axis + 1, zeros->type);
}

}  // namespace heddle::builtin
