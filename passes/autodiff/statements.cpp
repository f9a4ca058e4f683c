// The gradient of an index statement: that of its reduction, then of its body, then of each read.
#include "passes/common/statements.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>

#include "compiler/builder/idioms.h"
#include "passes/autodiff/inversion.h"
#include "passes/autodiff/primitives.h"

namespace heddle::autodiff {
namespace {

// A longer chain of selects starts afresh, or each map along it would test them all.
constexpr size_t kMostGuards = 8;
// Each order of derivative makes terms a few times larger.
constexpr size_t kLargestBody = 20'000;

// Whether every kernel that evaluates it gets the same bits.
bool is_copy(Term term) {
  if (!term.is(ScalarOp::Select)) return term.kind() == TermKind::Constant || as_read(term);
  return !term.operand(0).has(TermKind::Read) && is_copy(term.operand(1)) && is_copy(term.operand(2));
}

// Whether some subscript moves both with the result and with the reduction.
bool slides(Term body, int rank) {
  const auto is_window = [&](Term subscript) {
    const IndexSet used = indices_in(subscript);
    return (used & (only(rank) - 1)) != 0 && used >> rank != 0;
  };
  return std::ranges::any_of(reads_of(body),
                             [&](Term read) { return std::ranges::any_of(read.operands(), is_window); });
}

// A contraction can't test each of its products. But where a select has left out whole lines of the result, as a mask
// of rows does, the same lines of a factor can be zeroed beforehand. This gives a read of such a copy, or the factor.
Term without_unused_lines(Builder& builder, Term factor, const Terms& guards) {
  const Term element = as_read(factor);
  if (!element) return factor;
  const Value* tensor = builder.graph().source_of(element);
  Terms own(2 * kMaxRank);  // The tensor's indices, by the statement's.
  for (int axis = 0; axis < tensor->rank(); ++axis) {
    const Term subscript = element.operand(axis);
    if (subscript == 0) continue;
    if (subscript.kind() != TermKind::Index || subscript.extent() != tensor->shape()[axis]) return factor;
    own[subscript.id()] = index(axis, subscript.extent());
  }
  Terms kept;
  for (const Term guard : guards) {
    if ((indices_in(guard) & ~indices_in(element)) != 0) break;
    kept.push_back(substitute(guard, own));
  }
  if (std::ranges::none_of(kept, [](Term guard) { return guard.has(TermKind::Read); })) return factor;
  return read(builder.map(tensor->type, [&](const Terms& i) { return or_zero(kept, read(tensor, i)); }),
              subscripts_of(element));
}

// Where no select tells which lines the loss ignores, the gradient of the sum does, at run time. This gives a read of a
// copy of the element's tensor, with 0 for each NaN or infinity that meets only zeros of that gradient. Finite elements
// stay, so that the product can be differentiated again.
Term without_ignored_nans(const Backward& backward, Term element) {
  Builder& builder = backward.builder;
  const Value *tensor = builder.graph().source_of(element), *gradient = backward.outputs[0].value;
  const Terms subscripts = subscripts_of(element);
  if (std::ranges::any_of(subscripts, [](Term subscript) { return subscript.has(TermKind::Read); })) return element;
  const IndexSet used = indices_in(element);
  Dims extents = domain_of(backward.node), across;
  Terms at = indices(gradient->shape());
  for (int id = 0; id < std::ssize(extents); ++id) {
    if ((used & only(id)) != 0 || extents[id] == 1) continue;
    if (id < gradient->rank()) {
      at[id] = index(gradient->rank() + static_cast<int>(across.size()), extents[id]);
      across.push_back(extents[id]);
    }
    extents[id] = 1;
  }
  const std::optional<Inverse> inverse = Inverse::of(subscripts, tensor->shape(), extents);
  if (!inverse) return element;

  const Value* live_lines = builder.statement({DType::F32, part(extents, 0, gradient->rank())},
                                              {cast(ne(read(gradient, at), 0), DType::F32), ReduceOp::Max, across});
  Term live =
      or_zero(joined(inverse->in_range, inverse->matches), (*inverse)(read(live_lines, indices(live_lines->shape()))));
  if (!inverse->free.empty()) {
    live = read(builder.statement({DType::F32, tensor->shape()}, {live, ReduceOp::Max, inverse->free}),
                indices(tensor->shape()));
  }
  const Term x = read(tensor, indices(tensor->shape()));
  const Term is_kept = ne(live, 0) | lt(apply(ScalarOp::Abs, x), constant_like(x, INFINITY));
  return read(builder.statement(tensor->type, {.body = zero_unless(is_kept, x), .is_staged = true}), subscripts);
}

// The position among the node's inputs of the value that has this id, or their number.
size_t position_of(const Node& node, ValueId id) {
  return std::ranges::find(node.inputs, static_cast<int>(id), &Value::id) - node.inputs.begin();
}

// The value of each share of a sum, in the form that a contraction can compute.
Terms plain_products(const Backward& backward, Term body, const Guarded& seed,
                     const std::function<bool(ValueId)>& is_wanted) {
  Builder& builder = backward.builder;
  const Terms& guards = backward.outputs[0].guards;
  const auto cleaned = [&](Term element) {
    const size_t position = position_of(backward.node, element.value_id());
    const bool is_undefined = position < backward.undefined.size() && backward.undefined[position];
    return is_undefined ? without_ignored_nans(backward, element) : element;
  };
  Terms products;
  for (const Share& share : differentiate(body, seed, Term(), Zeros::Multiply, is_wanted)) {
    const Term value = transform_reads(share.gradient.value, cleaned);
    const bool is_bare = value.is(ScalarOp::Mul) && value.operand(0) == seed.value;
    products.push_back(is_bare ? seed.value * without_unused_lines(builder, value.operand(1), guards) : value);
  }
  return products;
}

class Reduction {
 public:
  Reduction(Builder& builder, const Node& node)
      : builder_(builder), statement_(*node.as<Statement>()), body_(body_of(node)), shape_(node.outputs[0]->shape()) {}

