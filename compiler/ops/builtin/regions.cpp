// Ops that cut regions out of an image, and pool each into a fixed grid of bins.
#include <algorithm>
#include <array>
#include <cmath>

#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/interpolation.h"
#include "compiler/ops/builtin/statements.h"
#include "compiler/ops/builtin/upgrade.h"

namespace heddle::builtin {
namespace {

using enum ScalarOp;

const Value* image_of(Expansion& e) {
  const Value* x = of_rank(e, 0, 4);
  for (const Dim dim : from(x->shape(), 2)) in_range(e, "the image's size", dim, 1);
  return x;
}

// Regions are pooled with the channels last, since all channels read the same places and can then go as one vector.
Value* channels_last(Builder& b, const Value* x) {
  const Dims& in = x->shape();
  return stored(b, {x->dtype(), {in[0], in[2], in[3], in[1]}},
                [&](const Terms& i) { return read(x, {i[0], i[3], i[1], i[2]}); });
}

// One axis of a region's bins, each of which is sampled at evenly spaced points.
struct Bins {
  Term start, size, samples;

  Bins(const Expansion& e, Term region, int axis, int64_t bins, Dim most_samples) {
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

  Taps taps(Term bin, Term sample, Dim extent) const {
    const auto as_real = [&](Term whole) { return cast(whole, size.dtype()); };
    const Term at =
        start + as_real(bin) * size + (as_real(sample) + constant_like(size, 0.5)) * size / as_real(samples);
    Taps result = clamp_to_edge(linear_taps(clamp(at, 0, as_real(extent - 1)), extent), extent);
    for (Tap& tap : result) tap.present = ge(at, -1) & le(at, as_real(extent));
    return result;
  }
};

// What each bin reads along one axis, as [regions, bins, taps]. A position of -1 stands for no pixel.
struct BinTaps {
  const Value *positions, *weights;
};

// Two taps for each sample. A bin with fewer samples than the most repeats its last for a maximum, and else has no
// more.
BinTaps sample_taps(Expansion& e, int axis, int64_t bins, Dim most_samples, ReduceOp op) {
  const Dims shape = {e.input(1)->shape()[0], bins, multiply(most_samples, 2)};
  const auto table = [&](DType dtype, Term (*field)(const Tap&)) {
    return stored(e, {dtype, shape}, [&](const Terms& i) {
      const Bins region(e, i[0], axis, bins, most_samples);
      const Term sample = floor_div(i[2], 2);
      Taps pair = region.taps(i[1], minimum(sample, region.samples - 1), e.input(0)->shape()[axis + 2]);
      for (Tap& tap : pair) tap.present = op == ReduceOp::Max ? tap.present : tap.present & lt(sample, region.samples);
      return select(eq(floor_mod(i[2], 2), 0), field(pair[0]), field(pair[1]));
    });
  };
  return {table(DType::I64, [](const Tap& tap) { return select(tap.present, tap.position, -1); }),
          table(widened(e.input(0)->dtype()), [](const Tap& tap) { return tap.weight; })};
}

// One tap for each pixel, with the sum of its weights. The samples must be at most a pixel apart.
BinTaps merged(Builder& b, const BinTaps& taps, Dim extent) {
  const Dims& given = taps.positions->shape();
  const Dims shape = with(given, 2, minimum(floor_div(given[2], 2) + 2, extent));
  const Value* first = reduce_axes(b, ReduceOp::Min, taps.positions->type, {2}, [&](const Terms& i) {
    return select(lt(read(taps.positions, i), 0), extent, read(taps.positions, i));
  });
  const Value* last = reduce_axes(b, ReduceOp::Max, taps.positions->type, {2}, elements_of(taps.positions));
  const auto pixel = [&](const Terms& i) { return read_broadcast(first, i) + i[2]; };
  const auto share = [&](const Terms& i, const Terms& k) {
    return zero_unless(eq(read(taps.positions, with(i, 2, k[0])), pixel(i)), read(taps.weights, with(i, 2, k[0])));
  };
  return {stored(b, {DType::I64, shape},
                 [&](const Terms& i) { return select(le(pixel(i), read_broadcast(last, i)), pixel(i), -1); }),
          b.reduce({taps.weights->dtype(), shape}, ReduceOp::Sum, {given[2]}, share)};
}

// ONNX's `max` mode takes the largest of a sample's four weighted corners, not their sum.
void roi_align(Expansion& e) {
  const Value* x = image_of(e);
  const Dim regions = of_rank(e, 2, 1)->shape()[0];
  const int64_t ratio = count(e, "sampling_ratio", 0);
  of_shape(e, 1, {regions, 4});
  const Dims shape = {regions, x->shape()[1], count(e, "output_height"), count(e, "output_width")};
  check_indexable(e, x->shape()[0], shape);
  const bool averages = option(e, "mode", {"avg", "max"}) == 0;
  // Without a ratio the number of samples follows the region's size, so the loop needs a bound.
  const auto most = [&](int axis) { return ratio > 0 ? Dim(ratio) : ceil_div(2 * x->shape()[axis], shape[axis]); };
  const auto bins = [&](Term region, int axis) {
    return Bins(e, region, axis, shape[axis + 2].fixed(), most(axis + 2));
  };
  const ReduceOp op = averages ? ReduceOp::Sum : ReduceOp::Max;
  const auto taps_along = [&](int axis) {
    const BinTaps taps = sample_taps(e, axis, shape[axis + 2].fixed(), most(axis + 2), op);
    return averages && ratio == 0 ? merged(e, taps, x->shape()[axis + 2]) : taps;
  };
  const BinTaps rows = taps_along(0), columns = taps_along(1);
  const Value* pixels = channels_last(e, x);
  const auto share = [&](const Terms& i, const Terms& k) {
    const Terms down = {i[0], i[1], k[0]}, across = {i[0], i[2], k[1]};
    const Term row = read(rows.positions, down), column = read(columns.positions, across);
    const Term pixel = read(pixels, {checked(read(e.input(2), {i[0]}), x->shape()[0]), clamp(row, 0, x->shape()[2] - 1),
                                     clamp(column, 0, x->shape()[3] - 1), i[3]});
    return zero_unless(ge(row, 0) & ge(column, 0), read(rows.weights, down) * read(columns.weights, across) * pixel);
  };
  const Value* total = e.reduce({widened(x->dtype()), {regions, shape[2], shape[3], shape[1]}}, op,
                                {rows.positions->shape()[2], columns.positions->shape()[2]}, share);
  e.set_output(0, e.map({x->dtype(), shape}, [&](const Terms& i) {
    const Term samples = bins(i[0], 0).samples * bins(i[0], 1).samples, pooled = read(total, {i[0], i[2], i[3], i[1]});
    return zero_unless(gt(samples, 0), averages ? pooled / cast(samples, pooled.dtype()) : pooled);
  }));
}

void upgrade_roi_align(Request& request) {
  if (request.opset >= 16 || has_attribute(request, "coordinate_transformation_mode")) return;
  add_attribute(request, "coordinate_transformation_mode", std::string("output_half_pixel"));
}

// The bins' bounds along one axis, as [regions, bins, 2]: the first pixel, and the one past the last.
Value* bin_bounds(Expansion& e, int axis, int64_t bins) {
  const Value* regions = e.input(1);
  return stored(e, {DType::I64, {regions->shape()[0], bins, 2}}, [&](const Terms& i) {
    const auto corner = [&](int column) {
      const Term given = read(regions, {i[0], column}), at = given * number(e, "spatial_scale", given);
      const Term nearest = apply(Floor, apply(Abs, at) + constant_like(at, 0.5));
      return select(lt(at, 0), -nearest, nearest);
    };
    const Term start = corner(4 - axis), size = maximum(corner(6 - axis) - start + 1, 1) / bins;
    const Term edge = cast(i[1] + i[2], size.dtype()) * size;
    const Term offset = select(eq(i[2], 0), apply(Floor, edge), apply(Ceil, edge));
    return clamp(cast(start + offset, DType::I64), 0, e.input(0)->shape()[axis]);
  });
}

// A bin may be as long as the image, and a loop must be as long as its longest case. So the maxima of runs of pixels
// are found first. With runs of the root of the image's length, that many pixels or that many runs cover any bin.
struct Runs {
  Dim extent;
  int64_t length;
  const Value* bounds;

