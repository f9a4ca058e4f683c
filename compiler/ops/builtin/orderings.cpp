// Ops whose result depends on the order along an axis: running totals and the largest few.
#include <cmath>

#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/shape_operands.h"
#include "compiler/ops/builtin/statements.h"

namespace heddle::builtin {
namespace {

template <ReduceOp Op>
void cumulative(Expansion& e) {
  Value* x = e.input(0);
  const int axis = resolve_axis(known_scalar(e, 1).as_int(), x->rank());
  const bool reverse = flag(e, "reverse"), exclusive = flag(e, "exclusive");
  const auto step = [&](const Terms& i) { return reverse ? x->shape()[axis] - 1 - i[axis] : i[axis]; };
  Value* ordered = reverse ? e.map(x->type, [&](const Terms& i) { return read(x, with(i, axis, step(i))); }) : x;
  Value* totals = swept(e, {.kind = Sweep::Kind::Scan, .op = Op}, {ordered}, axis, axis + 1, x->type);
  if (!reverse && !exclusive) return e.set_output(0, totals);
  e.set_output(0, e.map(x->type, [&](const Terms& i) {
    const Term last = step(i) - (exclusive ? 1 : 0);
    return select(ge(last, 0), read(totals, with(i, axis, last)), Scalar::from_int(Op == ReduceOp::Prod, x->dtype()));
  }));
}

// log(exp(a) + exp(b)), without overflow.
Term log_add_exp(Term a, Term b) {
  const Term high = maximum(a, b), low = minimum(a, b);
  const Term is_infinite = eq(apply(ScalarOp::Abs, high), constant_like(high, INFINITY));
  return select(is_infinite, high, high + apply(ScalarOp::Log1p, apply(ScalarOp::Exp, low - high)));
}

// No one shift suits every prefix, so this can't be a running sum of exponentials. Neighbours are combined in pairs,
// and the pairs' running results are those of the odd positions. Each even position then takes one more step.
Value* running_log_sum(Builder& b, Value* x, int axis) {
  const Dim length = x->shape()[axis];
  if (length.high() <= 1) return x;
  const DType dtype = widened(x->dtype());
  Value* pairs = b.map({dtype, with(x->shape(), axis, floor_div(length, 2))}, [&](const Terms& i) {
    return log_add_exp(read(x, with(i, axis, 2 * i[axis])), read(x, with(i, axis, 2 * i[axis] + 1)));
  });
  const Value* odd = running_log_sum(b, pairs, axis);
  return b.map({dtype, x->shape()}, [&](const Terms& i) {
    const Term own = read(x, i), before = read(odd, with(i, axis, floor_div(i[axis] - 1, 2)));
    return select(lt(i[axis], 1), own, select(eq(floor_mod(i[axis], 2), 1), before, log_add_exp(before, own)));
  });
}

void log_cum_sum_exp(Expansion& e) {
  e.set_output(0, converted(e, running_log_sum(e, e.input(0), axis_of(e)), e.input(0)->dtype()));
}

void top_k(Expansion& e) {
  Value* x = e.input(0);
  const int axis = axis_of(e);
  const Dim length = x->shape()[axis];
  const Dims shape = with(x->shape(), axis, length_in_range(e, "'K'", only_element(e, 1), 0, length));
  const Sweep sort{.kind = Sweep::Kind::Sort, .op = flag(e, "largest") ? ReduceOp::Max : ReduceOp::Min};
  Value* positions = swept(e, sort, {x}, axis, axis + 1, {DType::I64, shape});
  e.set_output(0, e.map({x->dtype(), shape}, [&](const Terms& i) {
    return read(x, with(i, axis, clamp(read(positions, i), 0, length - 1)));
  }));
  e.set_output(1, positions);
}

constexpr std::string_view kCumulative = "x:number axis:index -> y; exclusive=0 reverse=0";

constexpr Definition kOrderingOps[] = {
    {"CumSum", kCumulative, "The running sum along an axis.", cumulative<ReduceOp::Sum>},
    {"CumProd", kCumulative, "The running product along an axis.", cumulative<ReduceOp::Prod>},
    {"LogCumSumExp", "X:float -> Y; axis=0", "The logarithm of the running sum of exponentials, without overflow.",
     log_cum_sum_exp},
    {"TopK", "X:number K:i64 -> Values? Indices?; axis=-1 largest=1 sorted=1",
     "The K largest or smallest along an axis, always sorted. Ties keep their order, and NaN is the largest.", top_k},
};

}  // namespace

void add_orderings(Registry& registry) { add_all(registry, kOrderingOps); }

}  // namespace heddle::builtin
