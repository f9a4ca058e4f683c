// Ops that read or write at subscripts which other tensors hold.

#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/shape_operands.h"
#include "compiler/ops/builtin/statements.h"
#include "compiler/ops/builtin/window.h"

namespace heddle::builtin {
namespace {

void gather(Expansion& e) {
  const Value *x = e.input(0), *indices = e.input(1);
  const int axis = axis_of(e), after = axis + indices->rank();
  const Dims shape = joined(joined(part(x->shape(), 0, axis), indices->shape()), from(x->shape(), axis + 1));
  check_indexable(e, x->shape()[axis], shape);
  e.set_output(0, e.map({x->dtype(), shape}, [&](const Terms& i) {
    const Term chosen = user_index(read(indices, part(i, axis, after)), x->shape()[axis]);
    return read(x, joined(joined(part(i, 0, axis), {chosen}), from(i, after)));
  }));
}

// The indices of GatherElements and ScatterElements cover at most the data, but for the axis.
const Value* element_indices(Expansion& e, int axis) {
  const Value *x = e.input(0), *indices = of_rank(e, 1, x->rank());
  for (int other = 0; other < x->rank(); ++other) {
    if (other == axis) continue;
    e.require(le(indices->shape()[other], x->shape()[other]), [&] {
      return fmt::format("expected axis {} of 'indices' to have size at most {}, found {}", other, x->shape()[other],
                         indices->shape()[other]);
    });
  }
  check_indexable(e, x->shape()[axis], indices->shape());
  return indices;
}

void gather_elements(Expansion& e) {
  const int axis = axis_of(e);
  const Value *x = e.input(0), *indices = element_indices(e, axis);
  e.set_output(0, e.map({x->dtype(), indices->shape()}, [&](const Terms& i) {
    return read(x, with(i, axis, user_index(read(indices, i), x->shape()[axis])));
  }));
}

// The addressing of GatherND and ScatterND: the last axis of the indices holds the subscripts of a slice of the data.
struct Slices {
  const Value *data, *indices;
  int batch, width;

  Slices(Expansion& e, int64_t batch_dims) : data(of_rank_at_least(e, 0, 1)), indices(of_rank_at_least(e, 1, 1)) {
    batch = in_range("'batch_dims'", batch_dims, 0, std::min(data->rank(), indices->rank()) - 1);
    constexpr std::string_view kWidth = "the last dim of 'indices'";
    width = in_range(kWidth, require_fixed(indices->shape().back(), kWidth), 0, data->rank() - batch);
    of_shape(e, 1, joined(part(data->shape(), 0, batch), from(indices->shape(), batch)));
  }

  Dims shape() const {
    return joined(part(indices->shape(), 0, indices->rank() - 1), from(data->shape(), batch + width));
  }

  // For a map of the given shape that calls `subscripts`.
  void check_axes(Builder& b, const Dims& result) const {
    for (int n = 0; n < width; ++n) check_indexable(b, data->shape()[batch + n], result);
  }

