#include "passes/splitting/split_scans.h"

#include "compiler/builder/builder.h"
#include "compiler/builder/idioms.h"
#include "passes/common/statements.h"

namespace heddle {
namespace {

constexpr int64_t kChunk = 256;
constexpr Sweep kRunningSum{.kind = Sweep::Kind::Scan, .op = ReduceOp::Sum};

// The running sums of a tensor that is taken as `lines`: [outer, length, inner].
Value* sum_by_chunks(Builder& b, const Value* x, const Dims& lines) {
  const Dim outer = lines[0], length = lines[1], inner = lines[2], chunks = ceil_div(length, kChunk);
  const Dim steps = minimum(length, kChunk);  // A ranged length may be less than one chunk.
  const DType wide = widened(x->dtype());
  Value* padded = b.map({wide, {outer, chunks, steps, inner}}, [&](const Terms& i) {
    const Term n = i[1] * kChunk + i[2];
    return zero_unless(lt(n, length), read(x, unflatten(flatten({i[0], n, i[3]}, lines), x->shape())));
  });
  const Value* within = swept(b, kRunningSum, {padded}, 2, 3, padded->type);
  Value* totals = b.map({wide, {outer, chunks, inner}},
                        [&](const Terms& i) { return read(within, {i[0], i[1], steps - 1, i[2]}); });
  const Value* before = chunks.high() > kLongestPlainSum ? sum_by_chunks(b, totals, totals->shape())
                                                         : swept(b, kRunningSum, {totals}, 1, 2, totals->type);
  return b.map(x->type, [&](const Terms& at) {
    const Terms i = unflatten(flatten(at, x->shape()), lines);
    const Term chunk = floor_div(i[1], kChunk), own = read(within, {i[0], chunk, floor_mod(i[1], kChunk), i[2]});
    return select(gt(chunk, 0), read(before, {i[0], chunk - 1, i[2]}) + own, own);
  });
}

}  // namespace

void split_scans(Graph& graph, const Advice& advice) {
  for (Node* node : graph.nodes()) {
    const auto* sweep = node->as<Sweep>();
    if (!sweep || sweep->kind != Sweep::Kind::Scan || sweep->op != ReduceOp::Sum) continue;
    if (sweep->length.high() <= kLongestPlainSum || sweep->inner.usual() >= advice.whole_scan_lines.value_or(INT64_MAX))
      continue;
    Builder builder(graph, node->origin);
    replace_node(graph, node, sum_by_chunks(builder, node->inputs[0], {sweep->outer, sweep->length, sweep->inner}));
  }
}

}  // namespace heddle
