#include "passes/quantisation/scale_sums.h"

#include <algorithm>
#include <optional>

#include "compiler/builder/idioms.h"
#include "passes/common/half_floats.h"
#include "passes/common/statements.h"
#include "passes/quantisation/parameters.h"
#include "passes/quantisation/scaled_operands.h"

namespace heddle {
namespace {

// Its elements widen a small float, or are zero.
class ScaledFloatFinder final : public ScaledFinder {
 public:
  using ScaledFinder::ScaledFinder;

 private:
  std::optional<ScaledOperand> as_unscaled(Term term) const override {
    if (!as_read(term) || !is_small_float(term)) return {};
    return ScaledOperand{term, as_read(term).dtype()};
  }

  // ONNX gives small floats a zero point too, which should hold only zeros.
  std::optional<ScaledOperand> less_zero(const ScaledOperand& operand, Term zero) const override {
    const Tensor* zeros = as_read(zero) ? constant_of(graph().source_of(as_read(zero))) : nullptr;
    const auto is_clear = [](std::byte each) { return each == std::byte{0}; };
    const bool is_zero = zeros ? std::ranges::all_of(zeros->bytes().span, is_clear) : zero == constant_like(zero, 0);
    return is_zero ? std::optional(operand) : std::nullopt;
  }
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
