#include "runtime/tensor/random.h"

#include <algorithm>
#include <cmath>

#include "runtime/tensor/float_codes.h"

namespace heddle {
namespace {

// Output `index` of SplitMix64 (Steele, Lea and Flood, 2014).
uint64_t draw(uint64_t seed, uint64_t index) {
  uint64_t bits = seed + (index + 1) * 0x9E3779B97F4A7C15ULL;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ULL;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBULL;
  return bits ^ bits >> 31;
}

// Floats lie on a grid that the dtype holds exactly, so none rounds up to 1. This is its spacing, as a power of a half.
int precision_of(DType dtype) {
  const int bits = facts_of(dtype).significand_bits;
  return is_float(dtype) && is_small(dtype) ? std::min(bits, -FloatCodes(dtype).finest_exponent()) : bits;
}

}  // namespace

Tensor random_tensor(const TensorType& type, uint64_t seed, std::string_view name) {
  for (const unsigned char c : name) seed = draw(seed, c);
  const int precision = precision_of(type.dtype);
  const double spacing = std::ldexp(1.0, -precision);
  Tensor tensor(type);
  for (int64_t i = 0, count = tensor.size(); i < count; ++i) {
    const auto bits = static_cast<int64_t>(draw(seed, i));
    if (facts_of(type.dtype).specials == DTypeFacts::kPowersOfTwo) {
      tensor.set(i, Scalar::from_float(0.5 / static_cast<double>(1 << (bits & 3))));
    } else {
      tensor.set(i, is_float(type.dtype) ? Scalar::from_float(static_cast<double>(bits >> (63 - precision)) * spacing)
                                         : Scalar::from_bool(bits < 0));
    }
  }
  return tensor;
}

}  // namespace heddle
