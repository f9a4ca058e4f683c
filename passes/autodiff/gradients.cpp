#include "passes/autodiff/gradients.h"

#include <algorithm>

#include "compiler/builder/idioms.h"
#include "passes/autodiff/attention.h"
#include "passes/autodiff/backward.h"
#include "passes/autodiff/flatten.h"
#include "passes/autodiff/primitives.h"
#include "passes/autodiff/recompute.h"
#include "passes/autodiff/undefined.h"
#include "passes/common/statements.h"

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
  const std::vector<bool> undefined = find_undefined(graph, false);
  const int first = graph.node_limit();
  Builder builder(graph, node->origin);
  Value* loss = node->inputs[0];
  const Values xs(node->inputs.begin() + 1, node->inputs.end());
  Values gradients = backpropagate(builder, {loss},
                                   {filled(builder, loss->shape(), Scalar::from_int(1, loss->dtype()))}, xs, undefined);
  builder.origin = node->origin;
  for (size_t i = 0; i < xs.size(); ++i) {
    if (!gradients[i]) gradients[i] = zeros_like(builder, xs[i]);
  }
  recompute(graph, scopes, first, node->origin.order);
  replace_outputs(graph, node, gradients);
}

// A weight that is transposed for its product has a gradient that is transposed back. Summing it in the weight's own
// layout instead makes the product's rows those that the optimizer reads and writes.
void absorb_transposes(Graph& graph, int first_gradient_node) {
  for (Node* node : graph.nodes()) {
    const Statement* view = node->id >= first_gradient_node ? as_map(node) : nullptr;
    if (!view || !as_read(view->body) || node->inputs.size() != 1) continue;
    const Value *source = node->inputs[0], *result = node->outputs[0];
    const auto* sum = source->producer ? source->producer->as<Statement>() : nullptr;
    if (!sum || !sum->reduction || !source->is_used_once() || source->dtype() != result->dtype()) continue;
    const Terms at = subscripts_of(as_read(view->body)), own = indices(result->shape());
    if (source->type.size() != result->type.size() || !std::ranges::is_permutation(at, own) || at.empty() ||
        at.back() == own.back())
      continue;
    Node* producer = source->producer;
    const Term body = substitute(body_of(*producer), joined(at, indices(sum->reduced, result->rank())));
    node->origin = producer->origin;
    replace_statement(graph, node, {body, sum->reduction, sum->reduced});
    graph.erase(producer);
  }
}

// What the file does with a gradient, as an optimizer does, runs as soon as it can, so that the gradients, and the
// activations that they are made from, needn't all be held at once.
void hasten_consumers(Graph& graph, int first_gradient_node) {
  std::vector<int> ready(graph.value_limit(), -1);  // The order after which a value that needs a gradient is there.
  for (Node* node : graph.nodes()) {
    int after = -1;
    for (const Value* input : node->inputs) after = std::max(after, ready[input->id]);
    const bool is_gradient = node->id >= first_gradient_node;
    if (after >= 0 && !is_gradient && !node->has_side_effect()) node->origin.order = after | 1;
    for (const Value* output : node->outputs) ready[output->id] = is_gradient || after >= 0 ? node->origin.order : -1;
  }
}

}  // namespace

void build_gradients(Graph& graph, const Scopes& scopes) {
  if (!graph.awaits_gradients()) return;
  flatten_calls(graph, scopes);
  remove_dead_nodes(graph);
  open_attention(graph);
  renumber(graph);
  const int first = graph.node_limit();
  for (Node* node : nodes_with(graph, GradientRole::Takes)) take_gradient(graph, node, scopes);
  for (Node* mark : nodes_with(graph, GradientRole::Marks)) replace_outputs(graph, mark, Values(mark->inputs));
  remove_dead_nodes(graph);
  renumber(graph);
  absorb_transposes(graph, first);
  hasten_consumers(graph, first);
}

}  // namespace heddle
