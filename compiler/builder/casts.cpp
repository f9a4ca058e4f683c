#include "compiler/builder/casts.h"

#include <limits>

#include "compiler/builder/idioms.h"
#include "runtime/tensor/half.h"

namespace heddle {
namespace {

Term whole_or_zero(Term x, DType dtype) {
  const Term whole = cast(x, DType::I32);
  return zero_unless(ge(whole, Scalar::lowest(dtype).as_int()) & le(whole, Scalar::highest(dtype).as_int()), whole);
}

// It has no sign, and ONNX leaves a negative operand open. Its reference takes the magnitude.
Term to_power_of_two(Term x, DType dtype, const CastOptions& options) {
  const Term magnitude = apply(ScalarOp::Abs, is_float(x.dtype()) ? x : cast(x, DType::F64));
  const Term least = constant_like(magnitude, Scalar::lowest(dtype).as_float());
  const Term clamped = clamp(magnitude, least, constant_like(magnitude, largest_float(dtype)));
  Term power = cast(cast(clamped, dtype), magnitude.dtype());
  if (options.rounding == CastOptions::Rounding::Up) power = select(lt(power, clamped), power * 2, power);
  if (options.rounding == CastOptions::Rounding::Down) power = select(gt(power, clamped), power / 2, power);
  if (options.saturates) return cast(power, dtype);
  const Term no_number = constant_like(power, std::numeric_limits<double>::quiet_NaN());
  return cast(select(eq(clamped, magnitude), power, no_number), dtype);
}

}  // namespace

Term user_cast(Term x, DType dtype, const CastOptions& options) {
  if (!is_small(dtype)) return cast(x, dtype);
  if (is_integer(dtype)) return cast(is_float(x.dtype()) ? whole_or_zero(x, dtype) : x, dtype);
  if (facts_of(dtype).specials == DTypeFacts::kPowersOfTwo) return to_power_of_two(x, dtype, options);
  // The floats of less than a byte have no code for an overflow, so they saturate by themselves.
  if (!options.saturates || shares_bytes(dtype)) return cast(x, dtype);
  // An integer that an f32 must round is far beyond the range.
  const Term real = is_float(x.dtype()) ? x : cast(x, DType::F32);
  const double most = largest_float(dtype);
  return cast(clamp(real, constant_like(real, -most), constant_like(real, most)), dtype);
}

}  // namespace heddle
