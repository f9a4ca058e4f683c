// Resizing, one axis at a time. Positions and weights are small tables, worked out in f64.
#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/interpolation.h"
#include "compiler/ops/builtin/scaled_length.h"
#include "compiler/ops/builtin/shape_operands.h"
#include "compiler/ops/builtin/statements.h"
#include "compiler/ops/builtin/upgrade.h"

namespace heddle::builtin {
namespace {

using enum ScalarOp;

enum class Mode : uint8_t { Nearest, Linear, Cubic };
enum class Rounding : uint8_t { HalfDown, HalfUp, Down, Up, Simple };
enum class Mapping : uint8_t { HalfPixel, Symmetric, PyTorch, AlignCorners, Asymmetric, Crop, PixelCentre };

Term exact(double value) { return real(value, DType::F64); }
Term exact(Term value) { return cast(value, DType::F64); }

// The scale is a ratio of f64s, so that a coordinate which is whole comes out whole.
struct Stretch {
  int axis;
  Dim from, to;
  Term numerator = exact(1.0), denominator = exact(1.0);
  Term crop_start = exact(0.0), crop_end = exact(1.0);
  Term divides_in_f32 = ~always();

  Term scale() const { return numerator / denominator; }
  Term exact_length() const { return exact(from) * numerator / denominator; }
  std::optional<double> constant_scale() const {
    return scale().kind() == TermKind::Constant ? std::optional(scale().value().as_float()) : std::nullopt;
  }

