// Which integer dtypes can hold a term's values.
#pragma once

#include "compiler/terms/term.h"

namespace heddle {

constexpr bool is_byte(DType dtype) { return dtype == DType::U8 || dtype == DType::I8; }

// Whether an integer dtype holds every value in the range.
inline bool fits(Range range, DType dtype) {
  return range.low >= Scalar::lowest(dtype).as_int() &&
         (dtype == DType::U64 || range.high <= Scalar::highest(dtype).as_int());
}

// Whether a term is an integer whose values all fit the dtype.
inline bool fits_in(Term term, DType dtype) { return is_integer(term.dtype()) && fits(term.range(), dtype); }

}  // namespace heddle
