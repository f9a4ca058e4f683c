// Floats of 16 bits or fewer. Narrowing rounds once, to nearest even, and keeps subnormals. What is too large becomes
// an infinity, or NaN in a dtype that has none, or the largest value in one that has neither.
#pragma once

#include <bit>
#include <cstdint>

#include "runtime/tensor/dtype.h"

namespace heddle {

uint16_t narrow_float(double value, DType dtype);
// The largest finite value of any float.
double largest_float(DType dtype);
// For a dtype whose special values are not IEEE's.
float widen_unusual_float(uint16_t bits, DType dtype);

inline float widen_float(uint16_t bits, DType dtype) {
  if (facts_of(dtype).specials != DTypeFacts::kIeee) return widen_unusual_float(bits, dtype);
  const int width = bits_of(dtype), fraction = facts_of(dtype).significand_bits - 1;
  const uint32_t top_exponent = (1U << (width - 1 - fraction)) - 1;
  const uint32_t sign = static_cast<uint32_t>(bits) >> (width - 1) << 31;
  const uint32_t rest = (bits & ((1U << (width - 1)) - 1)) << (23 - fraction);
  if (rest >> 23 == top_exponent) return std::bit_cast<float>(sign | rest | 0x7F800000);
  // Multiplying rebiases the exponent, and normalises a subnormal.
  const auto scale = std::bit_cast<float>((254 - top_exponent / 2) << 23);
  return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(std::bit_cast<float>(rest) * scale));
}

inline uint16_t to_f16(double value) { return narrow_float(value, DType::F16); }
inline uint16_t to_bf16(double value) { return narrow_float(value, DType::BF16); }
inline float from_f16(uint16_t bits) { return widen_float(bits, DType::F16); }
inline float from_bf16(uint16_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16); }

}  // namespace heddle
