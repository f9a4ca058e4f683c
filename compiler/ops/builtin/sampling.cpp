// Ops that read an image at coordinates which other tensors hold.

#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/interpolation.h"
#include "compiler/ops/builtin/statements.h"
#include "compiler/ops/builtin/upgrade.h"
#include "runtime/support/arithmetic.h"

namespace heddle::builtin {
namespace {

using enum ScalarOp;

enum class Border : uint8_t { Zeros, Edge, Reflection };

// Mirrors at the outer pixels' centres if the corners are aligned, else at their outer edges.
Taps reflected(Taps taps, int64_t extent, bool aligned) {
  const int64_t period = 2 * (aligned ? extent - 1 : extent);
  for (Tap& tap : taps) {
    const Term phase = period == 0 ? Term(0) : floor_mod(tap.position, period);
    tap.position = minimum(phase, (aligned ? period : period - 1) - phase);
  }
  return taps;
}

Taps grid_taps(const Expansion& e, Term normalised, int64_t extent) {
  const bool aligned = flag(e, "align_corners");
  const auto border = option<Border>(e, "padding_mode", {"zeros", "border", "reflection"});
  const int mode = option(e, "mode", {"nearest", "linear", "cubic"});
  const Term at = aligned ? (normalised + 1) / 2 * (extent - 1) : ((normalised + 1) * extent - 1) / 2;
  const Taps taps = mode == 0   ? Taps{{cast(apply(Round, at), DType::I64), constant_like(at, 1)}}
                    : mode == 1 ? linear_taps(at)
                                : cubic_taps(at);
  switch (border) {
    case Border::Zeros: return zero_outside(taps, extent);
    case Border::Edge: return clamp_to_edge(taps, extent);
    case Border::Reflection: return reflected(taps, extent, aligned);
  }
  HEDDLE_UNREACHABLE();
}

const Value* image_of(const Expansion& e) {
  const Value* x = of_rank_at_least(e, 0, 3);
  for (const int64_t dim : from(x->shape(), 2)) in_range("the image's size", dim, 1);
  return x;
}

void grid_sample(Expansion& e) {
  const Value* x = image_of(e);
  const int rank = in_range("the number of spatial axes", x->rank() - 2, 1, kMaxInterpolatedAxes);
  const Shape places = part(of_rank(e, 1, x->rank())->shape(), 1, rank + 1);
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
  const Shape size = known_integers(e, 1);
  const int rank = in_range("the length of 'size'", std::ssize(size), 4, 5) - 2;
  const Value* theta = of_shape(e, 0, {size[0], rank, rank + 1});
  e.set_output(0, e.map({theta->dtype(), joined(joined({size[0]}, from(size, 2)), {rank})}, [&](const Terms& i) {
    Term sum = read(theta, {i[0], i.back(), rank});
    for (int n = 0; n < rank; ++n) {
      const int64_t extent = size[rank + 1 - n], span = flag(e, "align_corners") ? extent - 1 : extent;
      const Term base = span == 0 ? constant_like(sum, -1) : cast(2 * i[rank - n] - (extent - 1), sum.dtype()) / span;
      sum = sum + read(theta, {i[0], i.back(), n}) * base;
    }
    return sum;
  }));
}

// One axis of a region's bins, each of which is sampled at evenly spaced points.
struct Bins {
  Term start, size, samples;

