// Rewrites a CPU's channels-last f32 convolutions with three taps and unit stride, in one or two dims, to need fewer
// products (Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks"). The result is cut into tiles of 2 or
// 4 places a side, and each tile's window is taken as a polynomial, which is evaluated at 4 or 6 points a side.
//
//   before  %0: f32[1,512,256] = sum(i3 < 3, i4 < 256: %x[0, i4, i1 + i3] * %w[i2, i4, i3])
//   after   %0: f32[4,1,256,256] = staged select(i0 == 0, t0 - %x[0, i3, i2 * 2], ...)
//           %1: f32[4,256,256] = staged select(i0 == 0, %w[i2, i1, 0] * -1.0, ...)
//           %2: f32[4,1,256,256] = sum(i4 < 256: %0[i0, 0, i2, i4] * %1[i0, i4, i3])
//           %3: f32[1,512,256] = staged select(i1 % 2 == 0, %2[1, 0, i1 // 2, i2] + ...)
//
// These are the image at each point of each tile, the weight at each point, their products summed over the channels,
// and the result, which is interpolated from its tile's products.
//
// The batch and the places may be ranged, and the tiles are then counted in each step.
//
// A cost model chooses the tile, or leaves the convolution alone. With tiles of 2, a result that is not finite is
// computed again by the plain sum, as a fallback (compiler/ir/fallbacks.h). With tiles of 4, a pixel's rounding error
// or NaN also reaches results whose windows don't hold it, so those are used only where the precision is not f32.
// At f32, a convolution is also left alone unless its weights are constants, and no tap is zero for every filter and
// channel.
#pragma once

#include "compiler/ir/advice.h"
#include "compiler/ir/scopes.h"
#include "passes/common/callbacks.h"

namespace heddle {

void apply_winograd(Graph& graph, const Advice& advice, const PrecisionOf& precision_of, const Scopes& scopes);

}  // namespace heddle
