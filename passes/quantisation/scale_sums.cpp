#include "passes/quantisation/scale_sums.h"

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "compiler/builder/idioms.h"
#include "passes/common/half_floats.h"
#include "passes/common/statements.h"
#include "passes/quantisation/parameters.h"

namespace heddle {
namespace {

// An f32 term is `element * scale`, where `element` widens a small float of that dtype, or is zero.
struct ScaledFloat {
  Term element;
  DType dtype;
  Term scale = Scalar::from_float(1, DType::F32);
};

class ScaledFloatFinder {
 public:
  explicit ScaledFloatFinder(Graph& graph) : graph_(graph) {}

  std::optional<ScaledFloat> in(Term term, int depth = 0) {
    constexpr int kDeepest = 16;
    if (term.dtype() != DType::F32 || depth == kDeepest) return {};
    if (const Term element = as_read(term))
      return is_small_float(term) ? std::optional(ScaledFloat{term, element.dtype()}) : in_map(element, depth);
    if (term.is(ScalarOp::Select) && term.operand(2) == constant_like(term, 0)) {
      const auto found = in(term.operand(1), depth + 1);
      // The scale will be read where the condition is false too.
      if (!found || (indices_in(found->scale) & indices_in(term.operand(0))) != 0) return {};
      return ScaledFloat{zero_unless(term.operand(0), found->element), found->dtype, found->scale};
    }
    if (term.is(ScalarOp::Sub)) {
      const auto found = in(term.operand(0), depth + 1);
      return found && is_zero(term.operand(1)) ? found : std::nullopt;
    }
    for (int side = 0; side < 2 && term.is(ScalarOp::Mul); ++side) {
      if (const auto found = in(term.operand(side), depth + 1))
        return ScaledFloat{found->element, found->dtype, found->scale * term.operand(1 - side)};
    }
    return {};
  }

 private:
  // ONNX gives small floats a zero point too, which should hold only zeros.
  bool is_zero(Term term) const {
    const Tensor* zeros = as_read(term) ? constant_of(graph_.source_of(as_read(term))) : nullptr;
    if (!zeros) return term == constant_like(term, 0);
    return std::ranges::all_of(zeros->bytes().span, [](std::byte each) { return each == std::byte{0}; });
  }

  std::optional<ScaledFloat> in_map(Term element, int depth) {
    const Value* value = graph_.source_of(element);
    if (!as_map(value->producer) || is_small(value->dtype()) || element.has(TermKind::Checked)) return {};
    if (!maps_.contains(value)) {
      auto found = in(body_of(*value->producer), depth + 1);
      if (found && found->scale.has(TermKind::Checked)) found.reset();
      if (found) {
        const Value* view = Builder(graph_, value->producer->origin).statement({found->dtype, value->shape()}, {found->element});
        found->element = read(view, indices(value->shape()));
      }
      maps_[value] = found;
    }
    const std::optional<ScaledFloat>& found = maps_.at(value);
    if (!found) return {};
    const Terms at = subscripts_of(element);
    return ScaledFloat{substitute(found->element, at), found->dtype, substitute(found->scale, at)};
  }

  Graph& graph_;
  std::unordered_map<const Value*, std::optional<ScaledFloat>> maps_;  // At each one's own indices.
};

}  // namespace

void scale_sums(Graph& graph) {
  ScaledFloatFinder finder(graph);
  for (Node* node : graph.nodes()) {
    if (!is_sum_of_products(*node) || node->outputs[0]->is_const) continue;
    const Term body = body_of(*node);
    const Dims reduced = node->as<Statement>()->reduced, shape = node->outputs[0]->shape();
    const auto factor = [&](int side) {
      const auto found = finder.in(body.operand(side));
      return found && indices_in(found->scale) >> shape.size() == 0 ? found : std::nullopt;
    };
    const auto a = factor(0), b = factor(1);
    if (!(a && b) && !((a || b) && reads_only_constants(graph, (a ? a : b)->element))) continue;
    const Term product = (a ? a->element : body.operand(0)) * (b ? b->element : body.operand(1));
    if (product == body) continue;
    Builder builder(graph, node->origin);
    const Value* sums = builder.statement({DType::F32, shape}, {product, ReduceOp::Sum, reduced});
    const Term scale = with_constants_tabulated(builder, a && b ? a->scale * b->scale : (a ? a : b)->scale);
    // A sum of nothing is 0 whatever the scale.
    replace_statement(graph, node, {zero_unless(lt(0, element_count(reduced)), read(sums, indices(shape)) * scale)});
  }
  remove_dead_nodes(graph);
}

}  // namespace heddle