  Bins(const Expansion& e, Term region, int axis, int64_t bins, int64_t most_samples) {
    const bool shifted = option(e, "coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0;
    const auto edge = [&](int column) {
      const Term given = read(e.input(1), {region, column});
      return given * number(e, "spatial_scale", given) - constant_like(given, shifted ? 0.5 : 0);
    };
    start = edge(1 - axis);
    size = (shifted ? edge(3 - axis) - start : maximum(edge(3 - axis) - start, 1)) / bins;
    samples = integer(e, "sampling_ratio") > 0
                  ? Term(most_samples)
                  : checked(maximum(cast(apply(Ceil, size), DType::I64), 0), most_samples + 1);
  }

  Taps taps(Term bin, Term sample, int64_t extent) const {
    const auto as_real = [&](Term whole) { return cast(whole, size.dtype()); };
    const Term at =
        start + as_real(bin) * size + (as_real(sample) + constant_like(size, 0.5)) * size / as_real(samples);
    Taps result = clamp_to_edge(linear_taps(clamp(at, 0, extent - 1)), extent);
    for (Tap& tap : result) tap.present = ge(at, -1) & le(at, extent);
    return result;
  }
};

// ONNX's `max` mode takes the largest of the four weighted corners, not their sum.
Term largest_corner(const Value* x, const Terms& prefix, const std::vector<Taps>& axes) {
  Term largest;
  for (const Tap& row : axes[0]) {
    for (const Tap& column : axes[1]) {
      const Term corner = interpolate(x, prefix, std::vector<Taps>{{row}, {column}});
      largest = largest ? maximum(largest, corner) : corner;
    }
  }
  return largest;
}

void roi_align(Expansion& e) {
  of_rank(e, 0, 4);
  const Value* x = image_of(e);
  const int64_t regions = of_rank(e, 2, 1)->shape()[0], ratio = count(e, "sampling_ratio", 0);
  of_shape(e, 1, {regions, 4});
  const Shape shape = {regions, x->shape()[1], count(e, "output_height"), count(e, "output_width")};
  const bool averages = option(e, "mode", {"avg", "max"}) == 0;
  // Without a ratio the number of samples follows the region's size, so the loop needs a bound.
  const auto most = [&](int axis) { return ratio > 0 ? ratio : ceil_div(2 * x->shape()[axis], shape[axis]); };
  const auto bins = [&](Term region, int axis) { return Bins(e, region, axis, shape[axis + 2], most(axis + 2)); };
  const ReduceOp op = averages ? ReduceOp::Sum : ReduceOp::Max;
  const Value* total =
      e.reduce({widened(x->dtype()), shape}, op, {most(2), most(3)}, [&](const Terms& i, const Terms& k) {
        const Bins rows = bins(i[0], 0), columns = bins(i[0], 1);
        const Terms prefix = {checked(read(e.input(2), {i[0]}), x->shape()[0]), i[1]};
        const std::vector<Taps> axes = {rows.taps(i[2], k[0], x->shape()[2]), columns.taps(i[3], k[1], x->shape()[3])};
        const Term sample = averages ? interpolate(x, prefix, axes) : largest_corner(x, prefix, axes);
        return select(lt(k[0], rows.samples) & lt(k[1], columns.samples), sample, identity(op, sample.dtype()));
      });
  e.set_output(0, e.map({x->dtype(), shape}, [&](const Terms& i) {
    const Term samples = bins(i[0], 0).samples * bins(i[0], 1).samples;
    return zero_unless(gt(samples, 0), averages ? read(total, i) / cast(samples, total->dtype()) : read(total, i));
  }));
}

void upgrade_roi_align(Request& request) {
  if (request.opset >= 16 || has_attribute(request, "coordinate_transformation_mode")) return;
  add_attribute(request, "coordinate_transformation_mode", std::string("output_half_pixel"));
}

void max_roi_pool(Expansion& e) {
  const Value* x = of_rank(e, 0, 4);
  const Value* regions = of_shape(e, 1, {of_rank(e, 1, 2)->shape()[0], 5});
  const Shape shape = joined({regions->shape()[0], x->shape()[1]}, counts(e, "pooled_shape", 2, 1, 1));
  // The first pixel of a bin along an axis, or with `end` the one past its last.
  const auto bound = [&](const Terms& i, int axis, bool end) {
    const auto corner = [&](int column) {
      const Term given = read(regions, {i[0], column}), at = given * number(e, "spatial_scale", given);
      const Term nearest = apply(Floor, apply(Abs, at) + constant_like(at, 0.5));
      return select(lt(at, 0), -nearest, nearest);
    };
    const Term start = corner(4 - axis), size = maximum(corner(6 - axis) - start + 1, 1) / shape[axis];
    const Term offset = apply(end ? Ceil : Floor, cast(i[axis] + (end ? 1 : 0), size.dtype()) * size);
    return clamp(cast(start + offset, DType::I64), 0, x->shape()[axis]);
  };
  const auto in_bin = [&](const Terms& i, int axis, Term at) {
    return ge(at, bound(i, axis, false)) & lt(at, bound(i, axis, true));
  };
  const Value* max =
      e.reduce({x->dtype(), shape}, ReduceOp::Max, from(x->shape(), 2), [&](const Terms& i, const Terms& k) {
        const Term pixel = read(x, {checked(read(regions, {i[0], 0}), x->shape()[0]), i[1], k[0], k[1]});
        return select(in_bin(i, 2, k[0]) & in_bin(i, 3, k[1]), pixel, Scalar::lowest(x->dtype()));
      });
  e.set_output(0, e.map(max->type, [&](const Terms& i) {
    return zero_unless(in_bin(i, 2, bound(i, 2, false)) & in_bin(i, 3, bound(i, 3, false)), read(max, i));
  }));
}

constexpr Definition kOps[] = {
    {"GridSample", "X grid:float -> Y; align_corners=0 mode=linear padding_mode=zeros",
     "Samples at a grid of coordinates in [-1, 1], in up to 4 dims.", grid_sample, upgrade_grid_sample},
    {"AffineGrid", "theta:float size:i64 -> grid; align_corners=0", "The grid of an affine map, for GridSample.",
     affine_grid},
    {"RoiAlign",
     "X:float rois:=X batch_indices:index -> Y; coordinate_transformation_mode=half_pixel mode=avg output_height=1 "
     "output_width=1 sampling_ratio=0 spatial_scale=1.0",
     "Pools interpolated samples of regions. With no sampling ratio, a region over twice the image's size fails the "
     "run.",
     roi_align, upgrade_roi_align},
    {"MaxRoiPool", "X:float rois:=X -> Y; pooled_shape!:i64[] spatial_scale=1.0", "The maximum of each bin of regions.",
     max_roi_pool},
};

}  // namespace

void add_sampling(Registry& registry) { add_all(registry, kOps); }

}  // namespace heddle::builtin
