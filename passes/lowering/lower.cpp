#include "passes/lowering/lower.h"

#include "compiler/external.h"

namespace heddle {
namespace {

class Lowering {
 public:
  Lowering(Graph& graph, const Target& target, Sites& sites) : graph_(graph), target_(target), sites_(sites) {}

  // Adds the primitives that a node means, with these inputs, on behalf of the user's node at `origin`.
  Values lower(const Node& node, const Values& inputs, const Origin& origin) {
    if (const auto* call = node.as<Call>()) return lower(*call->definition, inputs, origin);
    if (const auto* call = node.as<ExternalCall>(); call && !call->external->launches_on(target_)) {
      if (call->external->portable) return lower(*call->external->portable, inputs, origin);
      if (!call->external->host) call->external->fail_to_run(target_.name, origin.location);
    }
    Operation operation = node.operation;
    if (auto* statement = std::get_if<Statement>(&operation)) statement->body = with_site(statement->body, origin);
    if (auto* control = std::get_if<Control>(&operation)) {
      for (auto& region : control->regions) region = lowered_copy(*region, origin);
    }
    std::vector<TensorType> types;
    for (const Value* output : node.outputs) types.push_back(output->type);
    return graph_.add_node(std::move(operation), inputs, std::move(types), origin)->outputs;
  }

 private:
  Values lower(const Graph& definition, const Values& arguments, const Origin& origin) {
    Values copies(definition.value_limit());
    for (const Value* input : definition.inputs()) copies[input->id] = arguments[input->position];
    for (const Node* node : definition.nodes()) {
      Values inputs;
      for (const Value* input : node->inputs) inputs.push_back(copies[input->id]);
      const Values outputs = lower(*node, inputs, origin);
      for (const Value* output : node->outputs) copies[output->id] = outputs[output->position];
    }
    Values results;
    for (const Output& output : definition.outputs()) results.push_back(copies[output.value->id]);
    return results;
  }

  // A definition is shared, and passes change a region in place.
  std::shared_ptr<Graph> lowered_copy(const Graph& region, const Origin& origin) {
    auto copy = std::make_shared<Graph>();
    for (const Value* input : region.inputs()) copy->add_input(input->name, input->type);
    for (Value* output : Lowering(*copy, target_, sites_).lower(region, copy->inputs(), origin)) {
      copy->add_output(region.outputs()[copy->outputs().size()].name, output);
    }
    return copy;
  }

  Term with_site(Term body, const Origin& origin) {
    if (!body.has(TermKind::Checked)) return body;
    const int site = static_cast<int>(sites_.size());
    sites_.push_back(origin);
    return transform(body, [&](Term term) {
      return term.kind() == TermKind::Checked ? checked(term.operand(0), term.extent(), site) : term;
    });
  }

  Graph& graph_;
  const Target& target_;
  Sites& sites_;
};

}  // namespace

void lower_calls(Graph& graph, const Target& target, Sites& sites) {
  Lowering lowering(graph, target, sites);
  for (Node* node : graph.nodes()) {
    if (!node->as<Call>()) continue;
    const Values results = lowering.lower(*node, node->inputs, node->origin);
    for (Value* output : node->outputs) {
      Value* result = results[output->position];
      if (result->name.empty()) result->name = output->name;
      graph.replace_uses(output, result);
    }
    graph.erase(node);
  }
  remove_dead_nodes(graph);
}

}  // namespace heddle
