#include "passes/quantisation/combine_scales.h"

#include <algorithm>
#include <cmath>

#include "passes/common/statements.h"
#include "passes/inlining/substitution.h"
#include "passes/quantisation/byte_operands.h"
#include "passes/quantisation/parameters.h"
#include "passes/quantisation/quantiser.h"

namespace heddle {
namespace {

bool is_whole_as_float(Term term) { return term.kind() == TermKind::Cast && is_integer(term.operand(0).dtype()); }
bool is_clamp(Term term) {
  return (term.is(ScalarOp::Min) || term.is(ScalarOp::Max)) && term.operand(1).kind() == TermKind::Constant &&
         !std::isnan(term.operand(1).value().as_float());
}

bool reads_integer_product(const Graph& graph, Term term) {
  return std::ranges::any_of(reads_of(term), [&](Term read) {
    const Node* producer = graph.source_of(read)->producer;
    return producer && is_sum_of_products(*producer) && read.dtype() == DType::I32;
  });
}

// A part of a map's body, with the f32 and i32 maps written out whose elements only it reads, once each.
Term with_own_maps(const Graph& graph, const Node& map, Term term) {
  constexpr int kLongestChain = 8;
  for (int step = 0; step < kLongestChain && subterms(term).size() <= kLargestInlined; ++step) {
    const Terms reads = reads_of(term);
    const Term next = inline_reads(graph, term, [&](const Value* value) {
      return value->is_used_once() && !value->is_const && same(value->type.size(), map.outputs[0]->type.size()) &&
             (value->dtype() == DType::F32 || value->dtype() == DType::I32) &&
             std::ranges::count(reads, ValueId{value->id}, &Term::value_id) == 1;
    });
    if (next == term) break;
    term = next;
  }
  return term;
}

// Rewrites one quantiser's operand. Its functions give null for a term that is not a sum of scaled integers.
class ScaleCombiner {
 public:
  ScaleCombiner(Graph& graph, const Node& map) : graph_(graph), map_(map), builder_(graph, map.origin) {}

  Term body_for(const Quantiser& quantiser) {
    const Term written = with_own_maps(graph_, map_, quantiser.real);
    // One tensor that only changes its scale gains little, and with round scales it has many ties to keep.
    const auto varying = std::ranges::count_if(reads_of(written), [&](Term read) { return !is_constant(read); });
    Term real = varying > 1 || reads_integer_product(graph_, written) ? combined(written) : Term();
    if (!real || is_constant(real)) return {};
    Terms clamps;
    for (; is_clamp(real); real = real.operand(0)) clamps.push_back(real);
    real = with_constants_tabulated(builder_, real);
    if (!is_finite(real)) return {};
    Term byte = quantiser.of(real);
    for (; !clamps.empty(); clamps.pop_back())
      byte = apply(clamps.back().op(), byte, quantiser.of(clamps.back().operand(1)));
    return byte;
  }

 private:
  bool is_constant(Term term) const { return is_constant_term(graph_, term); }

  Term combined(Term term) {
    if (--budget_ < 0) return {};
    if (is_constant(term)) return term;
    if (is_whole_as_float(term)) return cast(with_one_offset(term.operand(0)), DType::F32);
    if (term.kind() != TermKind::Apply || term.operands().size() != 2) return {};
    Term a = combined(term.operand(0)), b = a ? combined(term.operand(1)) : Term();
    if (!b) return {};
    if ((term.is(ScalarOp::Mul) || term.is(ScalarOp::Add)) && is_constant(a)) std::swap(a, b);
    if (term.is(ScalarOp::Mul) || term.is(ScalarOp::Div)) return is_constant(b) ? scaled(a, term.op(), b) : Term();
    if (const Term biased = term.is(ScalarOp::Add) && is_constant(b) ? with_whole_bias(a, b) : Term()) return biased;
    return term.is(ScalarOp::Add) || term.is(ScalarOp::Sub) || is_clamp(term) ? apply(term.op(), a, b) : Term();
  }

  // A combined term, times or over a constant.
  Term scaled(Term term, ScalarOp op, Term factor) const {
    if (is_constant(term)) return apply(op, term, factor);
    if (is_whole_as_float(term)) return term * apply(op, constant_like(term, 1), factor);
    if (term.is(ScalarOp::Mul)) return term.operand(0) * apply(op, term.operand(1), factor);
    if (is_clamp(term) && !scales_by_positive_number(apply(op, term, factor)))
      return factor == constant_like(term, 1) ? term : Term();
    // Integers that are added as they are would lose an exact sum, and gain a multiplication.
    if (!is_clamp(term) && std::ranges::any_of(term.operands(), is_whole_as_float)) return {};
    const Term a = scaled(term.operand(0), op, factor), b = scaled(term.operand(1), op, factor);
    return a && b ? apply(term.op(), a, b) : Term();
  }

