#include "passes/quantisation/integer_products.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <unordered_map>

#include "compiler/builder/idioms.h"
#include "passes/common/statements.h"
#include "passes/quantisation/parameters.h"

namespace heddle {
namespace {

// An f32 term is `f32(whole) * scale`, where `whole` is an i32 that fits an i16.
struct Dequantised {
  Term whole;
  Term scale = Scalar::from_float(1, DType::F32);

  bool is_unscaled() const { return scale == constant_like(scale, 1); }
};

// Whether an integer is a byte from memory, perhaps widened and less a zero point.
bool is_centred_byte(Term term) {
  if (term.is(ScalarOp::Sub)) term = term.operand(0);
  if (term.kind() == TermKind::Cast) term = term.operand(0);
  return term.kind() == TermKind::Read && is_byte(term.dtype());
}

// An f32 term as an i32, if it is a whole number that fits an i16. Else null.
Term as_short(Term term) {
  const Term whole = term.kind() == TermKind::Cast ? term.operand(0) : cast(term, DType::I32);
  if (!is_integer(whole.dtype()) || whole.dtype() == DType::U64 || !fits(whole.range(), DType::I16)) return {};
  return cast(whole, DType::F32) == term ? cast(whole, DType::I32) : Term();
}

class DequantisedFinder {
 public:
  explicit DequantisedFinder(Graph& graph) : graph_(graph) {}

  std::optional<Dequantised> in(Term term, int depth = 0) {
    constexpr int kDeepest = 16;
    if (term.dtype() != DType::F32 || depth == kDeepest) return {};
    if (as_read(term)) return in_map(as_read(term), depth);
    if (term.kind() == TermKind::Cast) {
      return is_centred_byte(term.operand(0)) && as_short(term) ? std::optional(Dequantised{as_short(term)})
                                                                : std::nullopt;
    }
    if (term.is(ScalarOp::Select) && term.operand(2) == constant_like(term, 0)) {
      const auto found = in(term.operand(1), depth + 1);
      // The scale will be read where the condition is false too.
      if (!found || (indices_in(found->scale) & indices_in(term.operand(0))) != 0) return {};
      return Dequantised{zero_unless(term.operand(0), found->whole), found->scale};
    }
    if (term.is(ScalarOp::Sub) && as_short(term.operand(1))) {
      const auto found = in(term.operand(0), depth + 1);
      const Term whole = found && found->is_unscaled() ? found->whole - as_short(term.operand(1)) : Term();
      return whole && fits(traced_range(graph_, whole), DType::I16) ? std::optional(Dequantised{whole}) : std::nullopt;
    }
    const int sides = term.is(ScalarOp::Mul) ? 2 : term.is(ScalarOp::Div) ? 1 : 0;
    for (int side = 0; side < sides; ++side) {
      if (const auto found = in(term.operand(side), depth + 1)) {
        return Dequantised{found->whole, apply(term.op(), found->scale, term.operand(1 - side))};
      }
    }
    return {};
  }

 private:
  std::optional<Dequantised> in_map(Term element, int depth) {
    const Value* value = graph_.source_of(element);
    // A small float's rounding is a quantisation of its own, and far too coarse to drop.
    if (!as_map(value->producer) || is_small(value->dtype()) || element.has(TermKind::Checked)) return {};
    if (!maps_.contains(value)) {
      auto found = in(body_of(*value->producer), depth + 1);
      if (found && found->scale.has(TermKind::Checked)) found.reset();
      if (found) {
        const Value* wholes =
            Builder(graph_, value->producer->origin).statement({DType::I16, value->shape()}, {found->whole});
        found->whole = cast(read(wholes, indices(value->shape())), DType::I32);
      }
      maps_[value] = found;
    }
    const std::optional<Dequantised>& found = maps_.at(value);
    if (!found) return {};
    return Dequantised{substitute(found->whole, subscripts_of(element)),
                       substitute(found->scale, subscripts_of(element))};
  }

  Graph& graph_;
  std::unordered_map<const Value*, std::optional<Dequantised>> maps_;  // At each one's own indices.
};

// The product of the sum's two dequantised factors, with any that are the same at each step in its scale.
std::optional<Dequantised> as_integer_product(const Node& node, DequantisedFinder& finder) {
  constexpr size_t kMostFactors = 8;
  const auto varies = [&](Term term) { return indices_in(term) >> node.outputs[0]->rank() != 0; };
  Terms pending = {body_of(node)}, wholes;
  Dequantised product;
  for (size_t next = 0; next < pending.size(); ++next) {
    const Term factor = pending[next];
    if (!varies(factor)) {
      product.scale = product.scale * factor;
    } else if (factor.is(ScalarOp::Mul) && pending.size() < kMostFactors) {
      pending.insert(pending.end(), {factor.operand(0), factor.operand(1)});
    } else if (const auto found = finder.in(factor); found && !varies(found->scale)) {
      wholes.push_back(found->whole);
      product.scale = product.scale * found->scale;
    } else {
      return {};
    }
  }
  if (wholes.size() != 2) return {};
  product.whole = wholes[0] * wholes[1];
  return product;
}

bool cannot_overflow(const Graph& graph, Term step, Dim steps) {
  const Range range = traced_range(graph, step);
  return steps.high() <= Scalar::highest(DType::I32).as_int() / std::max({-range.low, range.high, int64_t{1}});
}

}  // namespace

void make_integer_products(Graph& graph) {
  DequantisedFinder finder(graph);
  for (Node* node : graph.nodes()) {
    if (!is_sum_of_products(*node) || widened(node->outputs[0]->dtype()) != DType::F32 || node->outputs[0]->is_const)
      continue;
    const auto product = as_integer_product(*node, finder);
    const Dims reduced = node->as<Statement>()->reduced, shape = node->outputs[0]->shape();
    if (!product || !cannot_overflow(graph, product->whole, element_count(reduced))) continue;
    Builder builder(graph, node->origin);
    const Value* sums = builder.statement({DType::I32, shape}, {product->whole, ReduceOp::Sum, reduced});
    const Term scaled =
        cast(read(sums, indices(shape)), DType::F32) * with_constants_tabulated(builder, product->scale);
    // A sum of nothing is 0 whatever the scale.
    replace_statement(graph, node, {zero_unless(lt(0, element_count(reduced)), scaled)});
  }
  remove_dead_nodes(graph);
}

}  // namespace heddle
