// Convolutions in any number of dims. Each is one sum of a product of two reads, with padding as a select.

#include "compiler/ops/builtin/convolutions.h"

#include <algorithm>

#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/interpolation.h"
#include "compiler/ops/builtin/shape_operands.h"
#include "compiler/ops/builtin/statements.h"
#include "compiler/ops/builtin/window.h"

namespace heddle::builtin {
namespace {

Window window_of(Expansion& e, const Value* x, const Value* weights) {
  in_range("the data's rank", x->rank(), 3);
  if (weights->rank() != x->rank()) fail_input("expected weights of rank {}, found {}", x->rank(), weights->rank());
  const Dims kernel = from(weights->shape(), 2);
  for (const Dim taps : kernel) require_fixed(taps, "the kernel's size");
  if (e.has("kernel_shape") && e.get<Integers>("kernel_shape") != fixed(kernel)) {
    fail_input("expected 'kernel_shape' to be the weights' {}, found {}", to_string(kernel),
               to_string(e.get<Integers>("kernel_shape")));
  }
  return {e, from(x->shape(), 2), kernel};
}

void check_channels(Builder& b, const Value* x, Dim expected) {
  b.agree(x->shape()[1], expected,
          [&] { return fmt::format("expected {} channels for these weights, found {}", expected, x->shape()[1]); });
}

// The subscripts of one product in a grouped convolution. The filter and the channel count within the group.
struct Step {
  Term batch, group, filter, channel;
  Terms place, tap;
};

struct Groups {
  int64_t count;
  Dim filters, channels;
};

// Sums to [batch, all filters, places...]. The groups get an axis of their own meanwhile, so that no subscript divides.
Value* grouped_sum(Builder& b, const ValueType& type, const Groups& groups, const Dims& taps,
                   const std::function<Term(const Step&)>& product) {
  const bool splits = groups.count > 1 && groups.filters.high() > 1;
  const Dims shape = splits ? joined({type.shape[0], groups.count, groups.filters}, from(type.shape, 2)) : type.shape;
  Value* sum = b.reduce(
      {type.dtype, shape}, ReduceOp::Sum, joined({groups.channels}, taps), [&](const Terms& i, const Terms& k) {
        const int last = splits ? 2 : 1;
        return product({i[0], groups.count > 1 ? i[1] : Term(0), groups.filters.high() > 1 ? i[last] : Term(0), k[0],
                        from(i, last + 1), from(k, 1)});
      });
  return reshaped(b, sum, type.shape);
}

// `pixel` gives the data for a step, whose channel counts from the first of all.
Value* correlate(Expansion& e, const Value* x, const Value* weights, const Window& window, DType dtype,
                 const std::function<Term(const Step&)>& pixel) {
  const int64_t group_count = count(e, "group");
  const Dim filters = weights->shape()[0];
  const Groups groups{group_count, divide_evenly(e, "the number of filters", filters, group_count),
                      weights->shape()[1]};
  check_channels(e, x, multiply(groups.count, groups.channels));
  const Dims shape = joined({x->shape()[0], filters}, window.each(&WindowAxis::places));
  return grouped_sum(e, {dtype, shape}, groups, window.each(&WindowAxis::kernel), [&](Step s) {
    const Term weight = read(weights, joined({s.group * groups.filters + s.filter, s.channel}, s.tap));
    s.channel = s.group * groups.channels + s.channel;
    return cast(pixel(s), widened(dtype)) * cast(weight, widened(dtype));
  });
}

// The sum stays wide until its bias is added.
DType sum_dtype(const Expansion& e, size_t bias) {
  return e.input(bias) != nullptr ? widened(e.input(0)->dtype()) : e.input(0)->dtype();
}

void finish_with_bias(Expansion& e, Value* sum, size_t bias_input) {
  const Value* bias = of_shape(e, bias_input, {sum->shape()[1]});
  if (bias == nullptr) return e.set_output(0, sum);
  e.set_output(0,
               e.map({bias->dtype(), sum->shape()}, [&](const Terms& i) { return read(sum, i) + read(bias, {i[1]}); }));
}

void conv(Expansion& e) { finish_with_bias(e, convolution(e, e.input(0), e.input(1), sum_dtype(e, 2)), 2); }

// Here the window slides over the output, and the data are its places.
Window transposed_window(Expansion& e, const Value* x, const Value* weights) {
  Window window = window_of(e, x, weights);
  const Integers extra = counts(e, "output_padding", window.axes.size(), 0, 0);
  Integers asked = e.has("output_shape") ? e.get<Integers>("output_shape") : Integers{};
  if (std::ssize(asked) == x->rank()) asked = from(asked, 2);
  if (!asked.empty()) check_length("'output_shape'", asked.size(), window.axes.size());
  for (size_t n = 0; WindowAxis& axis : window.axes) {
    axis.places = axis.image;
    const Dim whole = multiply(axis.places - 1, axis.stride) + axis.span() + extra[n];
    if (!asked.empty() || window.auto_pad >= AutoPad::SameUpper) {
      axis.image = asked.empty() ? multiply(axis.places, axis.stride) : Dim(in_range("'output_shape'", asked[n], 0));
      window.pad(axis, whole - axis.image);
    } else {
      axis.image = in_range(e, "the output's size", whole - axis.before - axis.after, 0);
    }
    ++n;
  }
  return window;
}

// Only every stride-th tap reaches a given output. Where the stride divides the kernel, the outputs are sorted into
// that many phases, each an ordinary convolution with its own taps; else the other taps multiply zeros.
int64_t phases_of(const WindowAxis& axis) {
  return axis.dilation == 1 && is_multiple(axis.kernel, axis.stride) ? axis.stride : 1;
}

void conv_transpose(Expansion& e) {
  const Value *x = e.input(0), *weights = e.input(1);
  const Window window = transposed_window(e, x, weights);
  const int64_t group_count = count(e, "group");
  const Dim channels = weights->shape()[0];
  const Groups groups{group_count, weights->shape()[1],
                      divide_evenly(e, "the number of channels", channels, group_count)};
  check_channels(e, x, channels);
  const Dims leading = {x->shape()[0], multiply(groups.count, groups.filters)};
  Dims phased = leading, taps;
  for (const WindowAxis& axis : window.axes) {
    const int64_t phases = phases_of(axis);
    phased = joined(phased, {ceil_div(axis.image + floor_mod(axis.before, phases), phases), phases});
    taps.push_back(floor_div(axis.kernel, phases));
  }
  const Value* sum = grouped_sum(e, {sum_dtype(e, 2), phased}, groups, taps, [&](const Step& s) {
    const Term channel = s.group * groups.channels + s.channel;
    Terms pixel = {s.batch, channel}, weight = {channel, s.filter};
    Term reaches = always();
    for (size_t n = 0; const WindowAxis& axis : window.axes) {
      const int64_t phases = phases_of(axis), gap = axis.stride / phases;
      const Term start = s.place[2 * n] + floor_div(axis.before, phases) - s.tap[n] * axis.dilation;
      pixel.push_back(floor_div(start, gap));
      weight.push_back(s.tap[n] * phases + s.place[2 * n + 1]);
      reaches = reaches & eq(floor_mod(start, gap), 0) & inside(pixel.back(), axis.places);
      ++n;
    }
    return zero_unless(reaches, read(x, pixel)) * read(weights, weight);
  });
  Value* y = e.map({sum->dtype(), joined(leading, window.each(&WindowAxis::image))}, [&](const Terms& i) {
    Terms at = part(i, 0, 2);
    for (size_t n = 2; const WindowAxis& axis : window.axes) {
      const Term position = i[n++] + floor_mod(axis.before, phases_of(axis));
      at = joined(at, {floor_div(position, phases_of(axis)), floor_mod(position, phases_of(axis))});
    }
    return read(sum, at);
  });
  finish_with_bias(e, y, 2);
}

void deform_conv(Expansion& e) {
  const Value *x = e.input(0), *weights = e.input(1);
  const Window window = window_of(e, x, weights).slide(e);
  const Dims kernel = window.each(&WindowAxis::kernel), places = window.each(&WindowAxis::places);
  const int64_t rank = in_range("the number of spatial axes", std::ssize(kernel), 1, kMaxInterpolatedAxes);
  const Dim groups = count(e, "offset_group"), taps = element_count(kernel), batch = x->shape()[0];
  const Dim members = divide_evenly(e, "the number of channels", x->shape()[1], groups);
  const Value* offsets = of_shape(e, 2, joined({batch, multiply(groups, taps) * rank}, places));
  const Value* mask = of_shape(e, 4, joined({batch, groups * taps}, places));
  const Dims shape = joined(joined({batch, x->shape()[1]}, kernel), places);
  const Value* samples = e.map({x->dtype(), shape}, [&](const Terms& i) {
    const Terms tap = part(i, 2, 2 + rank), place = from(i, 2 + rank), positions = window.positions(place, tap);
    const Term entry = floor_div(i[1], members) * taps + flatten(tap, kernel);
    std::vector<Taps> axes;
    for (int n = 0; n < rank; ++n) {
      const Term offset = read(offsets, joined({i[0], entry * rank + n}, place));
      const Dim extent = window.axes[n].image;
      axes.push_back(zero_outside(linear_taps(cast(positions[n], offset.dtype()) + offset, extent), extent));
    }
    const Term sample = interpolate(x, part(i, 0, 2), axes);
    return mask != nullptr ? sample * read(mask, joined({i[0], entry}, place)) : sample;
  });
  const auto pixel = [&](const Step& s) { return read(samples, joined(joined({s.batch, s.channel}, s.tap), s.place)); };
  finish_with_bias(e, correlate(e, x, weights, window, sum_dtype(e, 3), pixel), 3);
}

void col2im(Expansion& e) {
  const Value* x = of_rank(e, 0, 3);
  const Dims image = shape_operand(e, 1), kernel = dims_of(known_integers(e, 2));
  const Window window = Window(e, image, kernel).slide(e);
  const Dims places = window.each(&WindowAxis::places);
  check_shape(kernel);
  check_shape(places);
  const Dim taps = element_count(kernel), channels = divide_evenly(e, "axis 1 of 'input'", x->shape()[1], taps);
  of_shape(e, 0, with(x->shape(), 2, element_count(places)));
  // Along each axis a pixel tries either every tap or every block that spans it, whichever are fewer.
  Dims tries;
  for (const WindowAxis& axis : window.axes) tries.push_back(minimum(axis.kernel, ceil_div(axis.span(), axis.stride)));
  const auto share = [&](const Terms& i, const Terms& k) {
    Terms place, tap;
    Term reaches = always();
    for (size_t n = 0; n < tries.size(); ++n) {
      const WindowAxis& axis = window.axes[n];
      const Term padded = i[n + 2] + axis.before;
      const Term offset =
          tries[n] == axis.kernel ? k[n] * axis.dilation : floor_mod(padded, axis.stride) + k[n] * axis.stride;
      place.push_back(floor_div(padded - offset, axis.stride));
      tap.push_back(floor_div(offset, axis.dilation));
      reaches = reaches & eq(floor_mod(padded - offset, axis.stride), 0) & eq(floor_mod(offset, axis.dilation), 0) &
                inside(place[n], axis.places) & lt(tap[n], axis.kernel);
    }
    return zero_unless(reaches, read(x, {i[0], i[1] * taps + flatten(tap, kernel), flatten(place, places)}));
  };
  e.set_output(0, e.reduce({x->dtype(), joined({x->shape()[0], channels}, image)}, ReduceOp::Sum, tries, share));
}

constexpr Definition kConvolutionOps[] = {
    {"Conv",
     "X:float W:=X B?:=X -> Y; auto_pad=NOTSET dilations:i64[] group=1 kernel_shape:i64[] pads:i64[] strides:i64[]",
     "Convolution, channels first.", conv},
    {"ConvTranspose",
     "X:float W:=X B?:=X -> Y; auto_pad=NOTSET dilations:i64[] group=1 kernel_shape:i64[] output_padding:i64[] "
     "output_shape:i64[] pads:i64[] strides:i64[]",
     "The transpose of a convolution.", conv_transpose},
    {"DeformConv",
     "X:float W:=X offset:=X B?:=X mask?:=X -> Y; dilations:i64[] group=1 kernel_shape:i64[] offset_group=1 pads:i64[] "
     "strides:i64[]",
     "Convolution whose taps move by learned offsets.", deform_conv},
    {"Col2Im", "input:number image_shape:i64 block_shape:i64 -> output; dilations:i64[] pads:i64[] strides:i64[]",
     "Adds sliding blocks back into an image.", col2im},
};

}  // namespace

Value* convolution(Expansion& e, const Value* x, const Value* weights, DType dtype) {
  const Window window = window_of(e, x, weights).slide(e);
  return correlate(e, x, weights, window, dtype, [&](const Step& s) {
    const Terms positions = window.positions(s.place, s.tap);
    return zero_unless(window.in_image(positions),
                       cast(read(x, joined({s.batch, s.channel}, positions)), widened(dtype)));
  });
}

void add_convolutions(Registry& registry) { add_all(registry, kConvolutionOps); }

}  // namespace heddle::builtin