  Runs(Expansion& e, int axis, int64_t bins)
      : extent(e.input(0)->shape()[axis]),
        length(static_cast<int64_t>(std::ceil(std::sqrt(static_cast<double>(extent.high()))))),
        bounds(bin_bounds(e, axis, bins)) {}

  // Adds a first axis, which chooses between the elements themselves and the maxima of the runs that start at them.
  Value* maxima(Builder& b, const Value* x, int axis) const {
    return b.reduce(
        {x->dtype(), joined({2}, x->shape())}, ReduceOp::Max, {length}, [&](const Terms& i, const Terms& k) {
          return read(x, with(from(i, 1), axis, minimum(i[axis + 1] + select(eq(i[0], 0), 0, k[0]), extent - 1)));
        });
  }

  Term size(Term region, Term bin) const { return read(bounds, {region, bin, 1}) - read(bounds, {region, bin, 0}); }

  // Which kind of maximum a step reads, and where. The steps past the bin's end repeat its last.
  std::array<Term, 2> step(Term region, Term bin, Term k) const {
    const Term is_long = ge(size(region, bin), length), width = select(is_long, length, 1);
    const Term at = read(bounds, {region, bin, 0}) + minimum(k * width, size(region, bin) - width);
    return {select(is_long, 1, 0), clamp(at, 0, extent - 1)};
  }
};

void max_roi_pool(Expansion& e) {
  const Value* x = image_of(e);
  const Value* regions = of_shape(e, 1, {of_rank(e, 1, 2)->shape()[0], 5});
  const Dims shape = joined({regions->shape()[0], x->shape()[1]}, dims_of(counts(e, "pooled_shape", 2, 1, 1)));
  check_indexable(e, x->shape()[0], shape);
  const Runs rows(e, 2, shape[2].fixed()), columns(e, 3, shape[3].fixed());
  const Value* maxima = rows.maxima(e, columns.maxima(e, channels_last(e, x), 2), 2);
  const Value* max = e.reduce(
      {x->dtype(), {shape[0], shape[2], shape[3], shape[1]}}, ReduceOp::Max, {rows.length, columns.length},
      [&](const Terms& i, const Terms& k) {
        const auto [is_tall, row] = rows.step(i[0], i[1], k[0]);
        const auto [is_wide, column] = columns.step(i[0], i[2], k[1]);
        return read(maxima, {is_tall, is_wide, checked(read(regions, {i[0], 0}), x->shape()[0]), row, column, i[3]});
      });
  e.set_output(0, e.map({x->dtype(), shape}, [&](const Terms& i) {
    const Term has_pixels = gt(rows.size(i[0], i[2]), 0) & gt(columns.size(i[0], i[3]), 0);
    return zero_unless(has_pixels, read(max, {i[0], i[2], i[3], i[1]}));
  }));
}

constexpr Definition kRegionOps[] = {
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

void add_regions(Registry& registry) { add_all(registry, kRegionOps); }

}  // namespace heddle::builtin
