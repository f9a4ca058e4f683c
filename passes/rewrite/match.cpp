#include "passes/rewrite/match.h"

#include <algorithm>

#include "runtime/support/text.h"

namespace heddle::rewrite {

bool Match::contains(const Node* node) const { return std::ranges::find(nodes, node) != nodes.end(); }

Values Match::values(int variable) const {
  const Datum& datum = *variables[variable];
  if (const auto* value = datum.as<Value*>()) return {*value};
  Values values;
  if (rule->variables[variable].arity != Arity::List) return values;
  for (const Datum& item : *datum.as<Data>()) values.push_back(*item.as<Value*>());
  return values;
}

Values Match::operands() const {
  Values operands;
  for (const Node* node : nodes) {
    for (Value* input : node->inputs) {
      if (!contains(input->producer) && std::ranges::count(operands, input) == 0) operands.push_back(input);
    }
  }
  return operands;
}

Terms Match::defined_sizes() const {
  Terms sizes;
  for (const Node* node : nodes) sizes.insert(sizes.end(), node->defined_sizes.begin(), node->defined_sizes.end());
  return sizes;
}

Environment environment_of(const Match& match, Builder& builder) {
  Environment environment;
  // The builder would also give the contents of an input that the caller supplied.
  environment.contents = [&builder](Value* value) {
    if (!value->is_const) fail_input("{} is not a constant", label_of(value));
    return builder.contents(value);
  };
  for (size_t i = 0; i < match.variables.size(); ++i) {
    if (match.variables[i]) environment.bind(match.rule->variables[i].name, *match.variables[i]);
  }
  return environment;
}

bool Trace::is_nearest(const Match& match, int stage) const {
  const size_t matched = match.nodes.size() - std::ranges::count(match.nodes, nullptr);
  return !nearest || std::pair(matched, stage) > std::pair(nearest->nodes.size(), nearest->stage);
}

void Trace::note(const Match& match, int stage, const Node* blamed, std::string reason) {
  nearest = {match.nodes, stage, blamed, std::move(reason)};
  std::erase(nearest->nodes, nullptr);
}

const Op* op_of(const Node* node) {
  const auto* call = node ? node->as<Call>() : nullptr;
  return call ? call->op.get() : nullptr;
}

std::string label_of(const Node& node) {
  return node.origin.label.empty() && op_of(&node) ? op_of(&node)->name : node.origin.label;
}

std::string label_of(const Value* value) {
  const Tensor* tensor = constant_of(value);
  return value->name.empty() && tensor ? "the constant " + to_string(Attribute(*tensor)) : quote(value->name);
}

}  // namespace heddle::rewrite
