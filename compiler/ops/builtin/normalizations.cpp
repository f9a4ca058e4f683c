// Softmax and the norms. Statistics are kept in f32 or wider, and a variance is taken about the mean, in a second pass.

#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/statements.h"
#include "compiler/ops/builtin/upgrade.h"

namespace heddle::builtin {
namespace {

using enum ScalarOp;

Value* hardmax(Builder& b, const Value* x, const Axes& axes, DType dtype) {
  const Value* position = extreme_position(b, ReduceOp::Max, x, axes[0], false);
  return b.map({dtype, x->shape()}, [&](const Terms& i) { return eq(i[axes[0]], read_broadcast(position, i)); });
}

using RowFunction = Value* (*)(Builder&, const Value*, const Axes&, DType);

template <RowFunction Function>
void along_axis(Expansion& e) {
  e.set_output(0, Function(e, e.input(0), {axis_of(e)}, e.input(0)->dtype()));
}

// It reads only the result, so that the exponentials needn't be kept as well.
void softmax_gradient(Expansion& e) {
  const Value *y = e.input(1), *dy = e.input(2);
  const Value* mean = reduce_axes(e, ReduceOp::Sum, {widened(y->dtype()), y->shape()}, {axis_of(e)},
                                  [&](const Terms& i) { return keeping_zero(read(dy, i), read(dy, i) * read(y, i)); });
  e.set_output(0, e.map(y->type, [&](const Terms& i) {
    const Term centred = read(dy, i) - read_broadcast(mean, i);
    return keeping_zero(centred, centred * read(y, i));
  }));
}

constexpr Definition kSoftmaxGradient = {"Softmax.grad", "input output output.grad -> input.grad; axis=-1", "",
                                         softmax_gradient};

// Before opset 13 these worked on all the axes from `axis` on, which was 1 by default.
void upgrade_softmax(Request& request) {
  const std::optional<ValueType> type = operand_type(request, 0);
  if (request.opset >= 13 || !type) return;
  const int axis = resolve_axis(take_integer(request, "axis", 1), type->rank());
  add_attribute(request, "axis", int64_t{axis});
  if (element_count(from(type->shape, axis + 1)) == 1) return;
  add_attribute(request, "op", request.op->name);
  respell_as(request, "heddle.FromAxis");
}

void from_axis(Expansion& e) {
  constexpr RowFunction kFunctions[] = {softmax, log_softmax, hardmax};
  Value* x = e.input(0);
  const int axis = axis_of(e);
  const Value* rows = reshaped(e, x, joined(part(x->shape(), 0, axis), {element_count(from(x->shape(), axis))}));
  const RowFunction function = kFunctions[option(e, "op", {"Softmax", "LogSoftmax", "Hardmax"})];
  e.set_output(0, reshaped(e, function(e, rows, {axis}, x->dtype()), x->shape()));
}

Value* average(Builder& b, const Value* x, const Axes& axes, const Element& element) {
  const Value* sum = reduce_axes(b, ReduceOp::Sum, {widened(x->dtype()), x->shape()}, axes, element);
  return b.map(sum->type,
               [&](const Terms& i) { return read(sum, i) / cast(reduced_count(x->shape(), axes), sum->dtype()); });
}

Value* inverse_deviation(Expansion& e, const Value* variance) {
  return e.map(variance->type, [&](const Terms& i) {
    const Term v = read(variance, i);
    return apply(Rsqrt, v + number(e, "epsilon", v));
  });
}

// The mean and variance over some axes, which stay with size 1.
struct Moments {
  const Value* x;
  Value *mean, *variance;

