// What QuantizeLinear and DequantizeLinear share with the products of 8-bit integers.
#pragma once

#include "compiler/builder/builder.h"
#include "compiler/builder/idioms.h"

namespace heddle::builtin {

// Reads a scale or a zero point at the subscripts of its data: it has one element, or one for each position along an
// axis, or one for each block along it. An absent one is 0.
Element parameter(Expansion& e, size_t input, const Dims& data, int64_t axis, int64_t block = 0);

// A float that has been divided by its scale, rounded and moved. Storing it as an integer saturates it.
inline Term quantised(Term scaled, Term zero_point) {
  return apply(ScalarOp::Round, scaled) + cast(zero_point, scaled.dtype());
}
inline Term centred(Term x, Term zero_point) { return cast(x, DType::I32) - cast(zero_point, DType::I32); }

}  // namespace heddle::builtin
