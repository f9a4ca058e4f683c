#include "passes/splitting/split_reductions.h"

#include <algorithm>

#include "compiler/builder/builder.h"
#include "compiler/ir/fallbacks.h"
#include "passes/common/statements.h"
#include "runtime/support/arithmetic.h"

namespace heddle {
namespace {

// Below this many elements a second launch costs more than it saves.
constexpr int64_t kLeastWork = int64_t{1} << 17;

// Splitting in vain costs a launch, and failing to split leaves most of the device idle. So a ranged reduction is
// judged at its usual sizes, or within this factor of the end of its range that most wants splitting.
constexpr int64_t kMargin = 8;

// The last pieces may be short, or empty.
struct ReductionCut {
  Dim count, length;
};

ReductionCut cut(const ReductionPieces& wanted, int64_t rows, Dim length) {
  constexpr int64_t kMostPieces = 2048;  // One block may have to add these up.
  constexpr int64_t kAlignment = 64;     // A piece of a ranged length starts on a whole vector.
  const int64_t most = wanted.most_partials == 0 ? length.high() : std::min(wanted.most_partials / rows, kMostPieces);
  const int64_t longest = round_up(ceil_div(length.high(), most), wanted.length);
  if (length.is_fixed()) return {ceil_div(length, longest), longest};
  const Dim count = minimum(maximum(ceil_div(length, wanted.length), 1), most);
  return {count, ceil_div(length, count * kAlignment).narrowed({0, ceil_div(longest, kAlignment)}) * kAlignment};
}

void split(Graph& graph, Node* node, Term body, const ReductionCut& pieces, bool along_memory) {
  const Statement& statement = *node->as<Statement>();
  const ValueType& type = node->outputs[0]->type;
  const ReduceOp op = *statement.reduction;
  const Dim length = element_count(statement.reduced);
  // The partial results keep the same axis contiguous as the operand does.
  const auto ordered = [&](auto row, auto part) {
    return along_memory ? std::vector{row, part} : std::vector{part, row};
  };

  Builder builder(graph, node->origin);
  const ValueType partial_type{body.dtype(), ordered(type.size(), pieces.count)};
  const Value* partial = builder.reduce(partial_type, op, {pieces.length}, [&](const Terms& i, const Terms& k) {
    const Term step = i[along_memory ? 1 : 0] * pieces.length + k[0];
    Terms at = unflatten(i[along_memory ? 0 : 1], type.shape);
    for (const Term digit : unflatten(step, statement.reduced)) at.push_back(digit);
    return select(lt(step, length), substitute(body, at), identity(op, body.dtype()));
  });
  replace_node(graph, node, builder.reduce(type, op, {pieces.count}, [&](const Terms& i, const Terms& k) {
    return read(partial, ordered(flatten(i, type.shape), k[0]));
  }));
}

}  // namespace

void split_reductions(Graph& graph, const Advice& advice) {
  for (Node* node : graph.nodes()) {
    const auto* statement = node->as<Statement>();
    if (!statement || !statement->reduction || statement->contraction) continue;
    const Dim results = node->outputs[0]->type.size(), steps = element_count(statement->reduced);
    const int64_t rows = std::clamp<int64_t>(results.usual(), 1, std::max<int64_t>(results.low(), 1) * kMargin);
    const int64_t length = std::max(steps.usual(), steps.high() / kMargin);
    if (std::max(rows, results.usual()) * length < kLeastWork) continue;
    const Term body = body_of(*node);
    if (fallback_condition(*statement->reduction, body, node->outputs[0]->rank())) continue;
    const bool along_memory = runs_along_memory(graph, *node, body);
    const ReductionPieces& wanted = along_memory ? advice.along_memory : advice.across_memory;
    if (rows < wanted.enough_rows && length >= 8 * wanted.length) {
      split(graph, node, body, cut(wanted, rows, steps), along_memory);
    }
  }
}

}  // namespace heddle
