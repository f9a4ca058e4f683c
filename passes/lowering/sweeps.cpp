#include "passes/lowering/sweeps.h"

#include <algorithm>
#include <utility>

#include "compiler/kernel.h"
#include "passes/lowering/kernel_calls.h"
#include "passes/lowering/statements.h"

namespace heddle {
namespace {

Value* add_kernel(Graph& graph, const Node& node, const SweepKernel& form, const Values& inputs,
                  const TensorType& type) {
  Kernel kernel{.form = form};
  if (form.sweep.kind == Sweep::Kind::Scatter) kernel.in_place = {0};
  KernelCall call = call_of(std::move(kernel), inputs, {type});
  call.sources = {node.origin.label};
  return graph.add_node(std::move(call), inputs, {type}, node.origin)->outputs[0];
}

Value* add_kernels(Graph& graph, const Node& node, const Sweep& sweep) {
  const TensorType& type = node.outputs[0]->type;
  if (sweep.kind != Sweep::Kind::Sort) return add_kernel(graph, node, {sweep}, node.inputs, type);
  SweepKernel merge{.sweep = sweep, .run = 1, .keep = type.size() / sweep.lines()};
  Values inputs = node.inputs;
  for (; 2 * merge.run < sweep.length; merge.run *= 2) {
    const int64_t run = 2 * merge.run;
    const int64_t held = sweep.length / run * std::min(run, merge.keep) + std::min(sweep.length % run, merge.keep);
    inputs = {node.inputs[0], add_kernel(graph, node, merge, inputs, {DType::I64, {sweep.outer, held, sweep.inner}})};
  }
  return add_kernel(graph, node, merge, inputs, type);
}

}  // namespace

void lower_sweeps(Graph& graph) {
  for (Node* node : graph.nodes()) {
    if (const auto* sweep = node->as<Sweep>()) replace_node(graph, node, add_kernels(graph, *node, *sweep));
  }
}

}  // namespace heddle