  // The gradient of the body at each step, given that of the result.
  Term through(Term g) {
    switch (*statement_.reduction) {
      case ReduceOp::Sum: return g;
      case ReduceOp::Prod: {
        Value* factors = stored();
        const Term before = at_step(product_before(builder_, factors));
        return keeping_zero(g, g * (before * at_step(product_after(builder_, factors))));
      }
      case ReduceOp::Min:
      case ReduceOp::Max: return through_extreme(g);
    }
    HEDDLE_UNREACHABLE();
  }

 private:
  Value* stored() {
    return builder_.map({body_.dtype(), {size_, steps_, 1}}, [&](const Terms& at) {
      return substitute(body_, joined(unflatten(at[0], shape_), unflatten(at[1], statement_.reduced)));
    });
  }

  Term at_step(const Value* lines) const { return read(lines, {flatten(i_, shape_), step_, 0}); }

  Term reduced(ReduceOp op, Term body) {
    return read(builder_.statement({body.dtype(), shape_}, {body, op, statement_.reduced}), i_);
  }

  // As in PyTorch, a pooling window's first extreme takes the whole gradient, and other ties share it.
  Term through_extreme(Term g) {
    const Term x = is_copy(body_) ? body_ : at_step(stored());
    const Term is_best = eq(x, reduced(*statement_.reduction, x)) | is_nan(x);
    if (!slides(body_, static_cast<int>(shape_.size()))) {
      return zero_unless(is_best, g / reduced(ReduceOp::Sum, cast(is_best, g.dtype())));
    }
    const DType dtype = steps_.high() < Scalar::highest(DType::I32).as_int() ? DType::I32 : DType::I64;
    return zero_unless(eq(reduced(ReduceOp::Min, cast(select(is_best, step_, steps_), dtype)), cast(step_, dtype)), g);
  }

  Builder& builder_;
  const Statement& statement_;
  const Term body_;
  const Dims& shape_;
  const Terms i_ = indices(shape_);
  const Term step_ = flatten(indices(statement_.reduced, static_cast<int>(shape_.size())), statement_.reduced);
  const Dim size_ = element_count(shape_);
  const Dim steps_ = element_count(statement_.reduced);
};

}  // namespace

void through_statement(const Backward& backward) {
  const auto& [builder, node, outputs, wanted, undefined, give, is_cyclic] = backward;
  const Statement& statement = *node.as<Statement>();
  const Value* result = node.outputs[0];
  const Terms i = indices(result->shape());
  const Term body = body_of(node), g = read(outputs[0].value, i);
  if (subterms(body).size() > kLargestBody) {
    fail_input(node.origin.location, "{}: a formula of more than {} terms is too large to differentiate",
               node.origin.label, kLargestBody);
  }

  Guarded seed{.value = statement.reduction ? Reduction(builder, node).through(g) : g};
  if (!statement.reduction && outputs[0].guards.size() <= kMostGuards) seed.guards = outputs[0].guards;
  const auto is_wanted = [&](ValueId id) { return backward.wanted[position_of(backward.node, id)]; };
  const Term stored = statement.reduction ? Term() : read(result, i);
  const std::vector<Share> shares = differentiate(body, seed, stored, Zeros::Stay, is_wanted);
  const Terms products =
      statement.reduction == ReduceOp::Sum ? plain_products(backward, body, seed, is_wanted) : Terms(shares.size());
  for (size_t n = 0; n < shares.size(); ++n) {
    const Share& share = shares[n];
    const size_t idle_guards = share.gradient.value == g ? seed.guards.size() : 0;
    const Steps steps{domain_of(node), products[n], idle_guards, !is_cyclic[position_of(node, share.read.value_id())]};
    give(builder.graph().source_of(share.read), spread(builder, share, steps));
  }
}

}  // namespace heddle::autodiff
