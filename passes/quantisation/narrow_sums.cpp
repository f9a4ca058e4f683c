#include "passes/quantisation/narrow_sums.h"

#include <algorithm>

#include "passes/common/statements.h"
#include "passes/quantisation/parameters.h"

namespace heddle {
namespace {

// The cast goes down to the Reads. These ops give the same low 32 bits either way.
Term in_32_bits(Term term) {
  using enum ScalarOp;
  if (term.is(Select)) return select(term.operand(0), in_32_bits(term.operand(1)), in_32_bits(term.operand(2)));
  if (term.is(Add) || term.is(Sub) || term.is(Mul))
    return apply(term.op(), in_32_bits(term.operand(0)), in_32_bits(term.operand(1)));
  return cast(term, DType::I32);
}

// The body with the Casts that feed it done in place.
Term with_casts_inlined(const Graph& graph, Term body) {
  return transform_reads(body, [&](Term element) {
    const Node* producer = graph.source_of(element)->producer;
    const Term widening = element.dtype() == DType::I64 && as_map(producer) ? body_of(*producer) : Term();
    const bool is_cast = widening && widening.kind() == TermKind::Cast && widening.operand(0).kind() == TermKind::Read;
    return is_cast && !element.has(TermKind::Checked) ? substitute(widening, subscripts_of(element)) : element;
  });
}

}  // namespace

void narrow_sums(Graph& graph) {
  for (Node* node : graph.nodes()) {
    if (!is_sum_of_products(*node) || node->outputs[0]->dtype() != DType::I64) continue;
    const Term body = with_casts_inlined(graph, body_of(*node));
    const Dims reduced = node->as<Statement>()->reduced, shape = node->outputs[0]->shape();
    const Range range = body.range();
    const auto is_short = [](Term factor) { return factor.has(TermKind::Read) && fits(factor.range(), DType::I16); };
    if (!body.is(ScalarOp::Mul) || !std::ranges::all_of(body.operands(), is_short)) continue;
    const int64_t largest = std::max({-range.low, range.high, int64_t{1}});
    if (element_count(reduced).high() > Scalar::highest(DType::I32).as_int() / largest) continue;
    const Value* sums =
        Builder(graph, node->origin).statement({DType::I32, shape}, {in_32_bits(body), ReduceOp::Sum, reduced});
    replace_statement(graph, node, {cast(read(sums, indices(shape)), DType::I64)});
  }
  remove_dead_nodes(graph);
}

}  // namespace heddle