  // A table of fixed lengths folds to a constant. Any other is stored, or each pixel would compute its entry again.
  Value* table(Builder& b, const ValueType& type, const Element& element) const {
    return from.is_fixed() && to.is_fixed() ? b.map(type, element) : stored(b, type, element);
  }
};

Mapping mapping_of(const Expansion& e) {
  return option<Mapping>(e, "coordinate_transformation_mode",
                         {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                          "tf_crop_and_resize", "tf_half_pixel_for_nn"});
}

// Where in the input an output element lies.
Term source(const Stretch& s, Mapping mapping, Term position) {
  const Term x = cast(position, DType::F64), last = exact(s.from - 1), span = exact(s.to - 1);
  const auto unscaled = [&](Term at) {
    const Term quotient = at * s.denominator / s.numerator;
    return select(s.divides_in_f32, exact(cast(quotient, DType::F32)), quotient);
  };
  const Term centre = unscaled(x + exact(0.5));
  const Term is_single = eq(s.to, 1);
  switch (mapping) {
    case Mapping::HalfPixel: return centre - exact(0.5);
    case Mapping::Symmetric: return exact(s.from) / 2 * (1 - exact(s.to) / s.exact_length()) + centre - exact(0.5);
    case Mapping::PyTorch: return select(is_single, 0, centre - exact(0.5));
    case Mapping::AlignCorners: return select(is_single, 0, x * last / span);
    case Mapping::Asymmetric: return unscaled(x);
    case Mapping::PixelCentre: return centre;
    case Mapping::Crop:
      return select(is_single, (s.crop_start + s.crop_end) * last / 2,
                    x * (s.crop_end - s.crop_start) * last / span + s.crop_start * last);
  }
  HEDDLE_UNREACHABLE();
}

Term rounded(Term x, Rounding rounding, Term scale) {
  switch (rounding) {
    case Rounding::HalfDown: return apply(Ceil, x - exact(0.5));
    case Rounding::HalfUp: return apply(Floor, x + exact(0.5));
    case Rounding::Down: return apply(Floor, x);
    case Rounding::Up: return apply(Ceil, x);
    case Rounding::Simple: return select(lt(scale, 1), apply(Ceil, x), apply(Floor, x));
  }
  HEDDLE_UNREACHABLE();
}

// The usual upsampling repeats each element, and needs no table. This gives how often, or else 0.
int64_t repeats_of(const Stretch& s, Mapping mapping, Rounding rounding) {
  const double scale = s.constant_scale().value_or(0);
  if (scale < 1 || scale != std::floor(scale) || scale * s.from.high() > kMaxElements) return 0;
  const bool rounds_down = rounding == Rounding::Down || rounding == Rounding::Simple;
  const bool repeats =
      rounds_down ? mapping == Mapping::Asymmetric : rounding != Rounding::Up && mapping <= Mapping::PyTorch;
  return repeats && same(s.to, s.from * static_cast<int64_t>(scale)) ? static_cast<int64_t>(scale) : 0;
}

Value* nearest(Expansion& e, const Value* x, const Stretch& s) {
  const Mapping mapping = mapping_of(e);
  const auto rounding =
      option<Rounding>(e, "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "simple"});
  // 1 over the f32 nearest a third is 3 in f32, and would be rounded down to 2 in f64.
  Stretch narrow = s;
  if (is_given(e.input(2))) narrow.divides_in_f32 = lt(s.from, 1 << 22);
  const Value* table = s.table(e, {DType::I64, {s.to}}, [&](const Terms& i) {
    if (mapping != Mapping::Symmetric) return rounded(source(narrow, mapping, i[0]), rounding, s.scale());
    // The symmetric mapping's offset centres a length that was rounded down. A whole length needs none. The offset
    // cancels the scale's error only if neither is rounded.
    const Term is_whole = eq(cast(s.exact_length(), DType::F32), cast(s.to, DType::F32));
    return rounded(select(is_whole, source(narrow, Mapping::HalfPixel, i[0]), source(s, mapping, i[0])), rounding,
                   s.scale());
  });
  const int64_t repeats = repeats_of(s, mapping, rounding);
  return e.map({x->dtype(), with(x->shape(), s.axis, s.to)}, [&](const Terms& i) {
    const Term at = repeats > 0 ? floor_div(i[s.axis], repeats) : clamp(read(table, {i[s.axis]}), 0, s.from - 1);
    return read(x, with(i, s.axis, at));
  });
}

// How many pixels a filter takes on each side. Antialiasing widens it by 1 / shrink.
Dim radius_of(Builder& b, const Stretch& s, Mode mode, Term shrink) {
  const int64_t plain = mode == Mode::Cubic ? 2 : 1;
  const Term radius = as_integer(apply(Ceil, plain / shrink));
  if (const std::optional<int64_t> number = radius.as_int()) return *number;
  // The length is at most half a pixel over `from` times the scale, which therefore has a lower limit.
  const Dim most = maximum(ceil_div(2 * plain * s.from, maximum(2 * s.to - 1, 1)), plain);
  return to_length(b, "the filter's radius", clamp(radius, plain, most), most);
}

Value* filtered(Expansion& e, const Value* x, const Stretch& s, Mode mode) {
  const Mapping mapping = mapping_of(e);
  const DType dtype = real_dtype(x->dtype());
  const Term shrink = flag(e, "antialias") ? minimum(s.scale(), 1) : exact(1.0);
  const Dim radius = radius_of(e, s, mode, shrink), taps = 2 * radius;
  const Value* floors =
      s.table(e, {DType::I64, {s.to}}, [&](const Terms& i) { return apply(Floor, source(s, mapping, i[0])); });
  const auto position = [&](Term at, Term tap) {
    return clamp(read(floors, {at}), -taps, s.from + taps) + tap - (radius - 1);
  };
  const Value* raw = e.map({DType::F64, {s.to, taps}}, [&](const Terms& i) {
    const Term at = source(s, mapping, i[0]);
    const Term distance = (exact(i[1] - (radius - 1)) - (at - apply(Floor, at))) * shrink;
    const Term weight = mode == Mode::Cubic ? cubic_weight(distance, e.get<double>("cubic_coeff_a"))
                                            : maximum(1 - apply(Abs, distance), 0);
    return flag(e, "exclude_outside") ? zero_unless(inside(position(i[0], i[1]), s.from), weight) : weight;
  });
  const Value* total = reduce_axes(e, ReduceOp::Sum, raw->type, {1}, elements_of(raw));
  const Value* weights =
      s.table(e, {dtype, raw->shape()}, [&](const Terms& i) { return read(raw, i) / read_broadcast(total, i); });
  const auto share = [&](const Terms& i, const Terms& tap) {
    const Term pixel = read(x, with(i, s.axis, clamp(position(i[s.axis], tap[0]), 0, s.from - 1)));
    return cast(pixel, dtype) * read(weights, {i[s.axis], tap[0]});
  };
  const ValueType type{dtype, with(x->shape(), s.axis, s.to)};
  if (!taps.is_fixed() || taps.fixed() > 4) return e.reduce(type, ReduceOp::Sum, {taps}, share);
  return e.map(type, [&](const Terms& i) {
    Term sum = share(i, {0});
    for (int tap = 1; tap < taps.fixed(); ++tap) sum = sum + share(i, {tap});
    return sum;
  });
}

// An axis whose scale is 1 is left alone, also where that is so only in some steps.
Value* resized_axis(Expansion& e, Value* x, const Stretch& s, Mode mode) {
  const Mapping mapping = mapping_of(e);
  const Term is_idle = mapping == Mapping::Crop ? ~always() : eq(s.scale(), 1);
  if (is_certain(is_idle)) return respelled(e, x, with(x->shape(), s.axis, s.to));
  Value* y = mode == Mode::Nearest ? nearest(e, x, s) : filtered(e, x, s, mode);
  if (is_certain(~is_idle) || (mode == Mode::Nearest && mapping != Mapping::PixelCentre)) return y;
  return e.map(y->type,
               [&](const Terms& i) { return select(is_idle, cast(read(x, i), widened(y->dtype())), read(y, i)); });
}

void stretch_by_scales(Expansion& e, std::vector<Stretch>& stretches) {
  of_shape(e, 2, {stretches.size()});
  const Terms scales = list_elements(e, 2);
  for (size_t n = 0; Stretch& s : stretches) {
    s.numerator = exact(scales[n++]);
    const std::optional<double> scale = s.constant_scale();
    if (scale && !(*scale > 0)) fail_input("expected 'scales' to be positive, found {}", *scale);
    s.to = scale == 1 ? s.from : scaled_length(e, s.from, s.numerator);
  }
}

// The ratio of ranged lengths is cancelled if it can be, which changes no coordinate.
void set_ratio(Stretch& s, bool cancels) {
  const auto quotient = [](Dim a, Dim b) {
    const int64_t times = floor_div(a, b).as_int().value_or(0);
    return same(a, b * times) ? times : 0;
  };
  if (s.from == 0) return;
  if (cancels && !s.from.is_fixed()) {
    const int64_t up = quotient(s.to, s.from), down = s.to == 0 ? 0 : quotient(s.from, s.to);
    if (up > 0 || down > 0) {
      s.numerator = exact(Term(std::max<int64_t>(up, 1)));
      s.denominator = exact(Term(std::max<int64_t>(down, 1)));
      return;
    }
  }
  s.numerator = exact(select(eq(s.from, 0), 1, s.to));
  s.denominator = exact(maximum(s.from, 1));
}

// Gives every axis the smallest of their scales, or the largest.
void keep_aspect_ratio(Builder& b, std::vector<Stretch>& stretches, bool takes_smallest) {
  Stretch best = stretches[0];
  for (const Stretch& s : stretches) {
    const Term is_better = takes_smallest ? lt(s.scale(), best.scale()) : ge(s.scale(), best.scale());
    best.numerator = select(is_better, s.numerator, best.numerator);
    best.denominator = select(is_better, s.denominator, best.denominator);
  }
  for (Stretch& s : stretches) {
    s.numerator = best.numerator;
    s.denominator = best.denominator;
    s.to = truncated_length(b, s.exact_length() + exact(0.5));
  }
}

void stretch_to_sizes(Expansion& e, std::vector<Stretch>& stretches) {
  of_shape(e, 3, {stretches.size()});
  const Terms sizes = integer_list(e, 3);
  const int policy = option(e, "keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  for (size_t n = 0; Stretch& s : stretches) {
    s.to = length_in_range(e, "'sizes'", sizes[n++], 0);
    e.require(gt(s.from, 0) | eq(s.to, 0), [&] { return fmt::format("an empty axis can't be resized to {}", s.to); });
    if (s.from == 0) s.to = 0;
    set_ratio(s, policy == 0);
  }
  if (policy != 0) keep_aspect_ratio(e, stretches, policy == 1);
}

std::vector<Stretch> stretches_of(Expansion& e) {
  const Value* x = e.input(0);
  const Axes axes = e.has("axes") ? resolve_axes(e.get<Integers>("axes"), x->rank()) : axis_range(0, x->rank());
  const bool crops = mapping_of(e) == Mapping::Crop && is_given(e.input(1));
  const Value* roi = crops ? of_shape(e, 1, {2 * std::ssize(axes)}) : nullptr;
  std::vector<Stretch> stretches;
  for (int n = 0; n < std::ssize(axes); ++n) {
    Stretch& s = stretches.emplace_back(Stretch{.axis = axes[n], .from = x->shape()[axes[n]]});
    if (!crops) continue;
    s.crop_start = exact(read(roi, {n}));
    s.crop_end = exact(read(roi, {n + std::ssize(axes)}));
  }
  if (is_given(e.input(2)) == is_given(e.input(3))) fail_input("expected exactly one of 'scales' and 'sizes'");
  is_given(e.input(2)) ? stretch_by_scales(e, stretches) : stretch_to_sizes(e, stretches);
  return stretches;
}

void resize(Expansion& e) {
  Value* y = e.input(0);
  const DType dtype = y->dtype();
  const auto mode = option<Mode>(e, "mode", {"nearest", "linear", "cubic"});
  const Mapping mapping = mapping_of(e);
  const std::vector<Stretch> stretches = stretches_of(e);
  Dims shape = y->shape();
  for (const Stretch& s : stretches) shape[s.axis] = s.to;
  check_shape(shape);
  if (element_count(shape) == 0) return e.set_output(0, empty(e, {dtype, shape}));
  for (const Stretch& s : stretches) y = resized_axis(e, y, s, mode);
  if (y->dtype() == dtype && mapping != Mapping::Crop) return e.set_output(0, y);
  e.set_output(0, e.map({dtype, shape}, [&](const Terms& i) {
    const Term value = !is_float(dtype) && is_float(y->dtype()) ? apply(Round, read(y, i)) : read(y, i);
    if (mapping != Mapping::Crop) return value;
    Term is_outside = ~always();
    for (const Stretch& s : stretches) {
      const Term at = source(s, mapping, i[s.axis]);
      is_outside = is_outside | lt(at, 0) | gt(at, exact(s.from - 1));
    }
    return select(is_outside, number(e, "extrapolation_value", value), value);
  }));
}

// Upsample, and Resize before opset 11, took only scales, and counted from the first pixel's corner. ONNX
// Runtime's name for their rounding is "simple": down when enlarging, and up when shrinking.
void respell_as_resize(Request& request) {
  if (request.operands.size() == 2) request.operands.emplace(request.operands.begin() + 1);
  add_attribute(request, "coordinate_transformation_mode", std::string("asymmetric"));
  add_attribute(request, "nearest_mode", std::string("simple"));
  rename_option(request, "mode", "bilinear", "linear");
  respell_as(request, "Resize");
}

void upgrade_resize(Request& request) {
  if (request.opset < 11) respell_as_resize(request);
}

void upgrade_upsample(Request& request) {
  if (request.opset >= 10) return;
  if (request.opset < 7) {
    const auto scale = [&](std::string_view name) {
      const Attribute value = take_attribute(request, name, AttributeType::F32);
      return std::holds_alternative<double>(value) ? std::get<double>(value) : 1;
    };
    request.operands.emplace_back(Tensor::of_floats({1, 1, scale("height_scale"), scale("width_scale")}));
  }
  respell_as_resize(request);
}

constexpr Definition kResizeOps[] = {
    {"Resize",
     "X roi?:float scales?:f32 sizes?:i64 -> Y; antialias=0 axes:i64[] coordinate_transformation_mode=half_pixel "
     "cubic_coeff_a=-0.75 exclude_outside=0 extrapolation_value=0.0 keep_aspect_ratio_policy=stretch mode=nearest "
     "nearest_mode=round_prefer_floor",
     "Resamples by nearest, linear or cubic interpolation.", resize, upgrade_resize},
    {"Upsample", "X scales:f32 -> Y; mode=nearest", "The spelling of Resize before opset 10.",
     [](Expansion&) { fail_input("it ended with opset 9; use Resize"); }, upgrade_upsample},
};

}  // namespace

void add_resizes(Registry& registry) { add_all(registry, kResizeOps); }

}  // namespace heddle::builtin
