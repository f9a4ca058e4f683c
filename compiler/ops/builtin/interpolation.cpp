#include "compiler/ops/builtin/interpolation.h"

#include <utility>

namespace heddle::builtin {
namespace {

// Bounded, so that arithmetic on it can't wrap, and takes 32 bits where the extent allows.
Term pixel(Term whole, Dim extent) {
  const int64_t bound = 2 * extent.high() + 4;
  return clamp(cast(cast(whole, std::in_range<int32_t>(bound) ? DType::I32 : DType::I64), DType::I64), -bound, bound);
}

}  // namespace

Term cubic_weight(Term distance, double a) {
  const Term x = apply(ScalarOp::Abs, distance), slope = constant_like(x, a);
  const Term near = ((slope + 2) * x - (slope + 3)) * x * x + 1, far = (((x - 5) * x + 8) * x - 4) * slope;
  return select(ge(x, 2), constant_like(x, 0), select(le(x, 1), near, far));
}

Taps nearest_tap(Term coordinate, Dim extent) {
  return {{pixel(apply(ScalarOp::Round, coordinate), extent), constant_like(coordinate, 1)}};
}

Taps linear_taps(Term coordinate, Dim extent) {
  const Term whole = apply(ScalarOp::Floor, coordinate), fraction = coordinate - whole;
  return {{pixel(whole, extent), 1 - fraction}, {pixel(whole, extent) + 1, fraction}};
}

Taps cubic_taps(Term coordinate, Dim extent) {
  const Term whole = apply(ScalarOp::Floor, coordinate);
  Taps taps;
  for (int n = -1; n <= 2; ++n) taps.push_back({pixel(whole, extent) + n, cubic_weight(coordinate - whole - n, -0.75)});
  return taps;
}

Taps zero_outside(Taps taps, Dim extent) {
  for (Tap& tap : taps) tap.present = inside(tap.position, extent);
  // An absent tap then reads some pixel too, which is quicker than a masked read.
  return clamp_to_edge(taps, extent);
}

Taps clamp_to_edge(Taps taps, Dim extent) {
  for (Tap& tap : taps) tap.position = clamp(tap.position, 0, extent - 1);
  return taps;
}

Term interpolate(const Value* image, const Terms& prefix, std::span<const Taps> axes) {
  if (axes.empty()) return read(image, prefix);
  Term sum;
  for (const Tap& tap : axes[0]) {
    const Term rest = interpolate(image, joined(prefix, {tap.position}), axes.subspan(1));
    const Term share = zero_unless(tap.present, tap.weight * cast(rest, tap.weight.dtype()));
    sum = sum ? sum + share : share;
  }
  return sum;
}

}  // namespace heddle::builtin
