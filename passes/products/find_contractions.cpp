#include "passes/products/find_contractions.h"

#include <array>

#include "compiler/builder/builder.h"
#include "compiler/builder/idioms.h"
#include "passes/common/axes.h"
#include "passes/common/contractions.h"
#include "passes/common/statements.h"

namespace heddle {
namespace {

using enum Contraction::Axis;

// The axes of a result that fall into batch, m and n.
using AxesByRole = std::array<std::vector<int>, 3>;

struct Classification {
  Contraction product;
  AxesByRole axes;
  Term scale;  // The factors that are the same at each step of the sum, if any. They are applied after it.
};

// Each axis of the result is tried as a column. The factors that use it are b, and the others a. Then an axis that only
// a uses is a row, one that a doesn't use is a column, and one that both use is in the batch. The smallest batch wins,
// since it leaves the largest matrices.
std::optional<Classification> classify(const Graph& graph, const Node& node) {
  const Dims& shape = node.outputs[0]->shape();
  const int rank = node.outputs[0]->rank();
  const auto [scale, body] = split_product(body_of(node), ~IndexSet{0} << rank);
  if (!body) return std::nullopt;
  std::optional<Classification> best;
  // The last axis is tried first and wins ties, so that n is contiguous in the result.
  for (int column = rank - 1; column >= 0; --column) {
    const auto [a, b] = split_product(body, IndexSet{1} << column);
    if (!a || !b) continue;
    const IndexSet in_a = indices_in(a), in_b = indices_in(b);
    if ((in_a & in_b) >> rank == 0) continue;
    AxesByRole axes;
    for (int axis = 0; axis < rank; ++axis) {
      axes[(in_a & only(axis)) == 0 ? kN : (in_b & only(axis)) == 0 ? kM : kBatch].push_back(axis);
    }
    const auto extent = [&](int role) { return element_count(pick(shape, axes[role])); };
    const Contraction product{
        extent(kBatch), extent(kM), extent(kN), element_count(node.as<Statement>()->reduced), a, b};
    if (is_worth_tiling(graph, product) && (!best || product.batch.high() < best->product.batch.high()))
      best = {product, axes, scale};
  }
  return best;
}

// Adds the contraction, and a map that gives it the axes of the old result and applies the scale.
void rewrite(Graph& graph, Node* node, const Classification& found) {
  const auto& [product, axes, scale] = found;
  const ValueType type = node->outputs[0]->type;
  Terms at(type.rank());
  for (const int role : {kBatch, kM, kN}) merge_axes(type.shape, axes[role], role, at);
  at = joined(at, unflatten(index(kK, product.k), node->as<Statement>()->reduced));

  Builder builder(graph, node->origin);
  const Term a = substitute(product.a, at), b = substitute(product.b, at);
  const Value* result =
      add_contraction(builder, scale ? a.dtype() : type.dtype, {product.batch, product.m, product.n, product.k, a, b});
  replace_node(graph, node, builder.map(type, [&](const Terms& i) {
    const auto along = [&](int role) { return flatten(pick(i, axes[role]), pick(type.shape, axes[role])); };
    const Term sum = read(result, {along(kBatch), along(kM), along(kN)});
    // A sum of nothing is 0 whatever the scale, which may then be infinite or read nothing.
    return scale ? zero_unless(lt(0, product.k), sum * scale) : sum;
  }));
}

}  // namespace

void find_contractions(Graph& graph) {
  for (Node* node : graph.nodes()) {
    if (!is_sum_of_products(*node)) continue;
    const auto found = classify(graph, *node);
    found ? rewrite(graph, node, *found) : record_contraction(graph, *node);
  }
}

}  // namespace heddle
