#include "runtime/tensor/half.h"

#include <algorithm>

namespace heddle {
namespace {

template <int kFractionBits>
uint16_t narrow(double value) {
  constexpr int kBias = (1 << (14 - kFractionBits)) - 1;
  constexpr uint64_t kInfinity = 0x7FFF >> kFractionBits << kFractionBits;
  const auto bits = std::bit_cast<uint64_t>(value);
  const uint64_t sign = bits >> 63 << 15;
  if (value != value) return sign | kInfinity | (1 << (kFractionBits - 1));

  const int exponent = static_cast<int>(bits >> 52 & 0x7FF) - 1023 + kBias;
  const int dropped = 52 - kFractionBits + std::max(0, 1 - exponent);
  if (dropped > 53) return sign;
  const uint64_t significand = (bits & ((1ULL << 52) - 1)) | 1ULL << 52;
  const uint64_t rounded = (significand + (1ULL << (dropped - 1)) - 1 + (significand >> dropped & 1)) >> dropped;
  // The leading one of the significand adds the last 1 to the exponent, as does a carry out of it.
  return sign | std::min(kInfinity, (static_cast<uint64_t>(std::max(0, exponent - 1)) << kFractionBits) + rounded);
}

}  // namespace

uint16_t to_f16(double value) { return narrow<10>(value); }
uint16_t to_bf16(double value) { return narrow<7>(value); }

}  // namespace heddle
