#include "passes/autodiff/flatten.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "compiler/ir/external.h"
#include "compiler/ir/op.h"
#include "passes/autodiff/gradients.h"

namespace heddle::autodiff {
namespace {

class Flattener {
 public:
  Flattener(Graph& graph, const Scopes& scopes) : graph_(graph), scopes_(scopes) {}

  Values add(const Graph& source, const Values& arguments, const Origin* origin) {
    return source.awaits_gradients() ? add_nodes(*finished(source, origin, scopes_), arguments, origin)
                                     : add_nodes(source, arguments, origin);
  }

  // `is_own` says that the node is written at `origin`, and is not a part of a definition.
  Values add(const Node& node, const Values& inputs, const Origin& origin, bool is_own) {
    Operation operation = node.operation;
    if (auto* call = std::get_if<Call>(&operation)) {
      if (!call->op->gradient && call->op->gradient_role == GradientRole::Ordinary)
        return add(*call->definition, inputs, &origin);
      if (call->definition->awaits_gradients()) call->definition = finished(*call->definition, &origin, scopes_);
    } else if (auto* control = std::get_if<Control>(&operation)) {
      for (auto& region : control->regions) region = finished(*region, is_own ? nullptr : &origin, scopes_);
    } else if (auto* call = std::get_if<ExternalCall>(&operation); call && node.awaits_gradients()) {
      auto external = std::make_shared<External>(*call->external);
      external->portable = finished(*external->portable, &origin, scopes_);
      call->external = std::move(external);
    }
    Values outputs = add_copy(graph_, node, std::move(operation), inputs, origin)->outputs;
    // A loop's trip count, and the shapes in an op's own gradient, are read from these.
    for (Value* output : outputs) output->elements = node.outputs[output->position]->elements;
    return outputs;
  }

  // A flat copy, with its own gradients built.
  static std::shared_ptr<Graph> finished(const Graph& source, const Origin* origin, const Scopes& scopes) {
    const auto copy = graph_like(
        source, [&](Graph& graph) { return Flattener(graph, scopes).add_nodes(source, graph.inputs(), origin); });
    build_gradients(*copy, scopes);
    return copy;
  }

 private:
  Values add_nodes(const Graph& source, const Values& arguments, const Origin* origin) {
    copy_requirements(source, graph_, origin ? *origin : Origin());
    for (const Value* input : source.inputs()) {
      Value* argument = arguments[input->position];
      if (!argument->producer && argument->elements.empty()) argument->elements = input->elements;
    }
    return copy_nodes(source, arguments, [&](const Node& node, const Values& inputs) {
      return add(node, inputs, origin ? origin_within(*origin, node.origin) : node.origin, origin == nullptr);
    });
  }

  Graph& graph_;
  const Scopes& scopes_;
};

}  // namespace

void flatten_calls(Graph& graph, const Scopes& scopes) {
  Flattener flattener(graph, scopes);
  for (Node* node : graph.nodes()) {
    if (node->as<Call>() || node->as<Control>())
      replace_outputs(graph, node, flattener.add(*node, node->inputs, node->origin, true));
  }
}

Values add_flat(Graph& graph, const Graph& source, const Values& arguments, const Origin* origin) {
  return Flattener(graph, {}).add(source, arguments, origin);
}

std::shared_ptr<Graph> flat_copy(const Graph& source) { return Flattener::finished(source, nullptr, {}); }

void remove_side_effects(Graph& graph) {
  for (const std::vector<Node*> nodes = graph.nodes(); Node* node : std::views::reverse(nodes)) {
    const bool acts_only =
        node->has_side_effect() && node->defined_sizes.empty() && std::ranges::none_of(node->outputs, &Value::is_used);
    if (acts_only || !graph.is_needed(*node)) {
      graph.erase(node);
    } else if (node->has_side_effect()) {
      if (!node->as<Control>()) {
        fail_input(node->origin.location,
                   "{} has a side effect, so it can't run again for the gradient of the If, Loop or Scan around it",
                   node->origin.label);
      }
      Control control = *node->as<Control>();
      for (auto& region : control.regions) {
        region = flat_copy(*region);
        remove_side_effects(*region);
      }
      replace_outputs(graph, node, add_copy(graph, *node, std::move(control), node->inputs, node->origin)->outputs);
    }
  }
}

int renumber(Graph& graph) {
  int order = 0;
  for (Node* node : graph.nodes()) node->origin.order = std::exchange(order, order + 2);
  return order;
}

}  // namespace heddle::autodiff
