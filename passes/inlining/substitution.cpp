#include "passes/inlining/substitution.h"

#include <algorithm>

#include "compiler/terms/linear.h"
#include "compiler/terms/sizes.h"
#include "passes/common/contractions.h"
#include "passes/common/half_floats.h"
#include "passes/common/statements.h"

namespace heddle {
namespace {

// A check that fails gives the subscript 0. If the axis is empty there is no such element, and the map's body is not
// safe to compute there.
bool may_check_empty_axis(Term read) {
  const auto may_be_empty = [](Term term) { return term.kind() == TermKind::Checked && term.extent().low() == 0; };
  return read.has(TermKind::Checked) && std::ranges::any_of(subterms(read), may_be_empty);
}

// A statement's reads may be in range only by a requirement on a measured size of an input, which is checked once that
// size is known. So with its new body the statement must still run after the size's definer.
bool still_waits(const Graph& graph, const Node& node, Term body) {
  Terms awaited;
  for (const Value* input : node.inputs) add_sizes(awaited, input->shape());
  std::erase_if(awaited, [&](Term size) { return !graph.definer_of(size); });
  if (awaited.empty()) return true;
  Terms kept = sizes_in(body);
  add_sizes(kept, domain_of(node));
  for (const Term read : reads_of(body)) add_sizes(kept, graph.source_of(read)->shape());
  return std::ranges::all_of(awaited, [&](Term size) { return std::ranges::count(kept, size) > 0; });
}

}  // namespace

const Statement* inlinable_map(const Value* value) {
  const Statement* statement = as_map(value->producer);
  if (!statement || statement->is_staged) return nullptr;
  return subterms(statement->body).size() <= kLargestInlined ? statement : nullptr;
}

Term copied_read(const Value* value) {
  const Term body = inlinable_map(value)->body;
  return reads_of(body).size() == 1 ? as_read(body) : Term();
}

bool is_lookup(const Value* value) {
  const Term body = inlinable_map(value)->body;
  return as_read(body) && as_read(body).dtype() == value->dtype() && reads_of(body).size() > 1;
}

int64_t cost_of(Term body) {
  int64_t cost = 0;
  for (const Term term : subterms(body)) {
    if (term.kind() == TermKind::Read) cost += 1;
    if (term.kind() == TermKind::Apply && !is_bounded(term) && !is_of_sizes(term)) cost += info(term.op()).cost;
  }
  return cost;
}

Term inline_reads(const Graph& graph, Term body, const ValueTest& chosen, const ValueTest& stays_wide) {
  return transform_reads(body, [&](Term term) {
    const Value* value = graph.source_of(term);
    if (!inlinable_map(value) || may_check_empty_axis(term) || !chosen(value)) return term;
    const Term inlined = substitute(body_of(*value->producer), subscripts_of(term));
    // A map that ignores a subscript would drop its check.
    const Terms kept = term.has(TermKind::Checked) ? subterms(inlined) : Terms();
    for (const Term part : kept.empty() ? Terms() : subterms(term)) {
      if (part.kind() == TermKind::Checked && std::ranges::count(kept, part) == 0) return term;
    }
    const DType dtype = value->dtype();
    if (!is_storage_only(dtype) || (is_half(dtype) && stays_wide && stays_wide(value))) return inlined;
    return rounded_to(inlined, dtype);
  });
}

void change_bodies(Graph& graph, const std::function<Term(const Node&, Term)>& change) {
  // Inlining may not give one statement more reads than this, since a kernel takes only so many operands.
  constexpr size_t kMostReads = 128;
  for (Node* node : graph.nodes()) {
    if (!node->as<Statement>()) continue;
    const Term body = body_of(*node), changed = change(*node, body);
    if (changed == body || reads_of(changed).size() > std::max(kMostReads, reads_of(body).size())) continue;
    if (!still_waits(graph, *node, changed)) continue;
    const Values inputs = node->inputs;
    // Inlining may make a contraction, as of a Mul and a ReduceSum, or undo one, as a factor of 1 does.
    record_contraction(graph, *replace_body(graph, node, changed));
    // Later choices count uses, so a producer that was absorbed must go now.
    for (const Value* input : inputs) {
      if (!input->is_used() && inlinable_map(input) && !input->producer->erased) graph.erase(input->producer);
    }
  }
  remove_dead_nodes(graph);
}

}  // namespace heddle