  Terms subscripts(const Terms& i) const {
    const Terms slice = part(i, 0, indices->rank() - 1);
    Terms at = part(i, 0, batch);
    for (int n = 0; n < width; ++n) {
      at.push_back(user_index(read(indices, joined(slice, {n})), data->shape()[batch + n]));
    }
    return joined(at, from(i, slice.size()));
  }
};

void gather_nd(Expansion& e) {
  const Slices slices(e, integer(e, "batch_dims"));
  slices.check_axes(e, slices.shape());
  e.set_output(0, e.map({slices.data->dtype(), slices.shape()},
                        [&](const Terms& i) { return read(slices.data, slices.subscripts(i)); }));
}

// The updates' axes from `first` to `last` are those along which they may collide.
Value* scattered(Builder& b, const Values& operands, int first, int last, std::optional<ReduceOp> op) {
  if (operands[2]->type.size() == 0) return operands[0];
  return swept(b, {.kind = Sweep::Kind::Scatter, .op = op}, operands, first, last, operands[0]->type);
}

// The mean of each element and its updates. Integers round down.
Value* scattered_mean(Builder& b, const Values& operands, int first, int last) {
  const Value *data = operands[0], *updates = operands[2];
  if (data->dtype() == DType::Bool) fail_input("the reduction 'mean' takes numbers, found bool");
  const auto sum = [&](DType dtype, const std::function<Term(Term)>& share) {
    const auto shares = [&](const Value* x) {
      return b.map({dtype, x->shape()}, [&](const Terms& i) { return share(read(x, i)); });
    };
    return scattered(b, {shares(data), operands[1], shares(updates)}, first, last, ReduceOp::Sum);
  };
  const Value* counts = sum(DType::I64, [](Term) { return Term(1); });
  if (is_float(data->dtype())) {
    const Value* total = sum(DType::F64, std::identity());
    return b.map(data->type, [&](const Terms& i) { return read(total, i) / cast(read(counts, i), DType::F64); });
  }
  // The upper and lower 32 bits are summed apart, so that neither sum overflows, and then divided as two digits.
  const auto widest = [](Term x) { return x.dtype() == DType::U64 ? x : cast(x, DType::I64); };
  const Value* upper = sum(DType::I64, [&](Term x) { return apply(ScalarOp::Shr, widest(x), 32); });
  const Value* lower = sum(DType::I64, [&](Term x) { return widest(x) & int64_t{UINT32_MAX}; });
  return b.map(data->type, [&](const Terms& i) {
    const Term n = read(counts, i), carried = apply(ScalarOp::Shl, floor_mod(read(upper, i), n), 32);
    return apply(ScalarOp::Shl, floor_div(read(upper, i), n), 32) + floor_div(carried + read(lower, i), n);
  });
}

enum class Reduction : uint8_t { None, Add, Mul, Max, Min, Mean };

Reduction reduction_of(const Expansion& e) {
  return option<Reduction>(e, "reduction", {"none", "add", "mul", "max", "min", "mean"});
}

Value* scattered_by(Builder& b, Reduction reduction, const Values& operands, int first, int last) {
  const bool is_logical = operands[0]->dtype() == DType::Bool;
  switch (reduction) {
    case Reduction::None: return scattered(b, operands, first, last, std::nullopt);
    case Reduction::Add: return scattered(b, operands, first, last, is_logical ? ReduceOp::Max : ReduceOp::Sum);
    case Reduction::Mul: return scattered(b, operands, first, last, is_logical ? ReduceOp::Min : ReduceOp::Prod);
    case Reduction::Max: return scattered(b, operands, first, last, ReduceOp::Max);
    case Reduction::Min: return scattered(b, operands, first, last, ReduceOp::Min);
    case Reduction::Mean: return scattered_mean(b, operands, first, last);
  }
  HEDDLE_UNREACHABLE();
}

void scatter_elements(Expansion& e, Reduction reduction) {
  const int axis = axis_of(e);
  Value* x = e.input(0);
  const Value* indices = element_indices(e, axis);
  // Where the indices cover only part of another axis, their lines aren't the data's, and all is one line.
  const bool lines_up = same(with(indices->shape(), axis, x->shape()[axis]), x->shape());
  const Dims shape = lines_up ? with(x->shape(), axis, indices->shape()[axis]) : indices->shape();
  Value* updates = respelled(e, of_shape(e, 2, indices->shape()), shape);
  Value* positions = e.map({DType::I64, shape}, [&](const Terms& i) {
    const Term position = user_index(read(indices, i), x->shape()[axis]);
    return lines_up ? position : flatten(with(i, axis, position), x->shape());
  });
  e.set_output(
      0, scattered_by(e, reduction, {x, positions, updates}, lines_up ? axis : 0, lines_up ? axis + 1 : x->rank()));
}

void scatter_nd(Expansion& e) {
  const Slices slices(e, 0);
  Value* updates = respelled(e, of_shape(e, 2, slices.shape()), slices.shape());
  const int list_rank = slices.indices->rank() - 1;
  const Dims addressed = part(slices.data->shape(), 0, slices.width);
  slices.check_axes(e, part(updates->shape(), 0, list_rank));
  Value* positions = e.map({DType::I64, part(updates->shape(), 0, list_rank)},
                           [&](const Terms& i) { return flatten(slices.subscripts(i), addressed); });
  e.set_output(0, scattered_by(e, reduction_of(e), {e.input(0), positions, updates}, 0, list_rank));
}

void max_unpool(Expansion& e) {
  Value* x = of_rank_at_least(e, 0, 3);
  const Value* indices = of_shape(e, 1, x->shape());
  Dims shape = part(x->shape(), 0, 2);
  const Window window(e, from(x->shape(), 2), dims_of(e.get<Integers>("kernel_shape")));
  for (const WindowAxis& axis : window.axes) {
    const Dim length = multiply(axis.image - 1, axis.stride) + axis.kernel - axis.before - axis.after;
    if (e.input(2) == nullptr) shape.push_back(to_length(e, "the output's size", length));
  }
  if (e.input(2) != nullptr) shape = shape_operand(e, 2);
  check_length("'output_shape'", shape.size(), x->rank());
  Value* zeros = filled(e, shape, Scalar::from_int(0, x->dtype()));
  check_indexable(e, zeros->type.size(), x->shape());
  Value* positions =
      e.map({DType::I64, x->shape()}, [&](const Terms& i) { return user_index(read(indices, i), zeros->type.size()); });
  e.set_output(0, scattered(e, {zeros, positions, x}, 0, x->rank(), std::nullopt));
}

void reverse_sequence(Expansion& e) {
  const Value* x = of_rank_at_least(e, 0, 2);
  const Axes axes = resolve_axes({integer(e, "batch_axis"), integer(e, "time_axis")}, x->rank());
  const int batch = axes[0], time = axes[1];
  const Value* lengths = of_shape(e, 1, {x->shape()[batch]});
  e.set_output(0, e.map(x->type, [&](const Terms& i) {
    const Term length = checked(read(lengths, {i[batch]}), x->shape()[time] + 1);
    return read(x, with(i, time, select(lt(i[time], length), maximum(length - 1 - i[time], 0), i[time])));
  }));
}

void tensor_scatter(Expansion& e) {
  Value* cache = of_rank_at_least(e, 0, 2);
  const Dims& given = of_rank(e, 1, cache->rank())->shape();
  const int axis = in_range("'axis'", axis_of(e), 1);
  const Dim capacity = cache->shape()[axis], length = in_range(e, "the length of 'update'", given[axis], 0, capacity);
  const Dims shape = with(cache->shape(), axis, length);
  Value* update = respelled(e, of_shape(e, 1, shape), shape);
  const Value* starts = of_shape(e, 2, {cache->shape()[0]});
  const bool circular = option(e, "mode", {"linear", "circular"}) == 1;
  Value* positions = e.map({DType::I64, part(update->shape(), 0, axis + 1)}, [&](const Terms& i) {
    const Term start = starts != nullptr ? read(starts, {i[0]}) : Term(0);
    return circular ? floor_mod(floor_mod(start, capacity) + i[axis], capacity)
                    : checked(start, maximum(capacity - length, 0) + 1) + i[axis];
  });
  e.set_output(0, scattered(e, {cache, positions, update}, axis, axis + 1, std::nullopt));
}

constexpr Definition kGatherOps[] = {
    {"Gather", "data indices:index -> output; axis=0", "The slices along an axis that the indices name.", gather},
    {"GatherElements", "data indices:index -> output; axis=0", "One element along an axis for each index.",
     gather_elements},
    {"GatherND", "data indices:index -> output; batch_dims=0", "One slice for each tuple of indices.", gather_nd},
    {"ScatterElements", "data:any indices:index updates:=data -> output; axis=0 reduction=none",
     "Writes or combines one element along an axis for each index, in order.",
     [](Expansion& e) { scatter_elements(e, reduction_of(e)); }},
    {"Scatter", "data:any indices:index updates:=data -> output; axis=0", "The old name of ScatterElements.",
     [](Expansion& e) { scatter_elements(e, Reduction::None); }},
    {"ScatterND", "data:any indices:index updates:=data -> output; reduction=none",
     "Writes or combines one slice for each tuple of indices, in order.", scatter_nd},
    {"MaxUnpool", "X:float I:i64 output_shape?:i64 -> output; kernel_shape!:i64[] pads:i64[] strides:i64[]",
     "Puts maxima back where MaxPool found them, among zeros.", max_unpool},
    {"ReverseSequence", "input sequence_lens:i64 -> Y; batch_axis=1 time_axis=0",
     "Reverses the start of each sequence in a batch.", reverse_sequence},
    {"TensorScatter", "past_cache:any update:=past_cache write_indices?:i64 -> present_cache; axis=-2 mode=linear",
     "Writes an update into a cache, from one position for each batch entry.", tensor_scatter},
};

}  // namespace

void add_gathers(Registry& registry) { add_all(registry, kGatherOps); }

}  // namespace heddle::builtin
