#include "passes/autodiff/rewritten.h"

#include <algorithm>
#include <map>

#include "compiler/ir/external.h"
#include "compiler/ops/registry.h"
#include "passes/autodiff/backward.h"
#include "passes/autodiff/flatten.h"
#include "passes/autodiff/primitives.h"

namespace heddle {
namespace {

using namespace autodiff;

// A closed graph of a few nodes. `sources` gets the values that its inputs stand for.
std::shared_ptr<const Graph> extract(std::span<Node* const> nodes, const Values& results, Values& sources) {
  const auto graph = std::make_shared<Graph>();
  std::map<int, Value*> copies;
  for (const Node* node : nodes) {
    for (Value* input : node->inputs) {
      if (std::ranges::count(nodes, input->producer) > 0 || copies.contains(input->id)) continue;
      copies[input->id] = graph->add_input(input->name, input->type);
      sources.push_back(input);
    }
  }
  for (std::vector<const Node*> left(nodes.begin(), nodes.end()); !left.empty();) {
    const auto next = std::ranges::find_if(left, [&](const Node* node) {
      return std::ranges::all_of(node->inputs, [&](const Value* input) { return copies.contains(input->id); });
    });
    const Node& node = **next;
    Values inputs;
    for (const Value* input : node.inputs) inputs.push_back(copies.at(input->id));
    for (Value* copy : add_copy(*graph, node, node.operation, std::move(inputs), node.origin)->outputs)
      copies[node.outputs[copy->position]->id] = copy;
    left.erase(next);
  }
  for (const Value* result : results) graph->add_output(result->name, copies.at(result->id));
  return graph;
}

// Its inputs are the values, the sources, the results and the results' gradients.
void define_gradient(Expansion& e, const Graph& matched) {
  Values arguments = e.list(1), gradients(arguments.size());
  std::vector<bool> wanted;
  for (const Value* source : arguments)
    wanted.push_back(is_float(source->dtype()) && !is_small(source->dtype()) && !source->is_const);
  arguments.insert(arguments.end(), e.list(3).begin(), e.list(3).end());
  const Pullback pullback = pull_back(matched, std::vector(e.list(3).size(), true), wanted);
  for (size_t i = 0; Value* result : add_flat(e.graph(), *pullback.graph, arguments))
    gradients[pullback.reached[i++]] = result;
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i]) gradients[i] = zeros_like(e, arguments[i]);
  }
  e.set_outputs(0, gradients);
}

// Whether the node is, or holds, code that nothing can be derived from.
bool lacks_gradient(const Node* node) {
  const auto lacks = [](const Graph& graph) { return std::ranges::any_of(graph.nodes(), lacks_gradient); };
  if (const auto* call = node->as<Call>()) return !call->op->gradient && lacks(*call->definition);
  if (const auto* call = node->as<ExternalCall>()) return !call->external->portable || lacks(*call->external->portable);
  return std::ranges::any_of(node->regions(), [&](const auto& region) { return lacks(*region); });
}

// Whether it is, or holds, an op's own gradient or a stop. Those inside built-in ops leave the derivative as it is.
bool states_gradient(const Node* node) {
  const auto states = [](const Graph& graph) { return std::ranges::any_of(graph.nodes(), states_gradient); };
  if (const auto* call = node->as<Call>()) {
    if (call->op->gradient || call->op->gradient_role == GradientRole::Stops) return true;
    return Registry::builtins().find(call->op->name) != call->op && states(*call->definition);
  }
  return std::ranges::any_of(node->regions(), [&](const auto& region) { return states(*region); });
}

// Not heddle.StopGradient, which the rule might match again.
Value* stopped(Builder& builder, Value* value) {
  static const auto op = std::make_shared<const Op>(Op{.name = "heddle.Rewritten.value",
                                                       .inputs = parameters("input"),
                                                       .outputs = parameters("output"),
                                                       .define = [](Expansion& e) { e.set_output(0, e.input(0)); },
                                                       .gradient_role = GradientRole::Stops});
  Value* same = builder.call({op, {value}, {}, {"_"}})->outputs[0];
  same->name.clear();
  return same;
}

}  // namespace

bool loses_gradient(std::span<Node* const> matched, std::span<Node* const> replacement) {
  return std::ranges::any_of(replacement, lacks_gradient) ||
         (std::ranges::any_of(matched, states_gradient) && std::ranges::none_of(replacement, states_gradient));
}

Values with_gradients_of(Builder& builder, std::span<Node* const> nodes, const Values& before, const Values& after) {
  Values sources;
  const std::shared_ptr<const Graph> matched = extract(nodes, before, sources);
  Op op{.name = "heddle.Rewritten",
        .inputs = parameters("values* sources*"),
        .outputs = parameters("results*"),
        .define = [](Expansion& e) { e.set_outputs(0, e.list(0)); }};
  op.gradient = [matched] {
    return std::make_shared<const Op>(Op{.name = "heddle.Rewritten.grad",
                                         .inputs = parameters("values* sources* results* results.grad*"),
                                         .outputs = parameters("sources.grad*"),
                                         .define = [matched](Expansion& e) { define_gradient(e, *matched); }});
  };
  std::vector<Operand> values;
  std::vector<std::string> names;
  for (Value* value : after) values.emplace_back(stopped(builder, value));
  for (const Value* value : before) names.push_back(value->name);
  return builder
      .call({std::make_shared<const Op>(std::move(op)),
             {values, std::vector<Operand>(sources.begin(), sources.end())},
             {},
             {names}})
      ->outputs;
}

}  // namespace heddle
