// How a float of 16 bits or fewer lies in its code, for those that convert it with integer arithmetic.
#pragma once

#include <cstdint>

#include "runtime/tensor/dtype.h"

namespace heddle {

struct FloatCodes {
  constexpr explicit FloatCodes(DType dtype)
      : specials(facts_of(dtype).specials), fraction(facts_of(dtype).significand_bits - 1) {
    const bool is_power = specials == DTypeFacts::kPowersOfTwo;
    const int unsigned_bits = bits_of(dtype) - (is_power ? 0 : 1);
    bias = (1 << (unsigned_bits - 1 - fraction)) - (specials == DTypeFacts::kNanAsNegZero ? 0 : 1);
    sign = 1 << unsigned_bits;
    largest = sign - 1;
    if (specials == DTypeFacts::kIeee) largest -= 1 << fraction;
    if (specials == DTypeFacts::kOneNan || is_power) largest -= 1;
  }

  // The gap between subnormals is 2 to this power.
  constexpr int finest_exponent() const { return 1 - bias - fraction; }

  DTypeFacts::Specials specials;
  int fraction;  // How many bits follow the leading one.
  int bias = 0;
  int sign = 0;     // The bit above those of the exponent.
  int largest = 0;  // The code of the largest number. The next is an infinity or a NaN, if there is either.
};

}  // namespace heddle
