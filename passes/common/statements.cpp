#include "passes/common/statements.h"

#include <algorithm>
#include <set>

#include "compiler/builder/builder.h"
#include "compiler/builder/idioms.h"
#include "compiler/terms/bounds.h"
#include "compiler/terms/linear.h"
#include "passes/common/axes.h"
#include "passes/common/copies.h"

namespace heddle {

Term body_of(const Node& statement) {
  const auto of_value = [&](Term term) { return read(statement.inputs[term.id()], subscripts_of(term)); };
  return transform_reads(statement.as<Statement>()->body, of_value);
}

Node* replace_statement(Graph& graph, Node* node, Statement statement) {
  return replace_node(graph, node,
                      Builder(graph, node->origin).statement(node->outputs[0]->type, std::move(statement)));
}

Node* replace_body(Graph& graph, Node* node, Term body) {
  const Statement& old = *node->as<Statement>();
  return replace_statement(graph, node, {body, old.reduction, old.reduced, old.is_staged});
}

Node* replace_node(Graph& graph, Node* node, Value* value) {
  value->name = node->outputs[0]->name;
  replace_outputs(graph, node, {value});
  return value->producer;
}

Value* with_dims(Builder& builder, Value* value, const Dims& dims) {
  return dims == value->shape() ? value : builder.map({value->dtype(), dims}, elements_of(value));
}

bool waits_for(const Graph& graph, const Node& node, const Node& other) {
  std::vector<bool> seen(graph.node_limit());
  for (std::vector<const Node*> pending = {&node}; !pending.empty();) {
    const Node* next = pending.back();
    pending.pop_back();
    if (next == &other) return true;
    for (const Node* earlier : graph.predecessors(*next)) {
      if (!seen[earlier->id]) pending.push_back(earlier);
      seen[earlier->id] = true;
    }
  }
  return false;
}

const Statement* as_map(const Node* node) {
  const auto* statement = node ? node->as<Statement>() : nullptr;
  return statement && !statement->reduction ? statement : nullptr;
}

bool is_sum_of_products(const Node& node) {
  const auto* statement = node.as<Statement>();
  return statement && statement->reduction == ReduceOp::Sum && statement->body.is(ScalarOp::Mul);
}

Dims domain_of(const Node& statement) {
  return joined(statement.outputs[0]->shape(), statement.as<Statement>()->reduced);
}

IndexSet indices_in(Term term) {
  IndexSet set = 0;
  for (const Term each : subterms(term)) set |= each.kind() == TermKind::Index ? only(each.id()) : 0;
  return set;
}

std::pair<Term, Term> split_product(Term term, IndexSet set, int depth) {
  constexpr int kDeepest = 4;
  if ((indices_in(term) & set) == 0) return {term, {}};
  if (!term.is(ScalarOp::Mul) || depth == kDeepest) return {{}, term};
  const auto [a0, b0] = split_product(term.operand(0), set, depth + 1);
  const auto [a1, b1] = split_product(term.operand(1), set, depth + 1);
  const auto times = [](Term x, Term y) { return x && y ? x * y : x ? x : y; };
  return {times(a0, a1), times(b0, b1)};
}

Terms reads_of(Term term) {
  Terms reads = subterms(term);
  std::erase_if(reads, [](Term each) { return each.kind() != TermKind::Read; });
  return reads;
}

Terms subscripts_of(Term read) { return {read.operands().begin(), read.operands().end()}; }

Term offset_of(const Graph& graph, Term read) { return flatten(subscripts_of(read), graph.source_of(read)->shape()); }

bool is_read_of(Term term, const Value* value) {
  return term.kind() == TermKind::Read && term.value_id() == ValueId{value->id};
}

bool reads_safely(const Graph& graph, Term term) {
  return std::ranges::all_of(reads_of(term), [&](Term read) {
    return std::ranges::equal(read.operands(), graph.source_of(read)->shape(), is_within);
  });
}

bool reads_only_constants(const Graph& graph, Term term) {
  return std::ranges::all_of(reads_of(term), [&](Term read) { return graph.source_of(read)->is_const; });
}

Term as_read(Term term) {
  if (term.kind() == TermKind::Cast && is_storage_only(term.operand(0).dtype())) term = term.operand(0);
  return term.kind() == TermKind::Read ? term : Term();
}

int64_t bytes_read(const Graph& graph, Term term) {
  std::set<ValueId> seen;
  int64_t bytes = 0;
  for (const Term read : reads_of(term)) {
    if (seen.insert(read.value_id()).second) bytes += graph.source_of(read)->type.usual().bytes();
  }
  return bytes;
}

bool runs_along_memory(const Graph& graph, const Node& node, Term body) {
  const Terms reads = reads_of(body);
  if (reads.empty()) return true;
  const Term largest =
      std::ranges::max(reads, {}, [&](Term read) { return graph.source_of(read)->type.size().usual(); });
  const std::vector<StridedPart> parts = parts_by_stride(offset_of(graph, largest));
  const auto finest = parts.empty() ? std::nullopt : as_digit(parts.back().atom);
  return !finest || finest->index.id() >= node.outputs[0]->rank();
}

}  // namespace heddle