  // An i32 with the constants that are added to it gathered into one, which is exact since they wrap.
  Term with_one_offset(Term whole) const {
    if (whole.dtype() != DType::I32) return whole;
    Term offset = constant_like(whole, 0);
    for (; (whole.is(ScalarOp::Add) || whole.is(ScalarOp::Sub)) && is_constant(whole.operand(1));
         whole = whole.operand(0)) {
      offset = apply(whole.op(), offset, whole.operand(1));
    }
    return whole + offset;
  }

  // `term + bias` with the bias inside the integer, if that is the same number. Else null.
  Term with_whole_bias(Term term, Term bias) {
    if (!term.is(ScalarOp::Mul) || term.operand(0).operand(0).dtype() != DType::I32) return {};
    const Term whole = term.operand(0).operand(0), scale = term.operand(1);
    const Term count = apply(ScalarOp::Round, bias / scale);
    // Half of the room that is left, since the comparison is of floats.
    const Range range = traced_range(graph_, whole);
    const int64_t room = (Scalar::highest(DType::I32).as_int() - std::max(-range.low, range.high)) / 2;
    const Term is_small = lt(apply(ScalarOp::Abs, count), constant_like(count, static_cast<double>(room)));
    const auto answers = values_of(builder_, eq(count * scale, bias) & is_small);
    if (!answers || std::ranges::count(*answers, 0) > 0) return {};
    return cast(with_one_offset(whole + cast(count, DType::I32)), DType::F32) * scale;
  }

  // Whether no scale or bias of a combined term is so large that the result could be infinite or NaN.
  bool is_finite(Term term) {
    constexpr double kLargest = 0x1p64;
    if (is_whole_as_float(term)) return true;
    if (!is_constant(term)) return is_finite(term.operand(0)) && (is_clamp(term) || is_finite(term.operand(1)));
    const auto values = values_of(builder_, term);
    return values && std::ranges::all_of(*values, [](double value) { return std::abs(value) < kLargest; });
  }

  Graph& graph_;
  const Node& map_;
  Builder builder_;
  int budget_ = 64;  // The terms that it may still visit.
};

// Whether a map multiplies constants by one number that is known only at run time.
bool is_dynamic_scale(const Value* value) {
  const Term body = inlinable_map(value)->body;
  const auto is_number = [&](Term side) {
    return side.kind() == TermKind::Read && value->producer->inputs[side.id()]->type.size() == 1;
  };
  return !value->is_const && value->dtype() == DType::F32 && body.is(ScalarOp::Mul) && cost_of(body) <= 3 &&
         std::ranges::any_of(body.operands(), is_number) &&
         std::ranges::count(value->producer->inputs, false, &Value::is_const) == 1;
}

// If a map multiplies the i32 sums of a product by scales: its body with both written out.
Term with_dynamic_scale(const Graph& graph, const Node& map, Term body) {
  if (!body.is(ScalarOp::Mul) || body.dtype() != DType::F32) return body;
  const Term sums = with_own_maps(graph, map, body.operand(0));
  if (!is_whole_as_float(sums) || !reads_integer_product(graph, sums)) return body;
  return sums * inline_reads(graph, body.operand(1), is_dynamic_scale);
}

bool is_only_flipped(const Value* value) { return value->is_used_once() && sign_shift_of(*value->uses[0].node); }

// A quantiser and a change of its result's sign are one quantiser, except for NaN, which combined scales never give.
std::optional<Quantiser> quantiser_with_sign(const Node& node) {
  const auto shift = sign_shift_of(node);
  if (!shift) return as_quantiser(node);
  const Value* source = node.inputs[0];
  const auto first = source->producer && is_only_flipped(source) ? as_quantiser(*source->producer) : std::nullopt;
  if (!first) return {};
  return Quantiser{node.outputs[0]->dtype(), first->real, first->zero + *shift};
}

}  // namespace

void combine_scales(Graph& graph) {
  change_bodies(graph, [&](const Node& node, Term body) {
    // The copy with the other sign does its work.
    if (as_map(&node) && is_only_flipped(node.outputs[0])) return body;
    const auto quantiser = quantiser_with_sign(node);
    if (!quantiser) return as_map(&node) ? with_dynamic_scale(graph, node, body) : body;
    const Term combined = ScaleCombiner(graph, node).body_for(*quantiser);
    return combined ? combined : body;
  });
}

}  // namespace heddle
