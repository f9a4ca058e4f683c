#include "compiler/ir/graph.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <tuple>

#include "compiler/ir/external.h"
#include "compiler/ir/kernel.h"
#include "compiler/ir/op.h"
#include "compiler/terms/sizes.h"
#include "runtime/support/overloaded.h"

namespace heddle {
namespace {

std::span<Value* const> group(const Values& values, const std::vector<int>& counts, size_t parameter) {
  return std::span(values).subspan(std::accumulate(counts.begin(), counts.begin() + parameter, 0), counts[parameter]);
}

bool is_const_output(const Node& node, int position) {
  if (!node.is_pure()) return false;
  // A definition may need less than all of its operands: Shape needs none.
  if (const auto* call = node.as<Call>(); call && call->definition->outputs()[position].value->is_const) return true;
  return node.sizes.empty() && std::ranges::all_of(node.inputs, &Value::is_const);
}

// What is computed from known elements no longer reads their value, so one whose gradient is wanted must have none.
Terms elements_of_output(const Node& node, int position) {
  const auto* call = node.as<Call>();
  if (!call || call->op->gradient_role == GradientRole::Marks) return {};
  return call->definition->outputs()[position].value->elements;
}

void find_sizes(Node& node, const std::vector<ValueType>& types) {
  Terms& sizes = node.sizes;
  const auto add_all = [&](const Terms& terms) {
    for (const Term term : terms) add_sizes(sizes, term);
  };
  for (const ValueType& type : types) add_sizes(sizes, type.shape);
  std::visit(Overloaded{[&](const Call& call) {
                          add_all(call.definition->outer_sizes());
                          node.defined_sizes = call.definition->defined_sizes();
                        },
                        [&](const Statement& statement) {
                          add_sizes(sizes, statement.body);
                          add_sizes(sizes, statement.reduced);
                        },
                        [&](const Recurrence& recurrence) {
                          for (const auto& [statement, axis] : recurrence.members) {
                            add_sizes(sizes, statement.body);
                            add_sizes(sizes, statement.reduced);
                          }
                        },
                        [&](const Sweep& sweep) { add_sizes(sizes, Dims{sweep.outer, sweep.length, sweep.inner}); },
                        [&](const KernelCall& call) { add_all(sizes_of(*call.kernel)); },
                        [&](const ExternalCall& call) {
                          for (const Value* input : node.inputs) add_sizes(sizes, input->shape());
                          if (call.external->portable) add_all(call.external->portable->outer_sizes());
                        },
                        [&](const Control& control) {
                          for (const auto& region : control.regions) add_all(region->outer_sizes());
                          node.defined_sizes = control.sizes;
                        },
                        [&](const Measure& measure) { node.defined_sizes = {measure.size}; }, [](const auto&) {}},
             node.operation);
  std::erase_if(sizes, [&](Term size) { return std::ranges::count(node.defined_sizes, size) > 0; });
}

}  // namespace

std::vector<ValueType> types_of(std::span<Value* const> values) {
  std::vector<ValueType> types;
  for (const Value* value : values) types.push_back(value->type);
  return types;
}

Origin origin_within(Origin outer, const Origin& inner) {
  if (outer.part.empty()) outer.part = inner.part.empty() ? inner.label : inner.part;
  return outer;
}

std::span<Value* const> Node::operand(size_t parameter) const {
  return group(inputs, std::get<Call>(operation).input_counts, parameter);
}

std::span<Value* const> Node::result(size_t parameter) const {
  return group(outputs, std::get<Call>(operation).output_counts, parameter);
}

std::span<const std::shared_ptr<Graph>> Node::regions() const {
  return as<Control>() ? std::span(as<Control>()->regions) : std::span<const std::shared_ptr<Graph>>();
}

bool Node::is_pure() const {
  return !has_side_effect() && !is_random() && !awaits_gradients() && !as<TransferCall>() && defined_sizes.empty();
}

bool Node::has_side_effect() const {
  if (const auto* control = as<Control>()) return std::ranges::any_of(control->regions, &Graph::has_side_effect);
  if (const auto* call = as<ExternalCall>()) return call->external->side_effect;
  const auto* call = as<Call>();
  return call && (call->op->traits.side_effect || call->definition->has_side_effect());
}

bool Node::is_random() const {
  if (const auto* control = as<Control>()) return std::ranges::any_of(control->regions, &Graph::is_random);
  const auto* call = as<Call>();
  return call && std::ssize(inputs) > std::accumulate(call->input_counts.begin(), call->input_counts.end(), 0);
}

bool Node::awaits_gradients() const {
  if (const auto* control = as<Control>()) return std::ranges::any_of(control->regions, &Graph::awaits_gradients);
  if (const auto* call = as<ExternalCall>())
    return call->external->portable && call->external->portable->awaits_gradients();
  const auto* call = as<Call>();
  if (!call) return false;
  const GradientRole role = call->op->gradient_role;
  return role == GradientRole::Takes || role == GradientRole::Marks || call->definition->awaits_gradients();
}

Value* Graph::add_value(ValueType type) {
  return values_.emplace_back(new Value{.type = std::move(type), .id = value_limit()}).get();
}

Value* Graph::add_input(std::string name, ValueType type) {
  HEDDLE_ASSERT(initial_values_.empty());
  return append_input(std::move(name), std::move(type));
}

Value* Graph::append_input(std::string name, ValueType type) {
  Value* value = add_value(std::move(type));
  value->name = std::move(name);
  value->position = static_cast<int>(inputs_.size());
  return inputs_.emplace_back(value);
}

void Graph::add_output(std::string name, Value* value) {
  ++value->output_uses;
  outputs_.insert(outputs_.end() - std::ssize(initial_values_), {std::move(name), value});
}

Value* Graph::add_variable(std::string name, Tensor initial) {
  Value* variable = append_input(name, ValueType::of(initial.type()));
  ++variable->output_uses;
  outputs_.push_back({std::move(name), variable});
  initial_values_.push_back(std::move(initial));
  return variable;
}

void Graph::set_update(const Value* variable, Value* update) {
  HEDDLE_ASSERT(variable->position >= std::ssize(arguments()) && variable->type == update->type);
  Output& output = outputs_.end()[variable->position - std::ssize(inputs_)];
  --output.value->output_uses;
  output.value = update;
  ++update->output_uses;
}

Node* Graph::add_node(Operation operation, Values inputs, std::vector<ValueType> types, Origin origin) {
  Node* node = nodes_.emplace_back(new Node).get();
  node->operation = std::move(operation);
  node->inputs = std::move(inputs);
  node->origin = std::move(origin);
  node->id = node_limit() - 1;
  node->use_positions_.resize(node->inputs.size());
  for (int i = 0; i < std::ssize(node->inputs); ++i) link(node, i);
  find_sizes(*node, types);
  for (const Term size : node->sizes) ++use_of(size).count;
  for (const Term size : node->defined_sizes) use_of(size).definer = node;
  for (int i = 0; i < std::ssize(types); ++i) {
    Value* value = node->outputs.emplace_back(add_value(std::move(types[i])));
    value->producer = node;
    value->position = i;
    value->is_const = is_const_output(*node, i);
    value->elements = elements_of_output(*node, i);
  }
  side_effects_ += node->has_side_effect() ? 1 : 0;
  random_nodes_ += node->is_random() ? 1 : 0;
  awaiting_nodes_ += node->awaits_gradients() ? 1 : 0;
  return node;
}

void Graph::link(Node* node, int position) {
  std::vector<Use>& uses = node->inputs[position]->uses;
  node->use_positions_[position] = static_cast<int>(uses.size());
  uses.push_back({node, position});
}

void Graph::unlink(Node* node, int position) {
  std::vector<Use>& uses = node->inputs[position]->uses;
  const int hole = node->use_positions_[position];
  const Use last = uses.back();
  uses[hole] = last;
  last.node->use_positions_[last.position] = hole;
  uses.pop_back();
}

void Graph::set_input(Node* node, int position, Value* value) {
  unlink(node, position);
  node->inputs[position] = value;
  link(node, position);
}

void Graph::replace_uses(Value* from, Value* to) {
  HEDDLE_ASSERT(from->type == to->type);
  if (from == to) return;
  while (!from->uses.empty()) set_input(from->uses.back().node, from->uses.back().position, to);
  for (auto output = outputs_.begin(); from->output_uses > 0; ++output) {
    if (output->value != from) continue;
    output->value = to;
    --from->output_uses;
    ++to->output_uses;
  }
}

void Graph::erase(Node* node) {
  HEDDLE_ASSERT(!node->erased && std::ranges::none_of(node->outputs, &Value::is_used));
  side_effects_ -= node->has_side_effect() ? 1 : 0;
  random_nodes_ -= node->is_random() ? 1 : 0;
  awaiting_nodes_ -= node->awaits_gradients() ? 1 : 0;
  for (int i = 0; i < std::ssize(node->inputs); ++i) unlink(node, i);
  for (const Term size : node->sizes) --use_of(size).count;
  for (const Term size : node->defined_sizes) {
    if (use_of(size).definer == node) use_of(size).definer = nullptr;
  }
  node->erased = true;
}

void Graph::require(Requirement requirement) {
  if (std::ranges::count(requirements_, requirement.condition, &Requirement::condition) > 0) return;
  for (const Term size : sizes_in(requirement.condition)) ++use_of(size).count;
  requirements_.push_back(std::move(requirement));
}

Graph::SizeUse& Graph::use_of(Term size) {
  return sizes_.try_emplace(size, SizeUse{.order = static_cast<int>(sizes_.size())}).first->second;
}

Terms Graph::sizes_where(const std::function<bool(const SizeUse&)>& keep) const {
  Terms sizes;
  for (const auto& [size, use] : sizes_) {
    if (keep(use)) sizes.push_back(size);
  }
  std::ranges::sort(sizes, {}, [&](Term size) { return sizes_.at(size).order; });
  return sizes;
}

Terms Graph::outer_sizes() const {
  return sizes_where([](const SizeUse& use) { return use.count > 0 && !use.definer; });
}

Terms Graph::defined_sizes() const {
  return sizes_where([](const SizeUse& use) { return use.definer != nullptr; });
}

Node* Graph::definer_of(Term size) const {
  const auto found = sizes_.find(size);
  return found == sizes_.end() ? nullptr : found->second.definer;
}

std::vector<Node*> Graph::predecessors(const Node& node) const {
  std::vector<Node*> before;
  for (const Value* input : node.inputs) before.push_back(input->producer);
  for (const Term size : node.sizes) before.push_back(definer_of(size));
  std::erase(before, nullptr);
  return before;
}

bool Graph::is_needed(const Node& node) const {
  const auto is_wanted = [&](Term size) { return definer_of(size) == &node && sizes_.at(size).count > 0; };
  return node.has_side_effect() || std::ranges::any_of(node.outputs, &Value::is_used) ||
         std::ranges::any_of(node.defined_sizes, is_wanted);
}

std::vector<Node*> Graph::nodes() const {
  std::vector<Node*> roots;
  for (const auto& node : nodes_) {
    if (!node->erased) roots.push_back(node.get());
  }
  // Side effects come first, or an early node that reads a late one would pull it ahead of the others.
  std::ranges::sort(roots, {}, [&](const Node* node) {
    return std::tuple(has_side_effect() && !node->has_side_effect(), node->origin.order, node->id);
  });

  std::vector<Node*> order;
  std::vector<bool> seen(nodes_.size());
  std::vector<std::pair<Node*, size_t>> stack;
  const auto visit = [&](Node* node) {
    if (!node || seen[node->id]) return;
    seen[node->id] = true;
    stack.emplace_back(node, 0);
  };
  for (Node* root : roots) {
    for (visit(root); !stack.empty();) {
      auto& [node, next] = stack.back();
      if (next < node->inputs.size()) {
        visit(node->inputs[next++]->producer);
      } else if (next < node->inputs.size() + node->sizes.size()) {
        visit(definer_of(node->sizes[next++ - node->inputs.size()]));
      } else {
        order.push_back(node);
        stack.pop_back();
      }
    }
  }
  return order;
}

const Tensor* constant_of(const Value* value) {
  const auto* constant = value->producer ? value->producer->as<Constant>() : nullptr;
  return constant ? &constant->tensor : nullptr;
}

void for_each_graph(Graph& graph, const std::function<void(Graph&)>& visit) {
  visit(graph);
  for (int id = 0; id < graph.node_limit(); ++id) {
    if (graph.node(id)->erased) continue;
    for (const auto& region : graph.node(id)->regions()) for_each_graph(*region, visit);
  }
}

std::vector<Node*> nested_nodes(const Graph& graph) {
  std::vector<Node*> nodes;
  for (Node* node : graph.nodes()) {
    nodes.push_back(node);
    for (const auto& region : node->regions()) std::ranges::copy(nested_nodes(*region), std::back_inserter(nodes));
  }
  return nodes;
}

void remove_dead_nodes(Graph& graph) {
  for (const std::vector<Node*> nodes = graph.nodes(); Node* node : std::views::reverse(nodes)) {
    if (!graph.is_needed(*node)) graph.erase(node);
  }
}

}  // namespace heddle
