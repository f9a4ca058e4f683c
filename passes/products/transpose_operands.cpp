#include "passes/products/transpose_operands.h"

#include <algorithm>

#include "compiler/builder/builder.h"
#include "passes/common/bytes.h"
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

std::vector<Side> sides_of(Contraction& product) {
  const auto batch_of = [&](Term term) { return uses_index(term, kBatch) ? product.batch : 1; };
  return {{&product.a, kM, {batch_of(product.a), product.m, product.k}, product.n},
          {&product.b, kN, {batch_of(product.b), product.n, product.k}, product.m}};
}

// Whether the side only reads, or widens, elements of that dtype. A window or a gather would grow if it were copied.
bool is_plain(const Graph& graph, const Side& side, DType dtype) {
  const Term source = side.term->kind() == TermKind::Cast ? side.term->operand(0) : *side.term;
  return source.kind() == TermKind::Read && source.dtype() == dtype && reads_of(source).size() == 1 &&
         element_count(side.shape).usual() <= graph.source_of(source)->type.size().usual();
}

// The sides of a tf32 product that should be copied. Copying one is no use unless wgmma can then take both.
std::vector<Side> tf32_sides(const Graph& graph, const Node& node, Contraction& product, const Advice& advice) {
  std::vector<Side> sides = sides_of(product);
  if (!std::ranges::all_of(sides, [&](const Side& side) { return is_plain(graph, side, DType::F32); })) return {};
  std::erase_if(sides, [&](const Side& side) { return runs_along_memory(graph, node, *side.term); });
  const auto pays = [&](const Side& side) {
    const bool is_free = graph.source_of(*side.term)->is_const && is_fixed(side.shape) && !side.term->is_ranged();
    return is_free || side.reuse.usual() >= *advice.tf32_copy_reuse;
  };
  // The rows of the copy must be whole runs.
  if (!is_multiple(product.k, advice.run_bytes / size_of(DType::F32)) || !std::ranges::all_of(sides, pays)) return {};
  return sides;
}

// With few rows, an operand that is not constant is read about as fast as it could be copied.
std::vector<Side> byte_sides(const Graph& graph, const Node& node, Contraction& product) {
  constexpr int64_t kFewUses = 4;
  std::vector<Side> sides = sides_of(product);
  std::erase_if(sides, [&](const Side& side) {
    return !is_plain(graph, side, *byte_dtype_of(*side.term)) || runs_along_memory(graph, node, *side.term) ||
           (side.reuse.high() <= kFewUses && !reads_only_constants(graph, *side.term));
  });
  return sides;
}

void transpose(Builder& builder, const Side& side) {
  const DType dtype = reads_of(*side.term).front().dtype();
  const Value* copy = builder.map({dtype, side.shape}, [&](const Terms& i) {
    return cast(substitute(*side.term, {i[0], i[1], i[1], i[2]}), widened(dtype));
  });
  const Terms at = {index(kBatch, side.shape[0]), index(side.outer, side.shape[1]), index(kK, side.shape[2])};
  *side.term = cast(read(copy, at), side.term->dtype());
}

}  // namespace

void transpose_operands(Graph& graph, const Advice& advice, const PrecisionOf& precision_of) {
  for (Node* node : graph.nodes()) {
    auto product = as_contraction(*node);
    if (!product || node->outputs[0]->is_const) continue;
    // A group's run of k starts anywhere, so no copy along k would be aligned.
    if (product->segments && product->segments->axis == Segments::Axis::Terms) continue;
    std::vector<Side> sides;
    if (advice.wants_bytes_along_k && byte_dtype_of(product->a) && byte_dtype_of(product->b)) {
      sides = byte_sides(graph, *node, *product);
    } else if (advice.tf32_copy_reuse && product->a.dtype() == DType::F32 &&
               precision_of(node->origin) == Precision::Tf32) {
      sides = tf32_sides(graph, *node, *product, advice);
    }
    Builder builder(graph, node->origin);
    for (const Side& side : sides) transpose(builder, side);
    set_operands(graph, node, *product);
  }
}

}  // namespace heddle
