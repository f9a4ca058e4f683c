// Ops that keep some of a tensor's elements, so that the lengths of their results depend on data.
#include "compiler/ops/builtin/compaction.h"
#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/statements.h"
#include "compiler/ops/control/loops.h"

namespace heddle::builtin {
namespace {

void non_zero(Expansion& e) {
  const Value* x = e.input(0);
  const Compaction found = compact(e, x->type.size(), [&](Term n) { return ne(read(x, unflatten(n, x->shape())), 0); });
  e.set_output(0, e.map({DType::I64, {x->rank(), found.count()}},
                        [&](const Terms& i) { return chosen(unflatten(found.position(i[1]), x->shape()), i[0]); }));
}

// The first operand as slices along `axis`, or without that attribute as single elements.
struct Slices {
  Value* x;
  int axis = 0;

  explicit Slices(Expansion& e) : x(e.input(0)) {
    if (e.has("axis")) {
      axis = axis_of(e);
    } else {
      x = reshaped(e, x, {x->type.size()});
    }
  }

  Dim count() const { return x->shape()[axis]; }
  Dim width() const { return element_count(with(x->shape(), axis, 1)); }
  // The subscripts of element `column` of a slice.
  Terms at(Term slice, Term column) const { return with(unflatten(column, with(x->shape(), axis, 1)), axis, slice); }
  // An entry of a list that names slices.
  Term named(const Value* list, Term n) const { return clamp(read(list, {n}), 0, count() - 1); }

  Value* taken(Builder& b, const Value* list) const {
    return b.map({x->dtype(), with(x->shape(), axis, list->shape()[0])},
                 [&](const Terms& i) { return read(x, with(i, axis, named(list, i[axis]))); });
  }
};

void compress(Expansion& e) {
  const Value* condition = of_rank(e, 1, 1);
  const Slices slices(e);
  const Dim length = minimum(condition->shape()[0], slices.count());
  e.set_output(0, slices.taken(e, compact(e, length, [&](Term n) { return read(condition, {n}); }).positions));
}

// The positions of a list's keys, smallest first. Ties keep their order.
Value* ascending(Builder& b, Value* keys) {
  if (keys->dtype() == DType::Bool) keys = converted(b, keys, DType::I32);
  return swept(b, {.kind = Sweep::Kind::Sort, .op = ReduceOp::Min}, {keys}, 0, 1, {DType::I64, keys->shape()});
}

// list[order[n]]
Value* permuted(Builder& b, const Value* list, const Value* order) {
  return b.map({list->dtype(), order->shape()},
               [&](const Terms& i) { return read(list, {clamp(read(order, i), 0, list->shape()[0] - 1)}); });
}

// The slices' numbers in dictionary order. Since ties keep their order, it is enough to sort by each of their elements
// in turn, from the last to the first.
Value* sorted_slices(Builder& b, const Slices& slices) {
  const Dim count = slices.count(), width = slices.width();
  if (width == 1) return ascending(b, reshaped(b, slices.x, {count}));
  Value* numbers = b.map({DType::I64, {count}}, [](const Terms& i) { return i[0]; });
  if (width == 0 || count == 0) return numbers;
  const auto pass = [&](const Iteration& iteration) {
    Builder& inner = iteration.builder;
    const Value *order = iteration.carried[0], *x = iteration.capture(slices.x);
    const Term column = width - 1 - clamp(read(iteration.number, {}), 0, width - 1);
    Value* keys = inner.map({x->dtype(), {count}},
                            [&](const Terms& i) { return read(x, slices.at(slices.named(order, i[0]), column)); });
    return IterationResult{.carried = {permuted(inner, order, ascending(inner, keys))}};
  };
  return add_loop(b, {.limit = spelled_out(b, {DType::I64}, {width}), .carried = {numbers}, .body = pass})[0];
}

// Where each run of equal slices starts in the sorted order. All NaNs count as equal.
Compaction runs_of(Builder& b, const Slices& slices, const Value* order) {
  const Value* differs =
      b.reduce({DType::Bool, {slices.count()}}, ReduceOp::Max, {slices.width()}, [&](const Terms& i, const Terms& k) {
        const auto element = [&](Term n) { return read(slices.x, slices.at(slices.named(order, n), k[0])); };
        const Term own = element(i[0]), before = element(maximum(i[0] - 1, 0));
        return ne(own, before) & ~(is_nan(own) & is_nan(before));
      });
  return compact(b, slices.count(), [&](Term n) { return eq(n, 0) | read(differs, {n}); });
}

void unique(Expansion& e) {
  const Slices slices(e);
  Value* order = sorted_slices(e, slices);
  const Compaction runs = runs_of(e, slices, order);
  Value* firsts = permuted(e, order, runs.positions);
  Value* counts = e.map(firsts->type, [&](const Terms& i) {
    return select(lt(i[0] + 1, runs.count()), runs.position(i[0] + 1), slices.count()) - runs.position(i[0]);
  });
  const Value* totals = permuted(e, runs.totals, inverted(e, order, slices.count()));
  Value* inverse = e.map({DType::I64, totals->shape()}, [&](const Terms& i) { return read(totals, i) - 1; });
  if (!flag(e, "sorted")) {
    Value* by_appearance = ascending(e, firsts);
    firsts = permuted(e, firsts, by_appearance);
    counts = permuted(e, counts, by_appearance);
    inverse = permuted(e, inverted(e, by_appearance, runs.count()), inverse);
  }
  e.set_output(0, slices.taken(e, firsts));
  e.set_output(1, firsts);
  e.set_output(2, inverse);
  e.set_output(3, counts);
}

constexpr Definition kSelectionOps[] = {
    {"NonZero", "X -> Y", "The subscripts of the elements that are not 0, with a row for each axis.", non_zero},
    {"Compress", "input condition:bool -> output; axis:i64",
     "The slices along an axis, or with no axis the elements, at which the condition holds. What lies past the end of "
     "either operand is left out.",
     compress},
    {"Unique", "X -> Y indices? inverse_indices? counts?; axis:i64 sorted=1",
     "The distinct slices along an axis, or with no axis the distinct elements, in ascending order or in that of their "
     "first appearance. All NaNs count as one value, which is the largest.",
     unique},
};

}  // namespace

void add_selections(Registry& registry) { add_all(registry, kSelectionOps); }

}  // namespace heddle::builtin
