#include "compiler/builder/recurrence.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/builder/idioms.h"
#include "compiler/builder/step_order.h"

namespace heddle {
namespace {

// The nodes that a node reaches by one step or more. `next` gives a node's neighbours.
std::unordered_set<Node*> reached_from(Node* start, const std::function<std::vector<Node*>(const Node&)>& next) {
  std::unordered_set<Node*> reached;
  for (std::vector<Node*> pending = {start}; !pending.empty();) {
    const Node* node = pending.back();
    pending.pop_back();
    for (Node* other : next(*node)) {
      if (reached.insert(other).second) pending.push_back(other);
    }
  }
  return reached;
}

// The nodes on the cycles through one, in the order of their making. None is older than `first_node`.
std::vector<Node*> cycle_through(Node* start, int first_node) {
  const auto before = reached_from(start, [&](const Node& node) {
    std::vector<Node*> producers;
    for (const Value* input : node.inputs) {
      if (input->producer && input->producer->id >= first_node) producers.push_back(input->producer);
    }
    return producers;
  });
  const auto both = reached_from(start, [&](const Node& node) {
    std::vector<Node*> readers;
    for (const Value* output : node.outputs) {
      for (const Use use : output->uses) {
        if (before.contains(use.node)) readers.push_back(use.node);
      }
    }
    return readers;
  });
  std::vector<Node*> cycle(both.begin(), both.end());
  std::ranges::sort(cycle, {}, &Node::id);
  return cycle;
}

Terms operands_in(Term term) { return {term.operands().begin(), term.operands().end()}; }

}  // namespace

Value* Recurrences::declare(const ValueType& type) {
  Value* value = builder_.graph().add_node(Recurrence(), {}, {type}, builder_.origin)->outputs[0];
  value->is_const = false;
  return value;
}

void Recurrences::define(Value* declared, Value* definition) { definitions_.emplace_back(declared, definition); }

void Recurrences::finish() {
  for (const auto& [declared, definition] : definitions_) {
    replace(declared, resolved(definition));
    builder_.graph().erase(declared->producer);
  }
  for (const auto& [declared, definition] : definitions_) {
    Node* node = resolved(definition)->producer;
    if (const std::vector<Node*> cycle = cycle_through(node, first_node_); !cycle.empty()) close(cycle);
  }
}

Value* Recurrences::resolved(Value* value) const {
  while (replaced_.contains(value)) value = replaced_.at(value);
  return value;
}

void Recurrences::replace(Value* value, Value* other) {
  builder_.graph().replace_uses(value, other);
  replaced_[value] = other;
}

// A member with fewer steps than the others is padded with zeros, which nothing reads.
void Recurrences::close(const std::vector<Node*>& cycle) {
  const StepOrder order = order_steps(cycle);
  Dim steps = 0;
  Values inputs, members;
  for (const auto& [node, axis] : order.members) {
    const Dim own = node->outputs[0]->shape()[axis];
    steps = is_certain(le(steps, own)) ? own : is_certain(le(own, steps)) ? steps : maximum(steps, own);
    members.push_back(node->outputs[0]);
  }
  for (const auto& [node, axis] : order.members) {
    for (Value* input : node->inputs) {
      if (std::ranges::count(members, input) + std::ranges::count(inputs, input) == 0) inputs.push_back(input);
    }
  }
  Values sources = inputs;
  sources.insert(sources.end(), members.begin(), members.end());

  Recurrence recurrence{.runs_backwards = order.runs_backwards};
  std::vector<ValueType> types;
  for (const auto& [node, axis] : order.members) {
    Statement statement = *node->as<Statement>();
    const ValueType& type = node->outputs[0]->type;
    const Term step = index(axis, steps);
    const Term body = transform_reads(substitute(statement.body, with(Terms(axis + 1), axis, step)), [&](Term term) {
      const auto position = std::ranges::find(sources, node->inputs[term.id()]) - sources.begin();
      return read(static_cast<int>(position), term.dtype(), operands_in(term));
    });
    recurrence.members.push_back(
        {{zero_unless(lt(step, type.shape[axis]), body), statement.reduction, statement.reduced}, axis});
    types.push_back({type.dtype, with(type.shape, axis, steps)});
  }

  Origin origin = order.members.back().node->origin;
  const Node* made = builder_.graph().add_node(std::move(recurrence), inputs, types, std::move(origin));
  for (Value* output : made->outputs) {
    Value* member = members[output->position];
    output->name = member->name;
    replace(member, output->type == member->type ? output : builder_.map(member->type, elements_of(output)));
  }
  for (Node* node : cycle) builder_.graph().erase(node);
}

Statement member_of(const Node& recurrence, int position) {
  Statement statement = recurrence.as<Recurrence>()->members[position].statement;
  const size_t inputs = recurrence.inputs.size();
  statement.body = transform_reads(statement.body, [&](Term term) {
    const Value* source = term.id() < inputs ? recurrence.inputs[term.id()] : recurrence.outputs[term.id() - inputs];
    return read(source, operands_in(term));
  });
  return statement;
}

}  // namespace heddle
