#include "passes/products/transpose_tf32.h"

#include <algorithm>

#include "compiler/builder/builder.h"
#include "passes/common/contractions.h"
#include "passes/common/statements.h"

namespace heddle {
namespace {

using enum Contraction::Axis;

// One operand of a product.
struct Side {
  Term* term;
  Contraction::Axis outer;
  Dims shape;  // Of its copy: batch, outer, k.
  Dim reuse;   // How many products each of its elements is in.
};

// A window or a gather would grow, and still not be a plain read.
bool is_plain(const Graph& graph, const Side& side) {
  return side.term->kind() == TermKind::Read && reads_of(*side.term).size() == 1 &&
         element_count(side.shape).usual() <= graph.source_of(*side.term)->type.size().usual();
}

void transpose(Builder& builder, const Side& side) {
  const Value* copy = builder.map({DType::F32, side.shape},
                                  [&](const Terms& i) { return substitute(*side.term, {i[0], i[1], i[1], i[2]}); });
  *side.term = read(copy, {index(kBatch, side.shape[0]), index(side.outer, side.shape[1]), index(kK, side.shape[2])});
}

}  // namespace

void transpose_tf32_operands(Graph& graph, const Advice& advice, const PrecisionOf& precision_of) {
  for (Node* node : graph.nodes()) {
    auto product = as_contraction(*node);
    if (!product || product->a.dtype() != DType::F32 || precision_of(node->origin) != Precision::Tf32) continue;
    // The rows of the copy must be whole runs.
    if (!is_multiple(product->k, advice.run_bytes / size_of(DType::F32)) || node->outputs[0]->is_const) continue;
    const auto batch_of = [&](Term term) { return uses_index(term, kBatch) ? product->batch : 1; };
    std::vector<Side> sides = {{&product->a, kM, {batch_of(product->a), product->m, product->k}, product->n},
                               {&product->b, kN, {batch_of(product->b), product->n, product->k}, product->m}};
    if (!std::ranges::all_of(sides, [&](const Side& side) { return is_plain(graph, side); })) continue;
    std::erase_if(sides, [&](const Side& side) { return runs_along_memory(graph, *node, *side.term); });
    const auto pays = [&](const Side& side) {
      const bool is_free = graph.source_of(*side.term)->is_const && is_fixed(side.shape) && !side.term->is_ranged();
      return is_free || side.reuse.usual() >= *advice.tf32_copy_reuse;
    };
    if (!std::ranges::all_of(sides, pays)) continue;
    Builder builder(graph, node->origin);
    for (const Side& side : sides) transpose(builder, side);
    set_operands(graph, node, *product);
  }
}

}  // namespace heddle
