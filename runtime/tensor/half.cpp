#include "runtime/tensor/half.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/tensor/float_codes.h"

namespace heddle {
namespace {

using enum DTypeFacts::Specials;

// The nearest power of two, and the upper one in a tie.
uint16_t narrow_to_power(double value, const FloatCodes& format) {
  if (!(value > 0)) return format.largest + 1;
  const auto exponent = static_cast<int64_t>((std::bit_cast<uint64_t>(value) + (1ULL << 51)) >> 52);
  return std::clamp<int64_t>(exponent - 1023 + format.bias, 0, format.largest + 1);
}

}  // namespace

uint16_t narrow_float(double value, DType dtype) {
  const FloatCodes format(dtype);
  const auto& [specials, fraction, bias, sign_bit, largest] = format;
  if (specials == kPowersOfTwo) return narrow_to_power(value, format);
  const auto bits = std::bit_cast<uint64_t>(value);
  const uint64_t sign = bits >> 63 != 0 ? sign_bit : 0;
  if (value != value) {
    if (specials == kAllFinite) return 0;
    return sign | (largest + 1) | (specials == kIeee ? 1U << (fraction - 1) : 0);
  }

  const int exponent = static_cast<int>(bits >> 52 & 0x7FF) - 1023 + bias;
  const int dropped = std::min(52 - fraction + std::max(0, 1 - exponent), 54);
  const uint64_t significand = (bits & ((1ULL << 52) - 1)) | 1ULL << 52;
  const uint64_t rounded = (significand + (1ULL << (dropped - 1)) - 1 + (significand >> dropped & 1)) >> dropped;
  // The leading one of the significand adds the last 1 to the exponent, as does a carry out of it.
  const uint64_t code = (static_cast<uint64_t>(std::max(0, exponent - 1)) << fraction) + rounded;
  if (code == 0 && specials == kNanAsNegZero) return 0;
  return sign | std::min<uint64_t>(code, specials == kAllFinite ? largest : largest + 1);
}

double largest_float(DType dtype) {
  if (dtype == DType::F64) return std::numeric_limits<double>::max();
  return dtype == DType::F32 ? std::numeric_limits<float>::max() : widen_float(FloatCodes(dtype).largest, dtype);
}

float widen_unusual_float(uint16_t bits, DType dtype) {
  const auto [specials, fraction, bias, sign, largest] = FloatCodes(dtype);
  const int code = bits & (sign - 1);
  const float unit = (bits & sign) != 0 ? -1.0F : 1.0F;
  if (code > largest || (specials == kNanAsNegZero && bits == sign))
    return std::copysign(std::numeric_limits<float>::quiet_NaN(), unit);
  const int exponent = static_cast<int>(code >> fraction);
  if (specials == kPowersOfTwo) return std::ldexp(1.0F, exponent - bias);
  const uint64_t significand = (code & ((1U << fraction) - 1)) | (exponent > 0 ? 1U << fraction : 0);
  return unit * std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - bias - fraction);
}

}  // namespace heddle
