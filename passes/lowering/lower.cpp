#include "passes/lowering/lower.h"

#include "compiler/ir/external.h"
#include "passes/common/copies.h"

namespace heddle {
namespace {

using TargetOf = std::function<Target(const Origin&)>;

class Lowering {
 public:
  Lowering(Graph& graph, const TargetOf& target_of, Sites& sites)
      : graph_(graph), target_of_(target_of), sites_(sites) {}

  // Adds the primitives that a node means, with these inputs, on behalf of the user's node at `origin`.
  Values lower(const Node& node, const Values& inputs, const Origin& origin) {
    if (const auto* call = node.as<Call>()) return lower(*call->definition, inputs, origin);
    if (const auto* call = node.as<ExternalCall>(); call && !call->external->launches_on(target_of_(origin))) {
      if (const auto& portable = call->external->portable) {
        copy_requirements(*portable, graph_, origin);
        return lower(*portable, inputs, origin);
      }
      if (!call->external->host) call->external->fail_to_run(target_of_(origin).name, origin.location);
    }
    Operation operation = node.operation;
    if (auto* statement = std::get_if<Statement>(&operation)) statement->body = with_site(statement->body, origin);
    if (auto* recurrence = std::get_if<Recurrence>(&operation)) {
      for (auto& [statement, axis] : recurrence->members) statement.body = with_site(statement.body, origin);
    }
    Values kept = inputs;
    if (auto* control = std::get_if<Control>(&operation)) {
      for (auto& region : control->regions) region = lowered_copy(*region, *control, inputs, origin);
      kept.clear();
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (!moves_inside(*control, inputs, i)) kept.push_back(inputs[i]);
      }
    }
    return add_copy(graph_, node, std::move(operation), kept, origin)->outputs;
  }

 private:
  Values lower(const Graph& definition, const Values& arguments, const Origin& origin) {
    return copy_nodes(definition, arguments, [&](const Node& node, const Values& inputs) {
      return lower(node, inputs, origin_within(origin, node.origin));
    });
  }

  // What is an operand to a definition's loop may be a constant here. Folding and weight packing must see it inside.
  static bool moves_inside(const Control& control, const Values& inputs, size_t position) {
    return position > control.carried && constant_of(inputs[position]) != nullptr;
  }

  // A definition is shared, and passes change a region in place.
  std::shared_ptr<Graph> lowered_copy(const Graph& region, const Control& control, const Values& inputs,
                                      const Origin& origin) {
    auto copy = std::make_shared<Graph>();
    copy_requirements(region, *copy, origin);
    Values arguments;
    for (const Value* input : region.inputs()) {
      const Operation* constant =
          moves_inside(control, inputs, input->position) ? &inputs[input->position]->producer->operation : nullptr;
      arguments.push_back(constant ? copy->add_node(*constant, {}, {input->type}, origin)->outputs[0]
                                   : copy->add_input(input->name, input->type));
    }
    for (size_t i = 0; Value* output : Lowering(*copy, target_of_, sites_).lower(region, arguments, origin)) {
      copy->add_output(region.outputs()[i++].name, output);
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
  const TargetOf& target_of_;
  Sites& sites_;
};

}  // namespace

void lower_calls(Graph& graph, const TargetOf& target_of, Sites& sites) {
  Lowering lowering(graph, target_of, sites);
  for (Node* node : graph.nodes()) {
    // Building gradients has opened some ops already.
    const auto* statement = node->as<Statement>();
    const bool may_check = node->as<Recurrence>() || (statement && statement->body.has(TermKind::Checked));
    if (node->as<Call>() || node->as<ExternalCall>() || may_check) {
      replace_outputs(graph, node, lowering.lower(*node, node->inputs, node->origin));
    }
  }
  remove_dead_nodes(graph);
}

}  // namespace heddle
