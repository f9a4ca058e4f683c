#include "codegen/gpu/codes/unpack.h"

#include <algorithm>
#include <cmath>

namespace heddle::gpu {
namespace {

using namespace loop;

constexpr int kHalfBits = 16;
constexpr uint32_t kBothHalves = 0x10001;

Expr u32(uint32_t value) { return constant(Scalar::from_int(value, DType::U32)); }

Expr shifted_down(const Expr& word, int bits) { return bits == 0 ? word : apply(ScalarOp::Shr, {word, u32(bits)}); }

// The power of two in which this bit of the fraction is worth 1.
double carrier_of(DType dtype, int bit = 0) { return std::ldexp(1, facts_of(dtype).significand_bits - 1 - bit); }

// A u32 with the f32 in both of its halves.
Expr twice(const Expr& value, DType dtype) { return bitcast(broadcast(cast(value, dtype), 2), DType::U32); }

Expr negated(const Expr& value) { return apply(ScalarOp::Neg, {value}); }

}  // namespace

OwnCodes::OwnCodes(const CodesPlan& plan, const CodeRing& ring, Term strip, Term slab, Term lane, Term stage)
    : plan_(plan), mask_((1U << plan.layout.bits) - 1) {
  const int count = std::min(plan.layout.bits, 4);
  for (int64_t first = 0; first < plan.layout.bits * kWarpSize; first += int64_t{count} * kWarpSize) {
    const Expr loaded = ring.words(strip, slab, lane * count + first, count, stage);
    for (int i = 0; i < count; ++i) words_[first + i] = slice(loaded, i);
  }
}

OwnCodes::Place OwnCodes::place_of(int column, int64_t k) const {
  const CodeLayout& layout = plan_.layout;
  const int64_t position = *position_of(layout.tile, column * kStripColumns / 2, k).as_int();
  return {words_.at(position / layout.codes_per_word()),
          static_cast<int>(position % layout.codes_per_word()) * layout.bits};
}

Expr OwnCodes::pair(int column, int64_t k, uint32_t bits) const {
  const auto [word, shift] = place_of(column, k);
  return apply(ScalarOp::And, {shifted_down(word, shift), u32(bits * kBothHalves)});
}

Expr OwnCodes::halves(int column, int64_t k, const Expr& zero) const {
  const DType dtype = plan_.a.dtype;
  const double carrier = carrier_of(dtype);
  const auto room = static_cast<uint32_t>(carrier) - 1;
  const auto carried = [&](uint32_t bits) {
    return apply(ScalarOp::Or, {pair(column, k, bits), twice(f32(carrier), dtype)});
  };
  const auto add = [&](const Expr& a, const Expr& b) {
    return call(Intrinsic::FmaHalves, {a, twice(f32(1), dtype), b, i32(static_cast<int>(dtype))});
  };
  const Expr less_zero = negated(cast(zero, DType::F32));
  if (mask_ > room) {
    // A bf16's fraction lacks the eighth bit, which goes into a second one's exponent and makes that 128 or 256.
    const Expr top = add(carried(mask_ - room), twice(f32(-2 * carrier), dtype));
    return add(add(carried(room), top), twice(less_zero, dtype));
  }
  const bool is_sum_exact = is_integer(zero.dtype()) && plan_.b.zero.range().within(room + 2);
  if (is_sum_exact) return add(carried(mask_), twice(less_zero - f32(carrier), dtype));
  return add(add(carried(mask_), twice(f32(-carrier), dtype)), twice(less_zero, dtype));
}

// An f32's fraction has room for half of a word, so most codes need no shift.
Expr OwnCodes::single(int column, int64_t k, const Expr& zero) const {
  const auto [word, shift] = place_of(column, k);
  const int bit = shift % kHalfBits;
  const Expr carrier = f32(carrier_of(DType::F32, bit));
  const Expr code = apply(ScalarOp::And, {shifted_down(word, shift - bit), u32(mask_ << bit)});
  const Expr carried = bitcast(apply(ScalarOp::Or, {code, bitcast(carrier, DType::U32)}), DType::F32);
  return is_integer(zero.dtype()) ? carried - (carrier + cast(zero, DType::F32)) : carried - carrier - zero;
}

Expr OwnCodes::bytes(int column, int64_t k) const {
  return apply(ScalarOp::Or, {pair(column, k, mask_), apply(ScalarOp::Shl, {pair(column, k + 2, mask_), u32(8)})});
}

}  // namespace heddle::gpu
