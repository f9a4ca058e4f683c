#include "passes/products/pack_weights.h"

#include <optional>
#include <vector>

#include "compiler/builder/builder.h"
#include "compiler/ir/dots.h"
#include "passes/common/contractions.h"
#include "passes/common/statements.h"

namespace heddle {
namespace {

using enum Contraction::Axis;

// A weight as a fixed number of matrices, of which each batch of the product uses one.
struct Stack {
  Dim height;
  Term element;  // The index kBatch names its matrix.
  Term place;    // The matrix that a batch uses.
};

// Where sizes decide which matrices are used, the stack has all that the constant holds along those axes.
std::optional<Stack> as_stack(const Graph& graph, const Contraction& product, Term weight) {
  if (!weight.is_ranged()) {
    const Dim batch = uses_index(weight, kBatch) ? product.batch : 1;
    return Stack{batch, weight, index(kBatch, batch)};
  }
  const Value* source = graph.source_of(weight);
  Terms subscripts = subscripts_of(weight), chosen;
  std::vector<size_t> axes;
  Dims lengths;
  for (size_t axis = 0; axis < subscripts.size(); ++axis) {
    const Term subscript = subscripts[axis];
    if (!subscript.is_ranged() && !uses_index(subscript, kBatch)) continue;
    if (uses_index(subscript, kN) || uses_index(subscript, kK) || subscript.has(TermKind::Read)) return std::nullopt;
    axes.push_back(axis);
    chosen.push_back(subscript);
    lengths.push_back(source->shape()[axis]);
  }
  const Dim height = element_count(lengths);
  if (!height.is_fixed() || height == 0) return std::nullopt;
  const Terms own = unflatten(index(kBatch, height), lengths);
  for (size_t i = 0; i < axes.size(); ++i) subscripts[axes[i]] = own[i];
  return Stack{height, read(source, subscripts), flatten(chosen, lengths)};
}

// The Read that an operand is, or widens from a half float, or from an integer of which a word holds several.
Term weight_in(Term operand, Dot dot) {
  const Term source = dot != Dot::Single && operand.kind() == TermKind::Cast ? operand.operand(0) : operand;
  return source != operand && !is_integer(source.dtype()) ? Term() : as_read(source);
}

}  // namespace

void pack_weights(Graph& graph, const Advice& advice) {
  for (Node* node : graph.nodes()) {
    auto product = as_contraction(*node);
    if (!product) continue;
    const Dot dot = exact_dot(product->a, product->b, advice.byte_steps == steps_of(Dot::Bytes));
    // A weight that is computed on the way, as a dequantised one is, would grow if it were stored.
    const Term weight = weight_in(product->b, dot);
    if (!weight || node->outputs[0]->is_const || !reads_only_constants(graph, weight)) continue;
    const auto stack =
        product->n.is_fixed() && product->k.is_fixed() ? as_stack(graph, *product, weight) : std::nullopt;
    if (!stack) continue;
    const int64_t width = advice.panel_bytes / size_of(product->b.dtype());
    Builder builder(graph, node->origin);
    const int64_t steps = steps_of(dot);
    Dims shape = {stack->height, ceil_div(product->n, width), ceil_div(product->k, steps), width};
    if (steps > 1) shape.emplace_back(steps);
    const Value* panels = builder.map({weight.dtype(), shape}, [&](const Terms& i) {
      const Term n = i[1] * width + i[3], k = steps > 1 ? i[2] * steps + i[4] : i[2];
      const Term element = substitute(cast(stack->element, widened(weight.dtype())), {i[0], Term(), n, k});
      return select(lt(n, product->n) & lt(k, product->k), element, 0);
    });
    const Term n = index(kN, product->n), k = index(kK, product->k);
    Terms subscripts = {stack->place, floor_div(n, width), floor_div(k, steps), floor_mod(n, width)};
    if (steps > 1) subscripts.push_back(floor_mod(k, steps));
    product->b = cast(read(panels, subscripts), product->b.dtype());
    product->b_is_packed = true;
    set_operands(graph, node, *product);
  }
}

}  // namespace heddle
