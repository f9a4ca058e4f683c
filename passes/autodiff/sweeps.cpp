// The gradients of scans and scatters. Everything here is [outer, some length, inner].
#include "compiler/builder/idioms.h"
#include "passes/autodiff/primitives.h"

namespace heddle::autodiff {
namespace {

Value* reversed(Builder& b, const Value* lines) {
  return b.map(lines->type, [&](const Terms& i) { return read(lines, with(i, 1, lines->shape()[1] - 1 - i[1])); });
}

Value* scanned(Builder& b, ReduceOp op, Value* lines) {
  return swept(b, {.kind = Sweep::Kind::Scan, .op = op}, {lines}, 1, 2, lines->type);
}

// s[n] = g[n] + x[n + 1] * s[n + 1], by doubling. It doesn't divide, so zeros are no special case.
Value* weighted_sum_after(Builder& b, const Value* x, Value* g) {
  const Dim length = x->shape()[1];
  const ValueType type{widened(x->dtype()), x->shape()};
  const auto later = [&](const Value* lines, const Terms& i, int64_t gap) {
    return read(lines, with(i, 1, i[1] + gap));
  };
  const Value* link = b.map(type, [&](const Terms& i) { return zero_unless(lt(i[1] + 1, length), later(x, i, 1)); });
  for (int64_t gap = 1; gap < length.high(); gap *= 2) {
    const auto linked = [&](const Value* lines, const Terms& i) {
      const Term next = later(lines, i, gap), product = read(link, i) * next;
      return zero_unless(lt(i[1] + gap, length), lines == link ? product : keeping_zero(next, product));
    };
    g = b.map(type, [&](const Terms& i) { return read(g, i) + linked(g, i); });
    link = b.map(type, [&](const Terms& i) { return linked(link, i); });
  }
  return g;
}

class SweepGradient {
 public:
  explicit SweepGradient(const Backward& backward) : backward_(backward) {}

  void scan() {
    if (sweep_.op == ReduceOp::Sum)
      return give(0, elements_of(reversed(b_, scanned(b_, ReduceOp::Sum, reversed(b_, g_)))));
    HEDDLE_ASSERT(sweep_.op == ReduceOp::Prod);
    Value* x = lines(node_.inputs[0]);
    const Value *before = product_before(b_, x), *after = weighted_sum_after(b_, x, g_);
    give(0, [&](const Terms& i) { return keeping_zero(read(after, i), read(before, i) * read(after, i)); });
  }

  void scatter() {
    if (!sweep_.op) return overwrite();
    switch (*sweep_.op) {
      case ReduceOp::Sum: return share([&](Term, const Terms& at) { return read(g_, at); });
      case ReduceOp::Prod: return multiply();
      case ReduceOp::Min:
      case ReduceOp::Max: return choose();
    }
  }

 private:
  using Share =
      std::function<Term(Term own, const Terms& at)>;  // Of a datum or an update, and the element that it goes into.

  Dims shape_as_lines(const Value* value) const {
    const Dim size = value->type.size();
    const Dim length = same(size, sweep_.lines() * sweep_.length) ? sweep_.length : floor_div(size, sweep_.lines());
    return {sweep_.outer, length, sweep_.inner};
  }

  Value* lines(Value* value) { return reshaped(b_, value, shape_as_lines(value)); }

  void give(int input, const Element& element) {
    if (!backward_.wanted[input]) return;
    const Value* value = node_.inputs[input];
    backward_.give(value, {reshaped(b_, b_.map({value->dtype(), shape_as_lines(value)}, element), value->shape())});
  }

  // The element that an update goes into.
  Terms target(const Terms& i) const {
    const Value* positions = node_.inputs[1];
    const Dim inner = same(positions->type.size(), sweep_.outer * sweep_.length) ? 1 : sweep_.inner;
    const Term offset = flatten({i[0], i[1], inner == 1 ? Term(0) : i[2]}, {sweep_.outer, sweep_.length, inner});
    return with(i, 1, clamp(read(positions, unflatten(offset, positions->shape())), 0, g_->shape()[1] - 1));
  }