  Moments(Builder& b, const Value* x, const Axes& axes) : x(x), mean(average(b, x, axes, elements_of(x))) {
    variance = average(b, x, axes, [&](const Terms& i) { return square(centred(i)); });
  }
  Term centred(const Terms& i) const { return read(x, i) - read_broadcast(mean, i); }
};

// x * scale + bias, where those are read with broadcasting and may have another dtype. The bias may be absent.
Term affine(Term x, const Value* scale, const Value* bias, const Terms& at) {
  const Term scaled = x * cast(read_broadcast(scale, at), x.dtype());
  return bias != nullptr ? scaled + cast(read_broadcast(bias, at), x.dtype()) : scaled;
}

void layer_norm(Expansion& e) {
  const Value *x = e.input(0), *scale = broadcasting_to(e, 1, x->shape()), *bias = broadcasting_to(e, 2, x->shape());
  const Moments moments(e, x, axis_range(axis_of(e), x->rank()));
  Value* inverse = inverse_deviation(e, moments.variance);
  e.set_output(0, e.map(x->type, [&](const Terms& i) {
    return affine(moments.centred(i) * read_broadcast(inverse, i), scale, bias, i);
  }));
  if (e.output_count(1) != 0) e.set_output(1, converted(e, moments.mean, e.get<DType>("stash_type")));
  if (e.output_count(2) != 0) e.set_output(2, converted(e, inverse, e.get<DType>("stash_type")));
}

void rms_norm(Expansion& e) {
  const Value *x = e.input(0), *scale = broadcasting_to(e, 1, x->shape());
  const auto squares = [&](const Terms& i) { return square(read(x, i)); };
  const Value* inverse = inverse_deviation(e, average(e, x, axis_range(axis_of(e), x->rank()), squares));
  e.set_output(0, e.map({scale->dtype(), x->shape()}, [&](const Terms& i) {
    return affine(read(x, i) * read_broadcast(inverse, i), scale, nullptr, i);
  }));
}

void instance_norm(Expansion& e) {
  const Value* x = of_rank_at_least(e, 0, 2);
  const Value *scale = of_shape(e, 1, {x->shape()[1]}), *bias = of_shape(e, 2, {x->shape()[1]});
  const Moments moments(e, x, axis_range(2, x->rank()));
  const Value* inverse = inverse_deviation(e, moments.variance);
  e.set_output(0, e.map(x->type, [&](const Terms& i) {
    return affine(moments.centred(i) * read_broadcast(inverse, i), scale, bias, {i[1]});
  }));
}

// Before opset 21 the scale and the bias had one element a group. Their length tells which is meant.
void group_norm(Expansion& e) {
  Value* x = of_rank_at_least(e, 0, 2);
  const Dim channels = x->shape()[1], groups = count(e, "num_groups");
  const Dim members = divide_evenly(e, "the number of channels", channels, groups);
  const bool per_group = e.input(1)->shape() == Dims{groups};
  const Value *scale = of_shape(e, 1, {per_group ? groups : channels}), *bias = of_shape(e, 2, scale->shape());
  const Value* grouped = reshaped(e, x, joined({x->shape()[0], groups, members}, from(x->shape(), 2)));
  const Moments moments(e, grouped, axis_range(2, grouped->rank()));
  const Value* inverse = inverse_deviation(e, moments.variance);
  Value* y = e.map(grouped->type, [&](const Terms& i) {
    const Term channel = per_group ? i[1] : i[1] * members + i[2];
    return affine(moments.centred(i) * read_broadcast(inverse, i), scale, bias, {channel});
  });
  e.set_output(0, reshaped(e, y, x->shape()));
}

void batch_norm_training(Expansion& e, const Value* x) {
  Axes axes = axis_range(0, x->rank());
  axes.erase(axes.begin() + 1);
  const Moments moments(e, x, axes);
  const Value* inverse = inverse_deviation(e, moments.variance);
  e.set_output(0, e.map(x->type, [&](const Terms& i) {
    return affine(moments.centred(i) * read_broadcast(inverse, i), e.input(1), e.input(2), {i[1]});
  }));
  const auto running = [&](const Value* old, const Value* current) {
    return e.map(old->type, [&](const Terms& i) {
      const Term before = read(old, i), momentum = number(e, "momentum", before);
      const Term now = cast(read(current, with(Terms(x->rank(), 0), 1, i[0])), before.dtype());
      return before * momentum + now * (1 - momentum);
    });
  };
  e.set_output(1, running(e.input(3), moments.mean));
  e.set_output(2, running(e.input(4), moments.variance));
}

// With `spatial` = 0, before opset 9, the statistics had an element for each activation. Their shape tells.
void batch_norm(Expansion& e) {
  const Value* x = of_rank_at_least(e, 0, 2);
  const bool training = flag(e, "training_mode");
  const int last = e.input(1)->rank() > 1 && !training ? x->rank() : 2;
  for (int input = 1; input <= 4; ++input) of_shape(e, input, part(x->shape(), 1, last));
  if (training) return batch_norm_training(e, x);
  if (e.output_count(1) + e.output_count(2) != 0) fail_input("running statistics need 'training_mode'");
  const Value* factor = e.map({widened(x->dtype()), e.input(1)->shape()}, [&](const Terms& i) {
    const Term variance = cast(read(e.input(4), i), widened(x->dtype()));
    return cast(read(e.input(1), i), variance.dtype()) / apply(Sqrt, variance + number(e, "epsilon", variance));
  });
  e.set_output(0, e.map(x->type, [&](const Terms& i) {
    const Terms channel = part(i, 1, last);
    return affine(read(x, i) - cast(read(e.input(3), channel), factor->dtype()), factor, e.input(2), channel);
  }));
}

void upgrade_batch_norm(Request& request) {
  if (request.opset < 9) take_integer(request, "spatial", 1);
}

void mean_variance_norm(Expansion& e) {
  const Value* x = e.input(0);
  const Axes axes = resolve_axes(e.has("axes") ? e.get<Integers>("axes") : Integers{0, 2, 3}, x->rank());
  const Moments moments(e, x, axes.empty() ? axis_range(0, x->rank()) : axes);
  e.set_output(0, e.map(x->type, [&](const Terms& i) {
    const Term deviation = apply(Sqrt, read_broadcast(moments.variance, i));
    return moments.centred(i) / (deviation + number(e, "epsilon", deviation));
  }));
}

void lp_norm(Expansion& e) {
  const Value* x = e.input(0);
  const bool squares = in_range("'p'", integer(e, "p"), 1, 2) == 2;
  const Value* sum = reduce_axes(e, ReduceOp::Sum, {widened(x->dtype()), x->shape()}, {axis_of(e)},
                                 [&](const Terms& i) { return squares ? square(read(x, i)) : apply(Abs, read(x, i)); });
  e.set_output(0, e.map(x->type, [&](const Terms& i) {
    const Term total = read_broadcast(sum, i);
    return zero_unless(ne(total, 0), read(x, i) / (squares ? apply(Sqrt, total) : total));
  }));
}

void local_response_norm(Expansion& e) {
  const Value* x = of_rank_at_least(e, 0, 2);
  const int64_t size = count(e, "size");
  const Value* sum =
      e.reduce({widened(x->dtype()), x->shape()}, ReduceOp::Sum, {size}, [&](const Terms& i, const Terms& k) {
        const Term channel = i[1] + k[0] - (size - 1) / 2;
        return zero_unless(inside(channel, x->shape()[1]), square(read(x, with(i, 1, channel))));
      });
  e.set_output(0, e.map(x->type, [&](const Terms& i) {
    const Term v = read(x, i);
    return v / apply(Pow, number(e, "bias", v) + number(e, "alpha", v) / size * read(sum, i), number(e, "beta", v));
  }));
}

constexpr std::string_view kRows = "input:float -> output; axis=-1";

constexpr Definition kNormalizationOps[] = {
    {"Softmax", kRows, "exp(x) over its sum along an axis.", along_axis<softmax>, upgrade_softmax, &kSoftmaxGradient},
    {"LogSoftmax", kRows, "The logarithm of Softmax.", along_axis<log_softmax>, upgrade_softmax},
    {"Hardmax", kRows, "1 at the first maximum along an axis, else 0.", along_axis<hardmax>, upgrade_softmax},
    {"heddle.FromAxis", "input:float -> output; op!:string axis=1",
     "Softmax, LogSoftmax or Hardmax as before opset 13: over all axes from one on.", from_axis},
    {"LayerNormalization", "X:float Scale:=X B?:=X -> Y Mean? InvStdDev?; axis=-1 epsilon=0.00001 stash_type:dtype=f32",
     "Standardises over the axes from `axis` on.", layer_norm},
    {"RMSNormalization", "X:float scale:float -> Y; axis=-1 epsilon=0.00001 stash_type:dtype=f32",
     "Divides by the root mean square over the axes from `axis` on.", rms_norm},
    {"InstanceNormalization", "input:float scale:=input B:=input -> output; epsilon=0.00001",
     "Standardises each channel of each sample.", instance_norm},
    {"GroupNormalization", "X:float scale:=X bias:=X -> Y; num_groups!:i64 epsilon=0.00001 stash_type:dtype=f32",
     "Standardises each group of channels of each sample.", group_norm},
    {"BatchNormalization",
     "X:float scale:float B:=scale input_mean:float input_var:=input_mean -> Y running_mean? running_var?; "
     "epsilon=0.00001 momentum=0.9 training_mode=0",
     "Standardises each channel, by given statistics or in training by the batch's.", batch_norm, upgrade_batch_norm},
    {"MeanVarianceNormalization", "X:float -> Y; axes:i64[] epsilon=0.000000001",
     "Standardises over some axes: by default 0, 2 and 3, and all if the list is empty.", mean_variance_norm},
    {"LpNormalization", "input:float -> output; axis=-1 p=2", "Divides by the 1-norm or 2-norm along an axis.",
     lp_norm},
    {"LRN", "X:float -> Y; size!:i64 alpha=0.0001 beta=0.75 bias=1.0", "Normalises by the neighbouring channels.",
     local_response_norm},
};

}  // namespace

void add_normalizations(Registry& registry) { add_all(registry, kNormalizationOps); }

}  // namespace heddle::builtin
