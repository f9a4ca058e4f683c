// Ops that read an image at coordinates which other tensors hold.

#include <array>

#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/interpolation.h"
#include "compiler/ops/builtin/shape_operands.h"
#include "compiler/ops/builtin/statements.h"
#include "compiler/ops/builtin/upgrade.h"

namespace heddle::builtin {
namespace {

enum class GridBorder : uint8_t { Zeros, Edge, Reflection };

// Mirrors at the outer pixels' centres if the corners are aligned, else at their outer edges.
Taps reflected(Taps taps, Dim extent, bool aligned) {
  const Dim period = maximum(2 * (aligned ? extent - 1 : extent), 1);
  for (Tap& tap : taps) {
    const Term phase = floor_mod(tap.position, period);
    tap.position = minimum(phase, (aligned ? period : period - 1) - phase);
  }
  return taps;
}

Taps grid_taps(const Expansion& e, Term normalised, Dim extent) {
  const bool aligned = flag(e, "align_corners");
  const auto border = option<GridBorder>(e, "padding_mode", {"zeros", "border", "reflection"});
  const int mode = option(e, "mode", {"nearest", "linear", "cubic"});
  const Term at = aligned ? (normalised + 1) / 2 * dim_like(normalised, extent - 1)
                          : ((normalised + 1) * dim_like(normalised, extent) - 1) / 2;
  // Reflections go on without end, so they need the exact position however far out it is.
  const Dim reach = border == GridBorder::Reflection ? Dim(kMaxElements) : extent;
  const Taps taps = std::array{nearest_tap, linear_taps, cubic_taps}[mode](at, reach);
  switch (border) {
    case GridBorder::Zeros: return zero_outside(taps, extent);
    case GridBorder::Edge: return clamp_to_edge(taps, extent);
    case GridBorder::Reflection: return reflected(taps, extent, aligned);
  }
  HEDDLE_UNREACHABLE();
}

void grid_sample(Expansion& e) {
  const Value* x = of_rank_at_least(e, 0, 3);
  for (const Dim dim : from(x->shape(), 2)) in_range(e, "the image's size", dim, 1);
  const int rank = in_range("the number of spatial axes", x->rank() - 2, 1, kMaxInterpolatedAxes);
  const Dims places = part(of_rank(e, 1, x->rank())->shape(), 1, rank + 1);
  const Value* grid = of_shape(e, 1, joined(joined({x->shape()[0]}, places), {rank}));
  const DType dtype = grid->dtype() == DType::F64 ? DType::F64 : real_dtype(x->dtype());
  e.set_output(0, e.map({x->dtype(), joined(part(x->shape(), 0, 2), places)}, [&](const Terms& i) {
    std::vector<Taps> axes;
    for (int n = 0; n < rank; ++n) {
      const Term normalised = read(grid, joined(joined({i[0]}, from(i, 2)), {rank - 1 - n}));
      axes.push_back(grid_taps(e, cast(normalised, dtype), x->shape()[n + 2]));
    }
    return interpolate(x, part(i, 0, 2), axes);
  }));
}

void upgrade_grid_sample(Request& request) {
  rename_option(request, "mode", "bilinear", "linear");
  rename_option(request, "mode", "bicubic", "cubic");
}

void affine_grid(Expansion& e) {
  const Terms size = integer_list(e, 1);
  const int rank = in_range("the length of 'size'", std::ssize(size), 4, 5) - 2;
  const Value* theta = e.input(0);
  Dims shape = {to_length(e, "'size'", size[0], theta->rank() > 0 ? theta->shape()[0] : 0)};
  of_shape(e, 0, {shape[0], rank, rank + 1});
  for (const Term length : from(size, 2)) shape.push_back(to_length(e, "'size'", length));
  e.set_output(0, e.map({theta->dtype(), joined(shape, {rank})}, [&](const Terms& i) {
    Term sum = read(theta, {i[0], i.back(), rank});
    for (int n = 0; n < rank; ++n) {
      const Dim extent = shape[rank - n], span = flag(e, "align_corners") ? extent - 1 : extent;
      const Term base =
          select(eq(span, 0), -1, cast(2 * i[rank - n] - (extent - 1), sum.dtype()) / dim_like(sum, span));
      sum = sum + read(theta, {i[0], i.back(), n}) * base;
    }
    return sum;
  }));
}

constexpr Definition kSamplingOps[] = {
    {"GridSample", "X grid:float -> Y; align_corners=0 mode=linear padding_mode=zeros",
     "Samples at a grid of coordinates in [-1, 1], in up to 4 dims.", grid_sample, upgrade_grid_sample},
    {"AffineGrid", "theta:float size:i64 -> grid; align_corners=0", "The grid of an affine map, for GridSample.",
     affine_grid},
};

}  // namespace

void add_sampling(Registry& registry) { add_all(registry, kSamplingOps); }

}  // namespace heddle::builtin
