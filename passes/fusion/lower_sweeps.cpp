#include "passes/fusion/lower_sweeps.h"

#include <algorithm>
#include <utility>

#include "compiler/ir/kernel.h"
#include "compiler/ir/relabelling.h"
#include "passes/common/kernel_calls.h"
#include "passes/common/statements.h"

namespace heddle {
namespace {

Value* add_kernel(Graph& graph, const Node& node, const SweepKernel& form, const Values& inputs,
                  const ValueType& type) {
  Kernel kernel{.form = form};
  if (form.sweep.kind == Sweep::Kind::Scatter) kernel.in_place = {0};
  KernelCall call = call_of(std::move(kernel), inputs, {type});
  call.sources = {node.origin.label};
  return graph.add_node(std::move(call), inputs, {type}, node.origin)->outputs[0];
}

// How many positions a line holds once it is sorted in runs of this length.
Dim held_in_runs(const SweepKernel& step, int64_t run) {
  const Dim length = step.sweep.length;
  if (same(step.keep, length) || step.keep.low() >= run) return length;
  return floor_div(length, run) * minimum(step.keep, run) + minimum(floor_mod(length, run), step.keep);
}

// The chain is as long as the longest line needs. Once a shorter line is one run, the later kernels only copy it.
Value* add_sort(Graph& graph, const Node& node, const Sweep& sweep, const Advice& advice) {
  // A heap is quicker than merging if it is small or turns most keys away.
  constexpr int64_t kSmallHeap = 256, kFewestKeysPerSelected = 4;
  // Runs are for threads to share. Each fills a heap of its own, so they are long enough for that to cost little.
  constexpr int64_t kKeysPerSelected = 2048, kShortestRun = 16384;
  const int64_t longest = sweep.length.high();
  const ValueType& type = node.outputs[0]->type;
  SweepKernel step{.sweep = sweep, .run = 1, .keep = floor_div(type.size(), sweep.lines())};
  step.selects = advice.selects_with_heaps &&
                 step.keep.usual() <= std::max(kSmallHeap, sweep.length.usual() / kFewestKeysPerSelected);
  if (step.selects) step.run = std::min(longest, std::max(kShortestRun, step.keep.high() * kKeysPerSelected));
  for (Values inputs = node.inputs;;) {
    const int64_t run = step.selects ? step.run : 2 * step.run;
    if (run >= longest) return add_kernel(graph, node, step, inputs, type);
    const Dim held = held_in_runs(step, run);
    inputs = {node.inputs[0], add_kernel(graph, node, step, inputs, {DType::I64, {sweep.outer, held, sweep.inner}})};
    step.run = run;
    step.selects = false;
  }
}

}  // namespace

void lower_sweeps(Graph& graph, const Advice& advice) {
  for (Node* node : graph.nodes()) {
    const auto* sweep = node->as<Sweep>();
    if (!sweep || is_relabelling(*node)) continue;
    replace_node(graph, node,
                 sweep->kind == Sweep::Kind::Sort
                     ? add_sort(graph, *node, *sweep, advice)
                     : add_kernel(graph, *node, {*sweep}, node->inputs, node->outputs[0]->type));
  }
}

}  // namespace heddle
