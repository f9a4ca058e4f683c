#include "passes/common/contractions.h"

#include "passes/common/statements.h"

namespace heddle {

std::optional<Contraction> as_contraction(const Node& node) {
  std::optional<Contraction> product = node.as<Statement>() ? node.as<Statement>()->contraction : std::nullopt;
  if (!product) return std::nullopt;
  const Term body = body_of(node);
  product->a = body.operand(0);
  product->b = body.operand(1);
  return product;
}

Value* add_contraction(Builder& builder, DType dtype, const Contraction& product) {
  const auto& [batch, m, n, k, a, b, b_is_packed] = product;
  Value* result = builder.statement({dtype, {batch, m, n}}, {a * b, ReduceOp::Sum, {k}});
  record_contraction(builder.graph(), *result->producer, b_is_packed);
  return result;
}

void set_operands(Graph& graph, Node* node, const Contraction& product) {
  Builder builder(graph, node->origin);
  if (product != as_contraction(*node))
    replace_node(graph, node, add_contraction(builder, node->outputs[0]->dtype(), product));
}

bool is_worth_tiling(const Graph& graph, const Contraction& product) {
  return product.n.high() > 1 && (product.m.high() > 1 || reads_only_constants(graph, product.b));
}

void record_contraction(const Graph& graph, Node& node, bool b_is_packed) {
  if (!is_sum_of_products(node)) return;
  auto& statement = std::get<Statement>(node.operation);
  const Dims& shape = node.outputs[0]->shape();
  if (shape.size() != 3 || statement.reduced.size() != 1) return;
  const Term a = statement.body.operand(0), b = statement.body.operand(1);
  if (uses_index(a, Contraction::kN) || uses_index(b, Contraction::kM)) return;
  statement.contraction = {shape[0], shape[1], shape[2], statement.reduced[0], a, b, b_is_packed};
  if (!is_worth_tiling(graph, *as_contraction(node))) statement.contraction.reset();
}

}  // namespace heddle
