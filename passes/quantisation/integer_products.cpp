#include "passes/quantisation/integer_products.h"

#include <algorithm>
#include <optional>

#include "compiler/builder/idioms.h"
#include "passes/common/statements.h"
#include "passes/quantisation/parameters.h"
#include "passes/quantisation/scaled_operands.h"

namespace heddle {
namespace {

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

// Its elements are i32s that fit an i16.
class DequantisedFinder final : public ScaledFinder {
 public:
  using ScaledFinder::ScaledFinder;

 private:
  std::optional<ScaledOperand> as_unscaled(Term term) const override {
    if (term.kind() != TermKind::Cast || !is_centred_byte(term.operand(0)) || !as_short(term)) return {};
    return ScaledOperand{as_short(term), DType::I16};
  }

  std::optional<ScaledOperand> less_zero(const ScaledOperand& operand, Term zero) const override {
    if (operand.scale != constant_like(zero, 1) || !as_short(zero)) return {};
    const Term whole = operand.element - as_short(zero);
    if (!fits(traced_range(graph(), whole), DType::I16)) return {};
    return ScaledOperand{whole, DType::I16};
  }
};

// The product of the sum's two dequantised factors, with any that are the same at each step in its scale.
std::optional<ScaledOperand> as_integer_product(const Node& node, DequantisedFinder& finder) {
  constexpr size_t kMostFactors = 8;
  const auto varies = [&](Term term) { return indices_in(term) >> node.outputs[0]->rank() != 0; };
  Terms pending = {body_of(node)}, wholes;
  ScaledOperand product{.dtype = DType::I32};
  for (size_t next = 0; next < pending.size(); ++next) {
    const Term factor = pending[next];
    if (!varies(factor)) {
      product.scale = product.scale * factor;
    } else if (factor.is(ScalarOp::Mul) && pending.size() < kMostFactors) {
      pending.insert(pending.end(), {factor.operand(0), factor.operand(1)});
    } else if (const auto found = finder.in(factor); found && !varies(found->scale)) {
      wholes.push_back(found->element);
      product.scale = product.scale * found->scale;
    } else {
      return {};
    }
  }
  if (wholes.size() != 2) return {};
  product.element = wholes[0] * wholes[1];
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
    if (!product || !cannot_overflow(graph, product->element, element_count(reduced))) continue;
    Builder builder(graph, node->origin);
    const Value* sums = builder.statement({DType::I32, shape}, {product->element, ReduceOp::Sum, reduced});
    const Term scaled =
        cast(read(sums, indices(shape)), DType::F32) * with_constants_tabulated(builder, product->scale);
    // A sum of nothing is 0 whatever the scale.
    replace_statement(graph, node, {zero_unless(lt(0, element_count(reduced)), scaled)});
  }
  remove_dead_nodes(graph);
}

}  // namespace heddle
