#include "passes/common/contractions.h"

#include <algorithm>

#include "compiler/builder/idioms.h"
#include "passes/common/group_tables.h"
#include "passes/common/statements.h"

namespace heddle {

namespace {

Term with_replaced(Term root, Term old, Term other) {
  return transform(root, [&](Term term) { return term == old ? other : term; });
}

// Applies `change` to each of the product's terms.
Contraction with_terms(Contraction product, const std::function<Term(Term)>& change) {
  for (Term* term : {&product.a, &product.b}) *term = change(*term);
  if (product.segments)
    product.segments = {product.segments->axis, change(product.segments->begin), change(product.segments->end)};
  return product;
}

Term is_in_group(const SortedRows& sorted, Dim k) {
  return eq(sorted.group_at(index(Contraction::kK, k)), index(Contraction::kBatch, sorted.table.groups));
}

// The product with segments that a plain one spells out, if it does.
std::optional<Contraction> in_groups(Contraction product, const SortedRows& sorted) {
  const Term group = index(Contraction::kBatch, sorted.table.groups);
  if (product.batch == 1 && product.m == sorted.table.rows) {
    const Term own = sorted.group_at(index(Contraction::kM, product.m));
    product = with_terms(product, [&](Term term) { return with_replaced(term, own, group); });
    if (!uses_index(product.b, Contraction::kBatch)) return std::nullopt;
    product.batch = sorted.table.groups;
    product.segments = sorted.segments(Segments::Axis::Rows);
    return product;
  }
  if (product.batch != sorted.table.groups || product.k != sorted.table.rows) return std::nullopt;
  for (Term* factor : {&product.a, &product.b}) {
    if (!factor->is(ScalarOp::Select) || *factor != zero_unless(is_in_group(sorted, product.k), factor->operand(1)))
      return std::nullopt;
    *factor = factor->operand(1);
  }
  product.segments = sorted.segments(Segments::Axis::Terms);
  return product;
}

}  // namespace

std::optional<Contraction> as_contraction(const Node& node) {
  const std::optional<Contraction> product = node.as<Statement>() ? node.as<Statement>()->contraction : std::nullopt;
  if (!product) return std::nullopt;
  return with_terms(*product, [&](Term term) {
    return transform_reads(term, [&](Term part) { return read(node.inputs[part.id()], subscripts_of(part)); });
  });
}

Term body_of(const Graph& graph, const Contraction& product) {
  if (!product.segments) return product.a * product.b;
  const SortedRows sorted = *SortedRows::of(graph.source_of(reads_of(product.segments->begin)[0]));
  if (product.segments->axis == Segments::Axis::Rows)
    return substitute(product.a * product.b, {sorted.group_at(index(Contraction::kM, product.m))});
  return zero_unless(is_in_group(sorted, product.k), product.a) *
         zero_unless(is_in_group(sorted, product.k), product.b);
}

Value* add_contraction(Builder& builder, DType dtype, const Contraction& product) {
  const bool has_batch = !product.segments || product.segments->axis != Segments::Axis::Rows;
  Value* result = builder.statement({dtype, {has_batch ? product.batch : 1, product.m, product.n}},
                                    {body_of(builder.graph(), product), ReduceOp::Sum, {product.k}});
  record_contraction(builder.graph(), *result->producer, product.b_is_packed);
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
  const Term body = body_of(node);
  Contraction product{shape[0],        shape[1],        shape[2],   statement.reduced[0],
                      body.operand(0), body.operand(1), b_is_packed};
  for (const Value* input : node.inputs) {
    const std::optional<SortedRows> sorted = product.segments ? std::nullopt : SortedRows::of(input);
    if (sorted) product = in_groups(product, *sorted).value_or(product);
  }
  if (uses_index(product.a, Contraction::kN) || uses_index(product.b, Contraction::kM)) return;
  if (!product.segments && !is_worth_tiling(graph, product)) return;
  statement.contraction = with_terms(product, [&](Term term) {
    return transform_reads(term, [&](Term part) {
      const auto position = std::ranges::find(node.inputs, graph.source_of(part)) - node.inputs.begin();
      return read(static_cast<int>(position), part.dtype(), subscripts_of(part));
    });
  });
}

}  // namespace heddle
