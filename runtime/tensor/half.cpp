#include "runtime/tensor/half.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace heddle {
namespace {

using enum DTypeFacts::Specials;

// A float's fields, and the codes at the top of its range.
struct Format {
  explicit Format(DType dtype) : specials(facts_of(dtype).specials), fraction(facts_of(dtype).significand_bits - 1) {
    const int unsigned_bits = bits_of(dtype) - (specials == kPowersOfTwo ? 0 : 1);
    const uint64_t ones = (1ULL << unsigned_bits) - 1;
    bias = (1 << (unsigned_bits - 1 - fraction)) - (specials == kNanAsNegZero ? 0 : 1);
    sign = ones + 1;
    largest = ones - (specials == kIeee ? 1ULL << fraction : specials == kOneNan || specials == kPowersOfTwo ? 1 : 0);
  }

  DTypeFacts::Specials specials;
  int fraction, bias;
  uint64_t sign, largest;  // The code after the largest is an infinity or a NaN, if there is either.
};

// The nearest power of two, and the upper one in a tie.
uint16_t narrow_to_power(double value, const Format& format) {
  if (!(value > 0)) return format.largest + 1;
  const auto exponent = static_cast<int64_t>((std::bit_cast<uint64_t>(value) + (1ULL << 51)) >> 52);
  return std::clamp<int64_t>(exponent - 1023 + format.bias, 0, static_cast<int64_t>(format.largest) + 1);
}

}  // namespace

uint16_t narrow_float(double value, DType dtype) {
  const Format format(dtype);
  const auto& [specials, fraction, bias, sign_bit, largest] = format;
  if (specials == kPowersOfTwo) return narrow_to_power(value, format);
  const auto bits = std::bit_cast<uint64_t>(value);
  const uint64_t sign = bits >> 63 != 0 ? sign_bit : 0;
  if (value != value) {
    if (specials == kAllFinite) return sign ^ sign_bit;
    return sign | (largest + 1) | (specials == kIeee ? 1U << (fraction - 1) : 0);
  }

  const int exponent = static_cast<int>(bits >> 52 & 0x7FF) - 1023 + bias;
  const int dropped = std::min(52 - fraction + std::max(0, 1 - exponent), 54);
  const uint64_t significand = (bits & ((1ULL << 52) - 1)) | 1ULL << 52;
  const uint64_t rounded = (significand + (1ULL << (dropped - 1)) - 1 + (significand >> dropped & 1)) >> dropped;
  // The leading one of the significand adds the last 1 to the exponent, as does a carry out of it.
  const uint64_t code = (static_cast<uint64_t>(std::max(0, exponent - 1)) << fraction) + rounded;
  if (code == 0 && specials == kNanAsNegZero) return 0;
  return sign | std::min(code, specials == kAllFinite ? largest : largest + 1);
}

double largest_float(DType dtype) {
  if (dtype == DType::F64) return std::numeric_limits<double>::max();
  return dtype == DType::F32 ? std::numeric_limits<float>::max() : widen_float(Format(dtype).largest, dtype);
}

float widen_unusual_float(uint16_t bits, DType dtype) {
  const auto [specials, fraction, bias, sign, largest] = Format(dtype);
  const uint64_t code = bits & (sign - 1);
  if (code > largest || (specials == kNanAsNegZero && bits == sign)) return std::numeric_limits<float>::quiet_NaN();
  const int exponent = static_cast<int>(code >> fraction);
  if (specials == kPowersOfTwo) return std::ldexp(1.0F, exponent - bias);
  const uint64_t significand = (code & ((1U << fraction) - 1)) | (exponent > 0 ? 1U << fraction : 0);
  const float magnitude = std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - bias - fraction);
  return (bits & sign) != 0 ? -magnitude : magnitude;
}

}  // namespace heddle