  Value* scattered(std::optional<ReduceOp> op, DType dtype, const Element& data, const Element& updates) {
    Value* start = b_.map({dtype, g_->shape()}, data);
    const Values operands = {start, node_.inputs[1], b_.map({dtype, with(g_->shape(), 1, sweep_.length)}, updates)};
    return swept(b_, {.kind = Sweep::Kind::Scatter, .op = op}, operands, 1, 2, start->type);
  }

  // For each element, the reduction of something over its datum and its updates.
  Value* combined(ReduceOp op, const Share& term) {
    const Value *data = lines(node_.inputs[0]), *updates = lines(node_.inputs[2]);
    return scattered(
        op, widened(data->dtype()), [&](const Terms& i) { return term(read(data, i), i); },
        [&](const Terms& i) { return term(read(updates, i), target(i)); });
  }

  void share(const Share& gradient) {
    const Value *data = lines(node_.inputs[0]), *updates = lines(node_.inputs[2]);
    give(0, [&](const Terms& i) { return gradient(read(data, i), i); });
    give(2, [&](const Terms& i) { return gradient(read(updates, i), target(i)); });
  }

  // The last update of an element takes its gradient.
  void overwrite() {
    const Value* last = scattered({}, DType::I64, [](const Terms&) { return -1; }, [](const Terms& i) { return i[1]; });
    give(0, [&](const Terms& i) { return zero_unless(lt(read(last, i), 0), read(g_, i)); });
    give(2, [&](const Terms& i) { return zero_unless(eq(read(last, target(i)), i[1]), read(g_, target(i))); });
  }

  // Ties share it.
  void choose() {
    const Value* best = lines(node_.outputs[0]);
    const auto is_best = [&](Term own, const Terms& at) { return eq(own, read(best, at)) | is_nan(own); };
    const Value* ties =
        combined(ReduceOp::Sum, [&](Term own, const Terms& at) { return cast(is_best(own, at), own.dtype()); });
    share([&](Term own, const Terms& at) { return zero_unless(is_best(own, at), read(g_, at) / read(ties, at)); });
  }

  // The product of the other factors, with the zeros counted apart.
  void multiply() {
    const auto is_zero = [](Term own) { return cast(eq(own, 0), own.dtype()); };
    const auto or_one = [](Term own) { return select(eq(own, 0), constant_like(own, 1), own); };
    const Value* zeros = combined(ReduceOp::Sum, [&](Term own, const Terms&) { return is_zero(own); });
    const Value* product = combined(ReduceOp::Prod, [&](Term own, const Terms&) { return or_one(own); });
    share([&](Term own, const Terms& at) {
      const Term g = read(g_, at), others = read(product, at) / or_one(own);
      return zero_unless(eq(read(zeros, at), is_zero(own)), keeping_zero(g, g * others));
    });
  }

  const Backward& backward_;
  Builder& b_ = backward_.builder;
  const Node& node_ = backward_.node;
  const Sweep& sweep_ = *node_.as<Sweep>();
  Value* g_ = lines(backward_.outputs[0].value);
};

}  // namespace

Value* product_before(Builder& builder, Value* lines) {
  const Value* running = scanned(builder, ReduceOp::Prod, lines);
  return builder.map(lines->type, [&](const Terms& i) {
    return select(gt(i[1], 0), read(running, with(i, 1, i[1] - 1)), Scalar::from_float(1, lines->dtype()));
  });
}

Value* product_after(Builder& builder, Value* lines) {
  return reversed(builder, product_before(builder, reversed(builder, lines)));
}

void through_sweep(const Backward& backward) {
  switch (backward.node.as<Sweep>()->kind) {
    case Sweep::Kind::Scan: return SweepGradient(backward).scan();
    case Sweep::Kind::Scatter: return SweepGradient(backward).scatter();
    case Sweep::Kind::Sort:
    case Sweep::Kind::Reinterpret: return;  // Positions and bits stop the flow, as integers do.
  }
}

}  // namespace heddle::autodiff
