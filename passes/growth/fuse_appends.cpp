#include "passes/growth/fuse_appends.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <variant>
#include <vector>

#include "compiler/ir/kernel.h"
#include "passes/common/appends.h"
#include "passes/common/copies.h"
#include "passes/common/kernel_calls.h"
#include "passes/common/numbering.h"
#include "runtime/support/overloaded.h"

namespace heddle {
namespace {

// The stores that make an output, if the kernel is of a form that can work in place.
std::vector<Store*> stores_of(Kernel& kernel, int output) {
  std::vector<Store*> found;
  for (std::vector<Store>* list : store_lists(kernel)) {
    for (Store& store : *list) {
      if (store.output == output) found.push_back(&store);
    }
  }
  return found;
}

// Whether a value is made by the node, or from what that makes.
bool follows(const Graph& graph, const Value* value, const Node* node) {
  std::vector<bool> is_seen(graph.node_limit());
  for (std::vector<const Node*> pending{value->producer}; !pending.empty();) {
    const Node* each = pending.back();
    pending.pop_back();
    if (each == node) return true;
    if (!each || is_seen[each->id]) continue;
    is_seen[each->id] = true;
    for (const Node* earlier : graph.predecessors(*each)) pending.push_back(earlier);
  }
  return false;
}

void fuse(Graph& graph, Node* append) {
  Value *whole = append->inputs[0], *rows = append->inputs[1];
  Node* maker = rows->producer;
  if (!rows->is_used_once() || rows->is_const || !maker || !maker->as<KernelCall>()) return;
  // A kernel that works in place may read the old value only where it stores.
  if (std::ranges::count(maker->inputs, whole) > 0) return;
  Value* starts = append->inputs.size() > 2 ? append->inputs[2] : nullptr;
  if (starts && (follows(graph, starts, maker) || follows(graph, whole, maker))) return;
  KernelCall call = *maker->as<KernelCall>();
  const auto kernel = std::make_shared<Kernel>(*call.kernel);
  const std::vector<Store*> stores = stores_of(*kernel, rows->position);
  // A product stores whole tiles, at strides that don't come from data.
  if (stores.empty() || (starts && std::holds_alternative<ContractionKernel>(kernel->form))) return;

  const Kernel& copy = *append->as<KernelCall>()->kernel;
  Values inputs = maker->inputs;
  Term place = std::get<PointwiseKernel>(copy.form).stores[0].offset;
  if (starts) {
    const int input = number(inputs, starts);
    if (input == std::ssize(kernel->inputs)) kernel->inputs.push_back(copy.inputs[2]);
    place = transform_reads(place, [&](Term start) { return read(input, start.dtype(), {start.operand(0)}); });
  }
  for (Store* store : stores) store->offset = substitute(place, unflatten(store->offset, rows->shape()));
  std::vector<ValueType> types = types_of(maker->outputs);
  kernel->in_place.resize(types.size());
  kernel->in_place[rows->position] = number(inputs, whole);
  kernel->inputs.push_back(copy.inputs[0]);
  kernel->outputs[rows->position] = copy.outputs[0];
  types[rows->position] = whole->type;
  call.kernel = kernel;
  number(call.sources, append->origin.label);

  const Node* fused = graph.add_node(std::move(call), inputs, types, maker->origin);
  replace_outputs(graph, append, {fused->outputs[rows->position]});
  for (Value* output : maker->outputs) {
    if (output != rows) replace_value(graph, output, fused->outputs[output->position]);
  }
  graph.erase(maker);
}

}  // namespace

void fuse_appends(Graph& graph) {
  std::vector<Node*> appends = graph.nodes();
  std::erase_if(appends,
                [](const Node* node) { return !is_append(*node) || node->inputs.size() == node->outputs.size(); });
  for (Node* append : appends) fuse(graph, append);
}

}  // namespace heddle
