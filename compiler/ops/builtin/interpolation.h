// Reading an image between its pixels.
#pragma once

#include "compiler/ops/builtin/statements.h"

namespace heddle::builtin {

// Each axis of an interpolation multiplies the size of its term.
inline constexpr int kMaxInterpolatedAxes = 4;

// One pixel's share along one axis. The position is in range if the tap is present.
struct Tap {
  Term position, weight;
  Term present = always();
};
using Taps = std::vector<Tap>;

// Keys's cubic convolution kernel.
Term cubic_weight(Term distance, double a);

// The taps about a float coordinate. Their positions may lie outside [0, extent), and far outside it they are only on
// the right side.
Taps nearest_tap(Term coordinate, Dim extent);
Taps linear_taps(Term coordinate, Dim extent);
Taps cubic_taps(Term coordinate, Dim extent);
Taps zero_outside(Taps taps, Dim extent);
Taps clamp_to_edge(Taps taps, Dim extent);

// The weighted sum of image[prefix..., position...] over a tap of each axis, in the weights' dtype.
Term interpolate(const Value* image, const Terms& prefix, std::span<const Taps> axes);

}  // namespace heddle::builtin
