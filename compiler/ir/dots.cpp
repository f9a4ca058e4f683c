#include "compiler/ir/dots.h"

#include <utility>

#include "compiler/terms/integers.h"

namespace heddle {

Dot exact_dot(Term a, Term b, bool has_byte_dots) {
  if (a.dtype() != DType::I32 || !fits_in(a, DType::I16) || !fits_in(b, DType::I16)) return Dot::Single;
  if (!fits_in(a, DType::U8) || !fits_in(b, DType::I8)) return Dot::Shorts;
  const auto pair_fits = [&](int64_t weight) { return std::in_range<int16_t>(2 * a.range().high * weight); };
  return has_byte_dots || (pair_fits(b.range().low) && pair_fits(b.range().high)) ? Dot::Bytes : Dot::Shorts;
}

}  // namespace heddle
