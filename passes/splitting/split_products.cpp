#include "passes/splitting/split_products.h"

#include <algorithm>
#include <numeric>

#include "compiler/builder/builder.h"
#include "compiler/builder/idioms.h"
#include "compiler/ir/codes.h"
#include "compiler/terms/linear.h"
#include "passes/common/contractions.h"
#include "passes/common/statements.h"
#include "runtime/support/arithmetic.h"

namespace heddle {
namespace {

using enum Contraction::Axis;

// What a piece must save, in pieces of the least length, to pay for a second launch.
constexpr int64_t kLeastPieces = 4;
// This many are added by a map, which can join whatever reads the product.
constexpr int64_t kFewPieces = 16;

// Pieces are equal and keep k's alignment, so they need no masks and load as the whole did.
struct Pieces {
  int64_t count = 1;
  Dim length;
  Dim left_over = 0;  // Only a ranged k has any.
};

Pieces cut(const Occupancy& occupancy, Dim k) {
  if (k.usual() < kLeastPieces * occupancy.shortest_piece) return {1, k};
  const int64_t wanted =
      std::clamp<int64_t>(occupancy.enough_blocks / occupancy.blocks, 1, k.usual() / occupancy.shortest_piece);
  const int64_t divisor = known_divisor(k);
  int64_t unit = std::gcd(divisor, occupancy.piece_multiple), even = wanted;
  while (divisor / unit % even != 0) --even;
  if (k.is_fixed() || 2 * even > wanted) return {even, floor_div(k, even)};
  // What these leave over runs on few blocks, so it must be short.
  while (unit % 2 == 0 && wanted * unit > occupancy.shortest_piece) unit /= 2;
  return {wanted, floor_div(k, wanted * unit) * unit, floor_mod(k, wanted * unit)};
}

// How a product is split, and in which steps.
struct Plan {
  Pieces pieces;
  Dims shape;  // The batch, m and n of a piece. In a step that doesn't split, one of them is 0.
  Term splits = always();
};

bool has_window(const Contraction& product) {
  const auto slides = [](Term subscript) { return uses_index(subscript, kK) && uses_index(subscript, kM); };
  return std::ranges::any_of(reads_of(product.a),
                             [&](Term read) { return std::ranges::any_of(read.operands(), slides); });
}

// The axis whose range is widest varies, and the others are taken to be as usual. The pieces suit its usual extent, or
// its least if the usual one needs none. They are used up to an extent that wants half as many.
Plan plan_for(const Contraction& product, const Advice& advice, bool is_k_contiguous) {
  const Dims shape = {product.batch, product.m, product.n};
  const auto positive = [](int64_t extent) { return std::max<int64_t>(extent, 1); };
  const auto spread = [&](Dim dim) { return ceil_div(dim.high(), positive(dim.low())); };
  const auto axis = static_cast<int>(std::ranges::max_element(shape, {}, spread) - shape.begin());
  const bool slides = has_window(product);
  const auto pieces_at = [&](int64_t extent) {
    const Shape at = usual_of(with(shape, axis, extent));
    return cut(advice.occupancy_of({positive(at[kBatch]), positive(at[kM]), positive(at[kN]), is_k_contiguous, slides}),
               product.k);
  };
  const Dim varying = shape[axis];
  const int64_t suited = positive(pieces_at(varying.usual()).count > 1 ? varying.usual() : varying.low());
  const Pieces pieces = pieces_at(suited);
  int64_t most = suited;
  for (; pieces.count > 1 && most < varying.high(); most *= 2) {
    const int64_t count = pieces_at(std::min(2 * most, varying.high())).count;
    if (count > 1 && 2 * count >= pieces.count) continue;
    const Term splits = le(varying, most);
    return {pieces, with(shape, axis, Dim(select(splits, varying, 0)).narrowed({0, most, suited})), splits};
  }
  return {pieces, shape};
}

// Codes are packed in tiles, and a schedule can't start in the middle of one.
bool cuts_packed_codes(const Contraction& product, const Pieces& pieces, const Advice& advice) {
  if (!advice.code_layout_of || !product.n.is_fixed() || !product.k.is_fixed()) return false;
  const std::optional<Codes> codes = as_codes(product.b, product.k.fixed());
  if (!codes) return false;
  const auto layout =
      advice.code_layout_of({product.batch, product.m, product.n.fixed(), product.k.fixed(), product.a, *codes});
  return layout && !is_multiple(pieces.length, layout->extent(ContractionKernel::kK));
}

// The pieces lie end to end, after what they leave over. Their results are stacked along the batch.
const Value* add_pieces(Builder& builder, const Contraction& product, const Plan& plan) {
  const auto& [count, length, start] = plan.pieces;
  const Dim batch = plan.shape[kBatch], m = plan.shape[kM], n = plan.shape[kN];
  const Terms place = unflatten(index(kBatch, count * batch), {count, batch});
  const Terms at = {place[1], index(kM, m), index(kN, n), place[0] * length + index(kK, length) + start};
  const Term a = substitute(product.a, at), b = substitute(product.b, at);
  return add_contraction(builder, a.dtype(), {count * batch, m, n, length, a, b});
}

// The product over the first steps of k.
const Value* add_rest(Builder& builder, Contraction product, Dim steps) {
  product.k = steps;
  for (Term* operand : {&product.a, &product.b})
    *operand = substitute(*operand, {Term(), Term(), Term(), index(kK, steps)});
  return add_contraction(builder, product.a.dtype(), product);
}

void split(Graph& graph, Node* node, const Contraction& product, const Plan& plan) {
  const int64_t count = plan.pieces.count;
  // It is usually 1, since the product over all of k should be tuned for the steps in which it has any work.
  const Dim stays_whole = Dim(select(plan.splits, 0, 1)).narrowed({0, 1, 1});
  const Dim steps = plan.pieces.left_over + plan.pieces.length * count * stays_whole;
  const ValueType type = node->outputs[0]->type;

  Builder builder(graph, node->origin);
  const Value* partial = add_pieces(builder, product, plan);
  const auto part = [&](const Terms& i, Term piece) {
    return read(partial, {piece * plan.shape[kBatch] + i[kBatch], i[kM], i[kN]});
  };
  Element sum = [&](const Terms& i) {
    Term total = part(i, 0);
    for (int64_t piece = 1; piece < count; ++piece) total = total + part(i, piece);
    return total;
  };
  if (count > kFewPieces) {
    Value* sums = builder.reduce({steps == 0 ? type.dtype : partial->dtype(), plan.shape}, ReduceOp::Sum, {count},
                                 [&](const Terms& i, const Terms& k) { return part(i, k[0]); });
    if (steps == 0) {
      replace_node(graph, node, sums);
      return;
    }
    sum = elements_of(sums);
  }
  const Value* rest = steps == 0 ? nullptr : add_rest(builder, product, steps);
  replace_node(graph, node, builder.map(type, [&](const Terms& i) {
    return rest ? zero_unless(plan.splits, sum(i)) + read(rest, i) : sum(i);
  }));
}

}  // namespace

void split_products(Graph& graph, const Advice& advice) {
  for (Node* node : graph.nodes()) {
    const std::optional<Contraction> product = as_contraction(*node);
    if (!product || product->segments) continue;
    const Plan plan = plan_for(*product, advice, runs_along_memory(graph, *node, body_of(*node)));
    if (plan.pieces.count > 1 && !cuts_packed_codes(*product, plan.pieces, advice)) split(graph, node, *product, plan);
  }
}

}  // namespace heddle
