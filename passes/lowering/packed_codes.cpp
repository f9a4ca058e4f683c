#include "passes/lowering/packed_codes.h"

#include <cmath>
#include <numeric>

#include "compiler/builder/builder.h"
#include "runtime/tensor/float_codes.h"

namespace heddle {
namespace {

constexpr int kByteBits = 8;

Term shifted_up(Term x, Term count) { return apply(ScalarOp::Shl, x, cast(count, x.dtype())); }
Term shifted_down(Term x, Term count) { return apply(ScalarOp::Shr, x, cast(count, x.dtype())); }
Term lowest_bits(Term x, int count) { return x & ((1 << count) - 1); }

// Every code of these floats is a number, and a whole multiple of the least one.
Term float_of_code(Term code, const FloatCodes& format) {
  const Term rest = code & (format.sign - 1);
  const Term doublings = maximum(shifted_down(rest, format.fraction), 1) - 1;
  const Term multiple = cast(shifted_up(rest - shifted_up(doublings, format.fraction), doublings), DType::F32);
  const Term magnitude = multiple * constant_like(multiple, std::ldexp(1, format.finest_exponent()));
  return select(lt(code, format.sign), magnitude, -magnitude);
}

// Between two powers of two the code is a straight line in the magnitude, and each line is half as steep as the one
// before. So the code is the least of them all.
Term code_of_float(Term x, const FloatCodes& format) {
  const Term magnitude = apply(ScalarOp::Abs, x);
  Term least = constant_like(x, format.largest);
  for (int doublings = 0; doublings < format.largest >> format.fraction; ++doublings) {
    const Term steps = magnitude * constant_like(x, std::ldexp(1, -format.finest_exponent() - doublings));
    least = minimum(least, apply(ScalarOp::Round, steps) + (doublings << format.fraction));
  }
  const Term code = cast(least, DType::I32);  // NaN gives 0.
  return select(lt(x, 0) | lt(1 / x, 0), code | format.sign, code);
}

}  // namespace

Term value_of_code(Term code, DType dtype) {
  if (is_float(dtype)) return float_of_code(code, FloatCodes(dtype));
  const int sign = 1 << (bits_of(dtype) - 1);
  return cast(is_signed_integer(dtype) ? apply(ScalarOp::Xor, code, sign) - sign : code, widened(dtype));
}

Term code_of_value(Term value, DType dtype) {
  const bool is_real = is_float(value.dtype());
  if (is_float(dtype)) return code_of_float(is_real ? value : cast(value, DType::F32), FloatCodes(dtype));
  Term whole = cast(value, DType::I32);
  if (is_real) whole = clamp(whole, Scalar::lowest(dtype).as_int(), Scalar::highest(dtype).as_int());
  return lowest_bits(whole, bits_of(dtype));
}

PackedLayout::PackedLayout(const ValueType& type)
    : bits_(bits_of(type.dtype)), unit_(std::gcd(bits_, kByteBits)), leading_(type.shape) {
  for (; !leading_.empty() && !is_multiple(row_bits(), kByteBits); leading_.pop_back())
    row_.insert(row_.begin(), leading_.back());
}

ValueType PackedLayout::bytes_type() const {
  return {DType::U8, joined(leading_, {ceil_div(element_count(row_) * (bits_ / unit_), kByteBits / unit_)})};
}

Term PackedLayout::code_at(const Value* bytes, const Terms& subscripts) const {
  const int units_in_code = bits_ / unit_, units_in_byte = kByteBits / unit_;
  const auto byte_of = [&](Term unit) {
    const Terms at = joined(part(subscripts, 0, leading_.size()), {floor_div(unit, units_in_byte)});
    return cast(read(bytes, at), DType::I32);
  };
  const Term first = flatten(from(subscripts, leading_.size()), row_) * units_in_code;
  Term word = byte_of(first);
  // A code may end in the next byte. If it doesn't, the same byte is read again, and the mask drops that.
  if (units_in_code > 1) word = word | shifted_up(byte_of(first + (units_in_code - 1)), kByteBits);
  return lowest_bits(shifted_down(word, floor_mod(first, units_in_byte) * unit_), bits_);
}

Term PackedLayout::byte_at(const Element& codes, const Terms& subscripts) const {
  const int units_in_code = bits_ / unit_;
  const Term first = subscripts.back() * (kByteBits / unit_);
  Term word;
  for (int n = 0; n * bits_ < kByteBits; ++n) {
    const Term position = floor_div(first, units_in_code) + n;
    Term code = codes(joined(part(subscripts, 0, leading_.size()), unflatten(position, row_)));
    if (!is_multiple(row_bits(), kByteBits)) code = zero_unless(lt(position, element_count(row_)), code);
    word = word ? word | shifted_up(code, n * bits_) : code;
  }
  return cast(shifted_down(word, floor_mod(first, units_in_code) * unit_), DType::U8);
}

}  // namespace heddle
