#include "compiler/ops/builtin/interpolation.h"

namespace heddle::builtin {
namespace {

// Bounded, so that arithmetic on it can't wrap.
Term pixel(Term whole) { return clamp(cast(whole, DType::I64), -2 * kMaxElements, 2 * kMaxElements); }

}  // namespace

Term cubic_weight(Term distance, double a) {
  const Term x = apply(ScalarOp::Abs, distance), slope = constant_like(x, a);
  const Term near = ((slope + 2) * x - (slope + 3)) * x * x + 1, far = (((x - 5) * x + 8) * x - 4) * slope;
  return select(ge(x, 2), constant_like(x, 0), select(le(x, 1), near, far));
}

Taps linear_taps(Term coordinate) {
  const Term whole = apply(ScalarOp::Floor, coordinate), fraction = coordinate - whole;
  return {{pixel(whole), 1 - fraction}, {pixel(whole) + 1, fraction}};
}

Taps cubic_taps(Term coordinate) {
  const Term whole = apply(ScalarOp::Floor, coordinate);
  Taps taps;
  for (int n = -1; n <= 2; ++n) taps.push_back({pixel(whole) + n, cubic_weight(coordinate - whole - n, -0.75)});
  return taps;
}

Taps zero_outside(Taps taps, int64_t extent) {
  for (Tap& tap : taps) tap.present = inside(tap.position, extent);
  return taps;
}

Taps clamp_to_edge(Taps taps, int64_t extent) {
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
