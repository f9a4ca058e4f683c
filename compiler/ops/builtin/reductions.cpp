// Ops that reduce axes to one element.
#include <cmath>

#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/statements.h"

namespace heddle::builtin {
namespace {

using enum ScalarOp;

Term unchanged(Term x) { return x; }
Term magnitude(Term x) { return apply(Abs, x); }

Axes reduced_axes(Expansion& e) {
  const int rank = e.input(0)->rank();
  const Axes axes = e.input(1) != nullptr ? resolve_axes(known_integers(e, 1), rank) : Axes{};
  return axes.empty() && !flag(e, "noop_with_empty_axes") ? axis_range(0, rank) : axes;
}

template <ReduceOp Op, Term (*Before)(Term) = unchanged>
void plain(Expansion& e) {
  const Value* x = e.input(0);
  const auto element = [&](const Terms& i) { return Before(read(x, i)); };
  e.set_output(0, reduce_axes(e, Op, x->type, reduced_axes(e), element, flag(e, "keepdims")));
}

// after(sum(before(x))), with the sum held in a dtype of its own.
void finished_sum(Expansion& e, const Axes& axes, DType dtype, Term (*before)(Term),
                  const std::function<Term(Term)>& after) {
  const Value* x = e.input(0);
  const auto element = [&](const Terms& i) { return before(cast(read(x, i), dtype)); };
  const Value* sum = reduce_axes(e, ReduceOp::Sum, {dtype, x->shape()}, axes, element, flag(e, "keepdims"));
  e.set_output(0, e.map({x->dtype(), sum->shape()}, [&](const Terms& i) { return after(read(sum, i)); }));
}

void mean(Expansion& e) {
  const Value* x = e.input(0);
  const Axes axes = reduced_axes(e);
  const DType dtype = is_float(x->dtype()) || x->dtype() == DType::U64 ? widened(x->dtype()) : DType::I64;
  finished_sum(e, axes, dtype, unchanged,
               [&](Term sum) { return sum / dim_like(sum, reduced_count(x->shape(), axes)); });
}

// The select gives a zero vector's norm the gradient 0, and not NaN.
Term root(Term sum) { return zero_unless(ne(sum, 0), apply(Sqrt, sum)); }
Term logarithm(Term sum) { return apply(Log, sum); }

template <Term (*Before)(Term), Term (*After)(Term)>
void function_of_sum(Expansion& e) {
  finished_sum(e, reduced_axes(e), real_dtype(e.input(0)->dtype()), Before, After);
}

void log_sum_exp(Expansion& e) {
  const Value* x = e.input(0);
  const Axes axes = reduced_axes(e);
  const ValueType wide{real_dtype(x->dtype()), x->shape()};
  const auto element = [&](const Terms& i) { return cast(read(x, i), wide.dtype); };
  const Value* max = without_gradient(e, reduce_axes(e, ReduceOp::Max, wide, axes, element));
  // Subtracting an infinite maximum would give NaN.
  Value* shift = e.map(max->type, [&](const Terms& i) {
    return zero_unless(lt(magnitude(read(max, i)), real(INFINITY, wide.dtype)), read(max, i));
  });
  const auto shifted = [&](const Terms& i) { return apply(Exp, element(i) - read_broadcast(shift, i)); };
  const Value* sum = reduce_axes(e, ReduceOp::Sum, wide, axes, shifted, flag(e, "keepdims"));
  const Value* offset = reshaped(e, shift, sum->shape());
  e.set_output(
      0, e.map({x->dtype(), sum->shape()}, [&](const Terms& i) { return apply(Log, read(sum, i)) + read(offset, i); }));
}

template <ReduceOp Op>
void position(Expansion& e) {
  const int axis = axis_of(e);
  in_range(e, "the size of the axis", e.input(0)->shape()[axis], 1);
  e.set_output(0, extreme_position(e, Op, e.input(0), axis, flag(e, "select_last_index"), flag(e, "keepdims")));
}

constexpr std::string_view kOfNumbers = "data:number axes?:i64 -> reduced; keepdims=1 noop_with_empty_axes=0";
constexpr std::string_view kOfAny = "data axes?:i64 -> reduced; keepdims=1 noop_with_empty_axes=0";
constexpr std::string_view kPosition = "data:number -> reduced; axis=0 keepdims=1 select_last_index=0";

constexpr Definition kReductionOps[] = {
    {"ReduceSum", kOfNumbers, "The sum over some axes, by default all.", plain<ReduceOp::Sum>},
    {"ReduceProd", kOfNumbers, "The product.", plain<ReduceOp::Prod>},
    {"ReduceMax", kOfAny, "The maximum, or NaN if any element is.", plain<ReduceOp::Max>},
    {"ReduceMin", kOfAny, "The minimum, or NaN if any element is.", plain<ReduceOp::Min>},
    {"ReduceMean", kOfNumbers, "The mean.", mean},
    {"ReduceL1", kOfNumbers, "The sum of absolute values.", plain<ReduceOp::Sum, magnitude>},
    {"ReduceL2", kOfNumbers, "The root of the sum of squares.", function_of_sum<square, root>},
    {"ReduceSumSquare", kOfNumbers, "The sum of squares.", plain<ReduceOp::Sum, square>},
    {"ReduceLogSum", kOfNumbers, "The logarithm of the sum.", function_of_sum<unchanged, logarithm>},
    {"ReduceLogSumExp", kOfNumbers, "The logarithm of the sum of exponentials, without overflow.", log_sum_exp},
    {"ArgMax", kPosition, "The position of the maximum, or of a NaN.", position<ReduceOp::Max>},
    {"ArgMin", kPosition, "The position of the minimum, or of a NaN.", position<ReduceOp::Min>},
};

}  // namespace

void add_reductions(Registry& registry) { add_all(registry, kReductionOps); }

}  // namespace heddle::builtin
