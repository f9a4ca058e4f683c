#include "passes/autodiff/gradients.h"

#include <algorithm>

#include "compiler/ops/builtin/statements.h"
#include "passes/autodiff/backward.h"
#include "passes/autodiff/flatten.h"
#include "passes/autodiff/primitives.h"
#include "passes/autodiff/recompute.h"

namespace heddle {
namespace {

using namespace autodiff;

std::vector<Node*> nodes_with(const Graph& graph, GradientRole role) {
  std::vector<Node*> nodes = graph.nodes();
  std::erase_if(nodes,
                [&](const Node* node) { return !node->as<Call>() || node->as<Call>()->op->gradient_role != role; });
  return nodes;
}

void take_gradient(Graph& graph, Node* node, const Scopes& scopes) {
  const int first = graph.node_limit();
  Builder builder(graph);
  builder.origin = node->origin;
  Value* loss = node->inputs[0];
  const Values xs(node->inputs.begin() + 1, node->inputs.end());
  Values gradients =
      backpropagate(builder, {loss}, {builtin::filled(builder, loss->shape(), Scalar::from_int(1, loss->dtype()))}, xs);
  builder.origin = node->origin;
  for (size_t i = 0; i < xs.size(); ++i) {
    if (!gradients[i]) gradients[i] = zeros_like(builder, xs[i]);
  }
  recompute(graph, scopes, first, node->origin.order);
  replace_outputs(graph, node, gradients);
}

// What the file does with a gradient, as an optimizer does, runs as soon as it can, so that the gradients, and the
// activations that they are made from, needn't all be held at once. It still waits for the other readers of an input,
// which it may be about to overwrite.
void hasten_consumers(Graph& graph, int first_gradient_node) {
  renumber(graph);
  std::vector<int> ready(graph.value_limit(), -1);  // The order after which a value that needs a gradient is there.
  std::vector<int> last_read(graph.value_limit(), -1);
  for (Node* node : graph.nodes()) {
    int after = -1;
    for (const Value* input : node->inputs) after = std::max(after, ready[input->id]);
    const bool is_gradient = node->id >= first_gradient_node;
    if (after >= 0 && !is_gradient && !node->has_side_effect()) {
      for (const Value* input : node->inputs) after = std::max(after, last_read[input->id]);
      node->origin.order = after | 1;
    }
    for (const Value* input : node->inputs) {
      if (!input->producer) last_read[input->id] = std::max(last_read[input->id], node->origin.order);
    }
    for (const Value* output : node->outputs) ready[output->id] = is_gradient || after >= 0 ? node->origin.order : -1;
  }
}

}  // namespace

void build_gradients(Graph& graph, const Scopes& scopes) {
  if (!graph.awaits_gradients()) return;
  flatten(graph, scopes);
  remove_dead_nodes(graph);
  renumber(graph);
  const int first = graph.node_limit();
  for (Node* node : nodes_with(graph, GradientRole::Takes)) take_gradient(graph, node, scopes);
  for (Node* mark : nodes_with(graph, GradientRole::Marks)) replace_outputs(graph, mark, Values(mark->inputs));
  remove_dead_nodes(graph);
  hasten_consumers(graph, first);
}

}  // namespace heddle
