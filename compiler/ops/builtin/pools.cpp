// Pooling in any number of dims. Padding takes no part in a maximum.
#include <algorithm>

#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/statements.h"
#include "compiler/ops/builtin/window.h"

namespace heddle::builtin {
namespace {

using enum ScalarOp;

// The global pools have no attributes: their window is the image.
Window pool_window(Expansion& e, bool global) {
  const Dims image = from(of_rank_at_least(e, 0, 3)->shape(), 2);
  if (!global) return Window(e, image, dims_of(e.get<Integers>("kernel_shape"))).slide(e, flag(e, "ceil_mode"));
  return Window(image);
}

// Reduces `share(whole subscripts, result's subscripts)` over the part of each window that is in the image.
Value* pool(Expansion& e, const Window& window, ReduceOp op, DType dtype,
            const std::function<Term(const Terms&, const Terms&)>& share) {
  const Dims shape = joined(part(e.input(0)->shape(), 0, 2), window.each(&WindowAxis::places));
  // Along an axis where the window has more taps than the image has pixels, the loop is over the pixels.
  Dims steps;
  for (const WindowAxis& axis : window.axes)
    steps.push_back(axis.image.high() < axis.kernel.low() ? axis.image : axis.kernel);
  return e.reduce({dtype, shape}, op, steps, [&](const Terms& i, const Terms& k) {
    Terms positions = window.positions(from(i, 2), k);
    Term is_tap = always();
    for (size_t n = 0; n < steps.size(); ++n) {
      const WindowAxis& axis = window.axes[n];
      if (steps[n] == axis.kernel) continue;
      positions[n] = k[n];
      const Term offset = k[n] - axis.position(i[n + 2], 0);
      is_tap = is_tap & inside(offset, axis.span()) & eq(floor_mod(offset, axis.dilation), 0);
    }
    const Term neutral = op == ReduceOp::Max ? Scalar::lowest(dtype) : identity(op, widened(dtype));
    return select(is_tap & window.in_image(positions), share(joined(part(i, 0, 2), positions), i), neutral);
  });
}

// The offset in the whole tensor of each window's first maximum.
Value* max_offsets(Expansion& e, const Window& window, const Value* max) {
  const Value* x = e.input(0);
  const Dim last = x->type.size() - 1;
  Value* offsets = pool(e, window, ReduceOp::Min, DType::I64, [&](const Terms& at, const Terms& i) {
    return select(eq(read(x, at), read(max, i)) | is_nan(read(x, at)), flatten(at, x->shape()), last);
  });
  if (!flag(e, "storage_order") || last == -1) return offsets;
  return e.map(offsets->type, [&](const Terms& i) {
    Dims shape = x->shape();
    Terms at = unflatten(clamp(read(offsets, i), 0, last), shape);
    std::reverse(shape.begin() + 2, shape.end());
    std::reverse(at.begin() + 2, at.end());
    return select(lt(last, 0), read(offsets, i), flatten(at, shape));
  });
}

// The first maximum takes the whole gradient, as in a window that slides. In a plain reduction, ties would share it.
void global_max_gradient(Expansion& e) {
  const Dims &shape = e.input(0)->shape(), image = from(shape, 2);
  const Value* lines = reshaped(e, e.input(0), {shape[0], shape[1], element_count(image)});
  const Value* first = extreme_position(e, ReduceOp::Max, lines, 2, false, false);
  e.set_output(0, e.map(e.input(0)->type, [&](const Terms& i) {
    return zero_unless(eq(flatten(from(i, 2), image), read(first, part(i, 0, 2))), read_broadcast(e.input(2), i));
  }));
}

constexpr Definition kGlobalMaxGradient = {"GlobalMaxPool.grad", "X Y Y.grad -> X.grad", "", global_max_gradient};

// A window with only one place is a global pool of its taps, and has that op's gradient.
Value* max_of_only_window(Expansion& e, const Window& window) {
  const Value* x = e.input(0);
  const Dims shape = joined(part(x->shape(), 0, 2), window.each(&WindowAxis::kernel));
  Value* taps = e.map({x->dtype(), shape}, [&](const Terms& i) {
    const Terms positions = window.positions(Terms(window.axes.size(), 0), from(i, 2));
    return select(window.in_image(positions), read(x, joined(part(i, 0, 2), positions)), Scalar::lowest(x->dtype()));
  });
  return e.call({Registry::builtins().get("GlobalMaxPool"), {taps}, {}, {"Y"}})->outputs[0];
}

template <bool Global>
void max_pool(Expansion& e) {
  const Value* x = e.input(0);
  const Window window = pool_window(e, Global);
  const auto pixel = [&](const Terms& at, const Terms&) { return read(x, at); };
  const bool is_one_window = !Global && is_float(x->dtype()) && element_count(window.each(&WindowAxis::places)) == 1;
  Value* max = is_one_window ? max_of_only_window(e, window) : pool(e, window, ReduceOp::Max, x->dtype(), pixel);
  e.set_output(0, max);
  if (!Global && e.output_count(1) != 0) e.set_output(1, max_offsets(e, window, max));
}

// How many of a window's taps lie in [low, high).
Term taps_within(const WindowAxis& axis, Term place, Dim low, Dim high) {
  const auto taps_below = [&](Dim bound) {
    return clamp(floor_div(bound - axis.position(place, 0) + (axis.dilation - 1), axis.dilation), 0, axis.kernel);
  };
  return taps_below(high) - taps_below(low);
}

template <bool Global>
void average_pool(Expansion& e) {
  const Value* x = e.input(0);
  const Window window = pool_window(e, Global);
  const bool counts_padding = !Global && flag(e, "count_include_pad");
  const Value* sum =
      pool(e, window, ReduceOp::Sum, widened(x->dtype()), [&](const Terms& at, const Terms&) { return read(x, at); });
  e.set_output(0, e.map({x->dtype(), sum->shape()}, [&](const Terms& i) {
    Term taps = 1;
    for (size_t n = 2; const WindowAxis& axis : window.axes) {
      taps = taps * (counts_padding ? taps_within(axis, i[n], -axis.before, axis.image + axis.after)
                                    : taps_within(axis, i[n], 0, axis.image));
      ++n;
    }
    return read(sum, i) / cast(taps, sum->dtype());
  }));
}

template <bool Global>
void lp_pool(Expansion& e) {
  const Value* x = e.input(0);
  const Term p = real(count(e, "p"), widened(x->dtype()));
  const Value* sum = pool(e, pool_window(e, Global), ReduceOp::Sum, p.dtype(),
                          [&](const Terms& at, const Terms&) { return apply(Pow, apply(Abs, read(x, at)), p); });
  e.set_output(0, e.map({x->dtype(), sum->shape()}, [&](const Terms& i) {
    const Term total = read(sum, i);  // The select gives a window of zeros the gradient 0, and not NaN.
    return zero_unless(ne(total, 0), integer(e, "p") == 2 ? apply(Sqrt, total) : apply(Pow, total, 1 / p));
  }));
}

constexpr Definition kPoolOps[] = {
    {"MaxPool",
     "X:number -> Y Indices?; kernel_shape!:i64[] auto_pad=NOTSET ceil_mode=0 dilations:i64[] pads:i64[] "
     "storage_order=0 strides:i64[]",
     "The maximum of each window, and where it is.", max_pool<false>},
    {"AveragePool",
     "X:float -> Y; kernel_shape!:i64[] auto_pad=NOTSET ceil_mode=0 count_include_pad=0 dilations:i64[] pads:i64[] "
     "strides:i64[]",
     "The mean of each window.", average_pool<false>},
    {"LpPool",
     "X:float -> Y; kernel_shape!:i64[] auto_pad=NOTSET ceil_mode=0 dilations:i64[] p=2 pads:i64[] strides:i64[]",
     "The p-norm of each window.", lp_pool<false>},
    {"GlobalMaxPool", "X:float -> Y", "The maximum of each channel.", max_pool<true>, nullptr, &kGlobalMaxGradient},
    {"GlobalAveragePool", "X:float -> Y", "The mean of each channel.", average_pool<true>},
    {"GlobalLpPool", "X:float -> Y; p=2", "The p-norm of each channel.", lp_pool<true>},
};

}  // namespace

void add_pools(Registry& registry) { add_all(registry, kPoolOps); }

}  // namespace heddle::builtin
