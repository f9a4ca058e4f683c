#include "passes/products/join_weights.h"

#include <algorithm>

#include "passes/common/contractions.h"
#include "passes/common/statements.h"
#include "passes/convolution/convolution.h"
#include "passes/inlining/substitution.h"
#include "passes/products/pack_codes.h"

namespace heddle {
namespace {

using enum Contraction::Axis;

// Whether an operand reads a constant that can be replaced by a part of a larger one.
bool can_join_weight(const Graph& graph, Term operand) {
  const Term weight = read_behind(operand);
  if (!weight || weight.has(TermKind::Checked) || reads_of(weight).size() > 1) return false;
  // A weight with another use would be held twice. The sums of an integer weight's columns don't keep it.
  const auto holds_it = [&](const Use& use) {
    return !is_integer(weight.dtype()) || !use.node->as<Statement>() || !use.node->outputs[0]->is_const;
  };
  return graph.source_of(weight)->is_const && std::ranges::count_if(graph.source_of(weight)->uses, holds_it) <= 1;
}

bool have_like_weights(const JoinableProduct& a, const JoinableProduct& b) {
  if (!a.codes && !b.codes) return read_behind(a.product.b).dtype() == read_behind(b.product.b).dtype();
  const auto format = [](const Codes& codes) {
    return std::tuple(codes.code.range().low, codes.bits(), codes.zero.dtype(), codes.block, codes.rounding);
  };
  return a.codes && b.codes && format(*a.codes) == format(*b.codes);
}

// Weights that have been joined before are taken from their parts, so that they are copied once.
Term join_plain_weights(Builder& builder, std::span<const JoinableProduct> parts, Term n, const ColumnOrder& order) {
  const Contraction& first = parts[0].product;
  const auto only_copies = [](const Value* value) {
    return value->is_used_once() && cost_of(body_of(*value->producer)) <= kRoundTripCost;
  };
  const Term element = order(index(1, n.extent()), [&](size_t part, Term column) {
    const Term own = inline_reads(builder.graph(), parts[part].product.b, only_copies);
    return substitute(own, {Term(), Term(), column, index(0, first.k)});
  });
  // One weight in a new order would otherwise be taken for a view.
  const Value* weights = builder.statement({read_behind(first.b).dtype(), {first.k, n.extent()}},
                                           {.body = element, .is_staged = static_cast<bool>(as_read(element))});
  return cast(read(weights, {index(kK, first.k), n}), first.b.dtype());
}

// Codes are not copied here, since pack-codes will do that.
Term join_codes(std::span<const JoinableProduct> parts, Term n, const ColumnOrder& order) {
  Codes joined = *parts[0].codes;
  for (Term Codes::* member : {&Codes::code, &Codes::zero, &Codes::scale}) {
    joined.*member = order(n, [&](size_t part, Term column) {
      return substitute((*parts[part].codes).*member, {Term(), Term(), column});
    });
  }
  return joined.value();
}

}  // namespace

std::optional<JoinableProduct> as_joinable(const Graph& graph, Node* node, const Advice& advice) {
  const auto product = as_contraction(*node);
  if (!product || node->outputs[0]->is_const || product->batch != 1 || product->segments) return std::nullopt;
  // The joined weights are made once, so they can't depend on sizes.
  if (!product->n.is_fixed() || !product->k.is_fixed() || product->b.is_ranged()) return std::nullopt;
  // No vector of columns may straddle two products.
  if (!is_multiple(product->n, advice.column_multiple)) return std::nullopt;
  const std::optional<Codes> codes = packable_codes(graph, *product, advice);
  if (!codes && !can_join_weight(graph, product->b)) return std::nullopt;
  return JoinableProduct{node, *product, codes};
}

bool can_join(const JoinableProduct& a, const JoinableProduct& b, const PrecisionOf& precision_of) {
  return a.product.m == b.product.m && a.product.k == b.product.k && have_like_weights(a, b) &&
         a.node->origin.recomputes == b.node->origin.recomputes &&
         precision_of(a.node->origin) == precision_of(b.node->origin);
}

Value* add_joined_product(Builder& builder, std::span<const JoinableProduct> parts, int64_t columns,
                          const ColumnOrder& order) {
  const Contraction& first = parts[0].product;
  const Term n = index(kN, columns);
  const Term b = parts[0].codes ? join_codes(parts, n, order) : join_plain_weights(builder, parts, n, order);
  return add_contraction(builder, b.dtype(), {1, first.m, columns, first.k, first.a, b});
}

}  // namespace heddle
