#include "passes/autodiff/attention.h"

#include <algorithm>

#include "compiler/builder/idioms.h"
#include "compiler/ir/op.h"
#include "passes/autodiff/flatten.h"
#include "passes/common/statements.h"

namespace heddle::autodiff {

void open_attention(Graph& graph) {
  for (Node* node : graph.nodes()) {
    const auto* call = node->as<Call>();
    if (!call || call->op->name != "Softmax" || !node->outputs[0]->is_used_once()) continue;
    const int first = graph.node_limit();
    Value* opened = add_flat(graph, *call->definition, node->inputs, &node->origin)[0];
    graph.replace_uses(node->outputs[0], opened);
    bool is_attention = false;
    for (int id = first; id < graph.node_limit(); ++id)
      is_attention = is_attention || divided_attention(graph, graph.node(id));
    if (is_attention) {
      graph.erase(node);
      continue;
    }
    graph.replace_uses(opened, node->outputs[0]);
    for (int id = graph.node_limit(); id-- > first;) graph.erase(graph.node(id));
  }
}

// A softmax may stop the gradient of its top already. The match looks past that, and the graph is then put back.
std::optional<AttentionMatch> divided_attention(Graph& graph, Node* top) {
  if (!top->as<Statement>() || top->as<Statement>()->reduction != ReduceOp::Max) return std::nullopt;
  const Node* reader = top->outputs[0]->is_used_once() ? top->outputs[0]->uses[0].node : nullptr;
  const bool stops = reader && reader->as<Call>() && reader->as<Call>()->op->gradient_role == GradientRole::Stops;
  const std::vector<Use> uses = stops ? reader->outputs[0]->uses : std::vector<Use>();
  for (const Use use : uses) graph.set_input(use.node, use.position, top->outputs[0]);
  std::optional<AttentionMatch> match = match_attention(graph, top);
  for (const Use use : uses) graph.set_input(use.node, use.position, reader->outputs[0]);
  return match && match->total_read ? match : std::nullopt;
}

std::vector<Node*> inner_nodes(const AttentionMatch& attention) {
  std::vector<Node*> nodes = attention.maps;
  nodes.insert(nodes.end(), {attention.top, attention.total});
  if (attention.division) nodes.push_back(attention.output);
  return nodes;
}

// A row that is wholly masked may have the total 0, and then has no gradient either.
Gradient gradient_of_total(Builder& builder, const AttentionMatch& attention, const Value* of_output) {
  const Value* output = attention.output->outputs[0];
  const Terms i = indices(output->shape());
  const Term g = read(of_output, i), product = keeping_zero(g, g * read(output, i));
  const Value* sums = spread(builder, {attention.total_read, {.value = product}}, {output->shape()}).value;
  const Value* total = attention.total->outputs[0];
  return {builder.map(
      total->type, [&](const Terms& at) { return keeping_zero(read(sums, at), -read(sums, at) / read(total, at)); })};
}

}  // namespace heddle::autodiff
