// The 16-bit float formats. Narrowing rounds once, to nearest even, and keeps NaN and subnormals.
#pragma once

#include <bit>
#include <cstdint>

namespace heddle {

uint16_t to_f16(double value);
uint16_t to_bf16(double value);

inline float from_bf16(uint16_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16); }

inline float from_f16(uint16_t bits) {
  const uint32_t sign = static_cast<uint32_t>(bits & 0x8000) << 16;
  const uint32_t rest = static_cast<uint32_t>(bits & 0x7FFF) << 13;
  if (rest >= 0x0F800000) return std::bit_cast<float>(sign | rest | 0x7F800000);
  // Multiplying rebiases the exponent, and normalises a subnormal.
  return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(std::bit_cast<float>(rest) * 0x1p112F));
}

}  // namespace heddle
