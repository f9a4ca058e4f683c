#include "passes/common/copies.h"

#include <utility>

namespace heddle {

Values copy_nodes(const Graph& source, const Values& arguments, const CopyNode& copy) {
  Values copies(source.value_limit());
  for (const Value* input : source.inputs()) copies[input->id] = arguments[input->position];
  for (const Node* node : source.nodes()) {
    Values inputs;
    for (const Value* input : node->inputs) inputs.push_back(copies[input->id]);
    const Values outputs = copy(*node, inputs);
    for (const Value* output : node->outputs) copies[output->id] = outputs[output->position];
  }
  Values results;
  for (const Output& output : source.outputs()) results.push_back(copies[output.value->id]);
  return results;
}

void copy_requirements(const Graph& source, Graph& graph, const Origin& origin) {
  for (Requirement each : source.requirements()) {
    if (!each.location) {
      if (!origin.label.empty()) each.message = origin.label + ": " + each.message;
      each.location = origin.location;
    }
    graph.require(std::move(each));
  }
}

std::shared_ptr<Graph> graph_like(const Graph& source, const std::function<Values(Graph&)>& fill) {
  auto graph = std::make_shared<Graph>();
  for (const Value* input : source.inputs()) graph->add_input(input->name, input->type);
  for (const Requirement& each : source.requirements()) graph->require(each);
  for (Value* output : fill(*graph)) graph->add_output(source.outputs()[graph->outputs().size()].name, output);
  return graph;
}

Node* add_copy(Graph& graph, const Node& node, Operation operation, Values inputs, const Origin& origin) {
  return graph.add_node(std::move(operation), std::move(inputs), types_of(node.outputs), origin);
}

void replace_value(Graph& graph, Value* from, Value* to) {
  if (to->name.empty()) to->name = from->name;
  graph.replace_uses(from, to);
}

void replace_outputs(Graph& graph, Node* node, const Values& values) {
  for (Value* output : node->outputs) replace_value(graph, output, values[output->position]);
  graph.erase(node);
}

}  // namespace heddle
