#include "passes/products/pack_weights.h"

#include "compiler/builder/builder.h"
#include "passes/common/contractions.h"
#include "passes/common/statements.h"

namespace heddle {

void pack_weights(Graph& graph, const Advice& advice) {
  using enum Contraction::Axis;
  for (Node* node : graph.nodes()) {
    auto product = as_contraction(*node);
    // A weight that is computed on the way, as a quantised one is, would grow if it were stored.
    const Term weight = product ? as_read(product->b) : Term();
    if (!weight || node->outputs[0]->is_const || !reads_only_constants(graph, weight)) continue;
    if (weight.is_ranged() || !product->n.is_fixed() || !product->k.is_fixed()) continue;
    const int64_t width = advice.panel_bytes / size_of(product->b.dtype());
    const Dim batch = uses_index(weight, kBatch) ? product->batch : 1;
    Builder builder(graph, node->origin);
    const Dims shape = {batch, ceil_div(product->n, width), product->k, width};
    const Value* panels = builder.map({weight.dtype(), shape}, [&](const Terms& i) {
      const Term n = i[1] * width + i[3];
      return select(lt(n, product->n), substitute(product->b, {i[0], Term(), n, i[2]}), 0);
    });
    const Term n = index(kN, product->n);
    product->b = read(panels, {index(kBatch, batch), floor_div(n, width), index(kK, product->k), floor_mod(n, width)});
    product->b_is_packed = true;
    set_operands(graph, node, *product);
  }
}

}  // namespace heddle
