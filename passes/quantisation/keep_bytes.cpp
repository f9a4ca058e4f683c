#include "passes/quantisation/keep_bytes.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "passes/common/statements.h"
#include "passes/inlining/substitution.h"
#include "passes/quantisation/parameters.h"
#include "passes/quantisation/quantiser.h"

namespace heddle {
namespace {

// The Read of a byte, if the term is that byte less a zero point, as a float, times a scale. Else null.
Term dequantised_byte(Term term) {
  if (term.is(ScalarOp::Mul)) term = term.operand(0);
  if (term.kind() != TermKind::Cast || !is_float(term.dtype())) return {};
  term = term.operand(0);
  if (term.is(ScalarOp::Sub)) term = term.operand(0);
  if (term.kind() == TermKind::Cast) term = term.operand(0);
  return term.kind() == TermKind::Read && is_byte(term.dtype()) ? term : Term();
}

bool is_dequantisation(const Value* value) {
  const Term body = inlinable_map(value)->body;
  // A sum of bytes, as in an average pool, may widen them in a map of its own.
  const bool widens = value->dtype() == DType::I32 && dequantised_byte(cast(body, DType::F32));
  return !value->is_const && (widens || dequantised_byte(body)) && !body.has(TermKind::Checked) &&
         cost_of(body) <= kRoundTripCost;
}

// Whether the node is a product, or a view that one reads. The floats are then stored, and best in their own order.
bool multiplies(const Node& node, int depth = 0) {
  constexpr int kDeepest = 4;
  if (is_sum_of_products(node)) return true;
  if (depth == kDeepest || !as_map(&node) || !as_read(as_map(&node)->body)) return false;
  return std::ranges::any_of(node.outputs[0]->uses, [&](const Use& use) { return multiplies(*use.node, depth + 1); });
}

Term with_dequantisations(const Graph& graph, const Node& node, Term body) {
  if (multiplies(node)) return body;
  const IndexSet all = indices_in(body);
  // One that is broadcast, such as a gate for each channel, is small, and would be dequantised again and again.
  return inline_reads(graph, body, [&](const Value* value) {
    const auto is_broadcast = [&](Term read) { return is_read_of(read, value) && indices_in(read) != all; };
    return is_dequantisation(value) && std::ranges::none_of(reads_of(body), is_broadcast);
  });
}

// A term's value where its one Read is this element.
Scalar value_at(Term term, Scalar element) {
  if (term.kind() == TermKind::Read) return element;
  if (term.kind() == TermKind::Constant) return term.value();
  if (term.kind() == TermKind::Cast) return value_at(term.operand(0), element).to(term.dtype());
  std::vector<Scalar> operands;
  for (const Term operand : term.operands()) operands.push_back(value_at(operand, element));
  return evaluate(term.op(), operands);
}

// Moves a quantisation back towards the dequantisations before it. It never falls as its operand rises, so it may be
// done before a maximum or a minimum as well as after.
class ByteMover {
 public:
  ByteMover(Graph& graph, const Quantiser& quantiser) : graph_(graph), quantiser_(quantiser) {}

  // The quantiser's body with no floats in it, or null.
  Term run() { return bytes_for(is_scaled_ ? quantiser_.real.operand(0) : quantiser_.real); }

 private:
  Term quantised(Term real) const {
    return quantiser_.of(is_scaled_ ? apply(quantiser_.real.op(), real, quantiser_.real.operand(1)) : real);
  }

  Term bytes_for(Term real) {
    if (--budget_ < 0) return {};
    if (real.kind() == TermKind::Constant) return std::isnan(real.value().as_float()) ? Term() : quantised(real);
    if (real.kind() == TermKind::Read) return bytes_for_value(real);
    if (!real.is(ScalarOp::Select) && !real.is(ScalarOp::Min) && !real.is(ScalarOp::Max)) return round_trip(real);
    const Term a = bytes_for(real.operand(real.is(ScalarOp::Select) ? 1 : 0));
    const Term b = a ? bytes_for(real.operands().back()) : Term();
    if (!b) return {};
    return real.is(ScalarOp::Select) ? select(real.operand(0), a, b) : apply(real.op(), a, b);
  }

  Term bytes_for_value(Term element) {
    const Value* value = graph_.source_of(element);
    const auto* statement = value->producer ? value->producer->as<Statement>() : nullptr;
    if (!statement || !value->is_used_once()) return {};
    if (statement->reduction == ReduceOp::Sum || statement->reduction == ReduceOp::Prod) return {};
    const Term body = bytes_for(body_of(*value->producer));
    if (!body) return {};
    Builder builder(graph_, value->producer->origin);
    return read(builder.statement({quantiser_.dtype, value->shape()}, {body, statement->reduction, statement->reduced}),
                subscripts_of(element));
  }

  // The byte that a term dequantises, if quantising gives it back whichever it is.
  Term round_trip(Term real) const {
    const Term byte = dequantised_byte(real);
    if (!byte || byte.dtype() != quantiser_.dtype) return {};
    const Term bare = transform_reads(real, [&](Term term) { return term == byte ? read(0, byte.dtype(), {}) : term; });
    if (reads_of(bare).size() != 1 || bare.has(TermKind::Index) || bare.has(TermKind::Size)) return {};
    const Term again = quantised(bare);
    const auto returns = [&](int64_t each) {
      return value_at(again, Scalar::from_int(each, byte.dtype())).as_int() == each;
    };
    return std::ranges::all_of(std::views::iota(byte.range().low, byte.range().high + 1), returns) ? byte : Term();
  }

  Graph& graph_;
  const Quantiser& quantiser_;
  const bool is_scaled_ = scales_by_positive_number(quantiser_.real);
  int budget_ = 256;  // The terms that it may still visit.
};

}  // namespace

void keep_bytes(Graph& graph) {
  change_bodies(graph, [&](const Node& node, Term body) { return with_dequantisations(graph, node, body); });
  for (Node* node : graph.nodes()) {
    const auto quantiser = as_quantiser(*node);
    if (const Term body = quantiser ? ByteMover(graph, *quantiser).run() : Term()) replace_body(graph, node, body);
  }
  remove_dead_nodes(graph);
}

}  // namespace heddle
