#include "passes/products/pack_weights.h"

#include <optional>
#include <vector>

#include "compiler/builder/builder.h"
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
    return Stack{batch, product.b, index(kBatch, batch)};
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

}  // namespace

void pack_weights(Graph& graph, const Advice& advice) {
  for (Node* node : graph.nodes()) {
    auto product = as_contraction(*node);
    // A weight that is computed on the way, as a quantised one is, would grow if it were stored.
    const Term weight = product ? as_read(product->b) : Term();
    if (!weight || node->outputs[0]->is_const || !reads_only_constants(graph, weight)) continue;
    const auto stack =
        product->n.is_fixed() && product->k.is_fixed() ? as_stack(graph, *product, weight) : std::nullopt;
    if (!stack) continue;
    const int64_t width = advice.panel_bytes / size_of(product->b.dtype());
    Builder builder(graph, node->origin);
    const Dims shape = {stack->height, ceil_div(product->n, width), product->k, width};
    const Value* panels = builder.map({weight.dtype(), shape}, [&](const Terms& i) {
      const Term n = i[1] * width + i[3];
      return select(lt(n, product->n), substitute(stack->element, {i[0], Term(), n, i[2]}), 0);
    });
    const Term n = index(kN, product->n);
    product->b = read(panels, {stack->place, floor_div(n, width), index(kK, product->k), floor_mod(n, width)});
    product->b_is_packed = true;
    set_operands(graph, node, *product);
  }
}

}  // namespace heddle
