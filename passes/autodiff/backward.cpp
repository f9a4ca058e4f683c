#include "passes/autodiff/backward.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "compiler/builder/idioms.h"
#include "passes/autodiff/attention.h"
#include "passes/autodiff/flatten.h"
#include "passes/autodiff/primitives.h"
#include "passes/autodiff/undefined.h"
#include "runtime/support/overloaded.h"

namespace heddle::autodiff {
namespace {

using Flags = std::vector<bool>;

constexpr std::string_view kPrefix = "the gradient of ";
// Each order of derivative makes the graph a few times larger.
constexpr int kMostNodes = 1'000'000;

Flags flags_of(const Values& values, const Flags& by_id) {
  Flags flags;
  for (const Value* value : values) flags.push_back(by_id[value->id]);
  return flags;
}

Flags active_outputs(const Node& node, const Flags& inputs);

// A value is active if it is a float that moves with some source.
void spread_activity(const std::vector<Node*>& nodes, Flags& active) {
  for (const Node* node : nodes) {
    const Flags inputs = flags_of(node->inputs, active);
    if (std::ranges::count(inputs, true) == 0) continue;
    const Flags outputs = active_outputs(*node, inputs);
    for (const Value* output : node->outputs) {
      // A small float is a quantised value, as an integer is, and could not hold its own gradient.
      const bool is_real = is_float(output->dtype()) && !is_small(output->dtype());
      if (outputs[output->position] && is_real && output->type.size() != 0) active[output->id] = true;
    }
  }
}

Flags active_outputs(const Graph& region, const Flags& inputs) {
  Flags active(region.value_limit()), outputs;
  for (const Value* input : region.inputs()) active[input->id] = inputs[input->position];
  spread_activity(region.nodes(), active);
  for (const Output& output : region.outputs()) outputs.push_back(active[output.value->id]);
  return outputs;
}

Flags active_outputs(const Node& node, const Flags& inputs) {
  const auto* call = node.as<Call>();
  const auto* control = node.as<Control>();
  Flags outputs(node.outputs.size(), !control && (!call || call->op->gradient_role != GradientRole::Stops));
  if (!control) return outputs;
  const Flags inner = control->kind == Control::Kind::Loop ? active_in_loop(*control, inputs) : inputs;
  for (int i = 0; i < control->carried; ++i) outputs[i] = inner[i + 1];
  for (const auto& region : control->regions) {
    const Flags own = active_outputs(*region, inner);
    for (size_t i = 0; i < own.size(); ++i) outputs[i] = outputs[i] || own[i];
  }
  return outputs;
}

class Walk {
 public:
  Walk(Builder& builder, const Values& sources, const Flags& undefined) : builder_(builder), undefined_(undefined) {
    for (const Value* source : sources) active_[source->id] = source->type.size() != 0;
    spread_activity(nodes_, active_);
    for (Node* node : nodes_) {
      const auto attention = divided_attention(builder.graph(), node);
      if (attention) attentions_.insert({{attention->top, *attention}, {attention->total, *attention}});
    }
  }

  void give(const Value* value, Gradient part) {
    if (active_[value->id]) parts_[value->id].push_back({std::move(part), builder_.origin});
  }

  Values run(const Values& sources) {
    for (size_t id = 0; id < parts_.size(); ++id) is_seeded_[id] = !parts_[id].empty();
    std::vector<std::pair<Node*, Node*>> replaced;
    for (Node* node : std::views::reverse(nodes_)) {
      if (builder_.graph().node_limit() > kMostNodes)
        fail_input(node->origin.location, "the gradients take more than {} nodes", kMostNodes);
      if (Node* successor = visit(*node)) replaced.emplace_back(node, successor);
    }
    Values found;
    for (const Value* source : sources) found.push_back(result(source));
    // Last, since until now the guards and the parts have named the old nodes' outputs.
    for (const auto& [node, successor] : replaced) {
      for (Value* output : node->outputs) std::ranges::replace(found, output, successor->outputs[output->position]);
      replace_outputs(builder_.graph(), node, successor->outputs);
    }
    return found;
  }

 private:
  struct Part {
    Gradient gradient;
    Origin origin;
  };

  Gradient total(const Value* value) {
    constexpr size_t kMostTerms = 32;
    std::vector<Part>& parts = parts_[value->id];
    while (parts.size() > 1) {
      const auto first = parts.end() - static_cast<std::ptrdiff_t>(std::min(parts.size(), kMostTerms));
      // A running total in a half float would stop growing, so only the last sum is rounded.
      const DType dtype = first == parts.begin() ? value->dtype() : widened(value->dtype());
      *first = sum({first, parts.end()}, {dtype, value->shape()});
      parts.erase(first + 1, parts.end());
    }
    return parts.empty() ? Gradient() : parts[0].gradient;
  }

  // In the source's own dtype.
  Value* result(const Value* source) {
    Value* gradient = total(source).value;
    if (!gradient) return nullptr;
    builder_.origin = parts_[source->id][0].origin;
    return converted(builder_, gradient, source->dtype());
  }

  Part sum(std::span<const Part> parts, const ValueType& type) {
    builder_.origin = parts.back().origin;
    Terms guards = parts[0].gradient.guards;
    Value* value = builder_.map(type, [&](const Terms& i) {
      Term sum;
      for (const auto& [part, origin] : parts) {
        sum = sum ? sum + read(part.value, i) : read(part.value, i);
        guards.erase(std::ranges::mismatch(guards, part.guards).in1, guards.end());
      }
      return sum;
    });
    return {{value, guards}, builder_.origin};
  }

  // What an iteration of a loop gives, the next one reads.
  Flags undefined_inputs(const Node& node) const {
    Flags flags = flags_of(node.inputs, undefined_);
    const auto* control = node.as<Control>();
    for (int i = 0; control && i < control->carried; ++i) flags[i + 1] = undefined_[node.outputs[i]->id];
    return flags;
  }

  // Whether all the gradient of the attention's inner nodes has come through its result.
  bool is_closed(const AttentionMatch& attention) const {
    const std::vector<Node*> inner = inner_nodes(attention);
    const auto is_inner = [&](Use use) {
      if (use.node == attention.output || use.node == attention.division || std::ranges::count(inner, use.node) > 0)
        return true;
      return use.node->id >= has_gradient_.size() || !has_gradient_[use.node->id];
    };
    return std::ranges::all_of(inner, [&](const Node* node) {
      return !is_seeded_[node->outputs[0]->id] && std::ranges::all_of(node->outputs[0]->uses, is_inner);
    });
  }

  void take_shortcut(const Node& node) {
    const auto found = attentions_.find(&node);
    if (found == attentions_.end() || parts_[node.outputs[0]->id].empty() || !is_closed(found->second)) return;
    const AttentionMatch& attention = found->second;
    std::vector<Part>& parts = parts_[node.outputs[0]->id];
    if (&node == attention.top) return parts.clear();
    if (attention.division) return;
    const Value* of_output = total(attention.output->outputs[0]).value;
    builder_.origin = parts[0].origin;
    parts = {{gradient_of_total(builder_, attention, of_output), builder_.origin}};
  }

  Node* visit(const Node& node) {
    take_shortcut(node);
    const auto has_parts = [&](const Value* output) { return !parts_[output->id].empty(); };
    Backward backward{builder_,
                      node,
                      {},
                      flags_of(node.inputs, active_),
                      undefined_inputs(node),
                      [&](const Value* input, Gradient part) { give(input, std::move(part)); }};
    if (std::ranges::none_of(node.outputs, has_parts) || std::ranges::count(backward.wanted, true) == 0) return nullptr;
    has_gradient_[node.id] = true;
    for (const Value* output : node.outputs) backward.outputs.push_back(total(output));
    const std::string& label = node.origin.label;
    builder_.origin = {node.origin.location, label.starts_with(kPrefix) ? label : std::string(kPrefix) + label,
                       node.origin.scope, order_};
    builder_.origin.part = node.origin.part;

    Node* successor = nullptr;
    std::visit(Overloaded{[&](const Statement&) { through_statement(backward); },
                          [&](const Sweep&) { through_sweep(backward); }, [&](const Call&) { through_call(backward); },
                          [&](const Recurrence&) { through_recurrence(backward); },
                          [&](const ExternalCall&) { through_external(backward); },
                          [&](const Shard& shard) { through_shard(backward, shard); },
                          [&](const Control& control) {
                            if (control.kind == Control::Kind::Branch) return through_branch(backward);
                            successor = through_loop(backward);
                          },
                          [&](const auto&) { fail_internal("{} comes too late for a gradient", label); }},
               node.operation);
    return successor;
  }

  // Each part of a partial sum has the whole gradient.
  void through_shard(const Backward& backward, Shard shard) {
    std::ranges::replace(shard.layout, Shard::kPartial, Shard::kReplicate);
    const auto& [value, guards] = backward.outputs[0];
    give(backward.node.inputs[0],
         {builder_.graph().add_node(std::move(shard), {value}, {value->type}, builder_.origin)->outputs[0], guards});
  }

  Builder& builder_;
  const Flags& undefined_;
  const int order_ = builder_.origin.order;
  const std::vector<Node*> nodes_ = builder_.graph().nodes();
  Flags active_ = Flags(builder_.graph().value_limit());
  std::vector<std::vector<Part>> parts_{active_.size()};
  Flags is_seeded_ = Flags(active_.size()), has_gradient_ = Flags(builder_.graph().node_limit());
  std::map<const Node*, AttentionMatch> attentions_;  // By their tops, and by their totals.
};

}  // namespace

Values backpropagate(Builder& builder, const Values& results, const Values& gradients, const Values& sources,
                     const Flags& undefined) {
  Walk walk(builder, sources, undefined);
  for (size_t i = 0; i < results.size(); ++i) {
    if (gradients[i]) walk.give(results[i], {gradients[i]});
  }
  return walk.run(sources);
}

Pullback pull_back(const Graph& forward, const Flags& given, const Flags& wanted, bool undefined_inputs,
                   const Origin* origin) {
  Pullback pullback{std::make_shared<Graph>()};
  Graph& graph = *pullback.graph;
  Values sources, gradients;
  for (const Value* input : forward.inputs()) {
    Value* copy = graph.add_input(input->name, input->type);
    if (wanted[input->position]) sources.push_back(copy);
  }
  const Values results = add_flat(graph, forward, Values(graph.inputs()), origin);
  for (const Value* result : results)
    gradients.push_back(given[gradients.size()] ? graph.add_input("", result->type) : nullptr);
  Builder builder(graph);
  builder.origin.order = renumber(graph);
  const Values found = backpropagate(builder, results, gradients, sources, find_undefined(graph, undefined_inputs));
  for (size_t i = 0; i < sources.size(); ++i) {
    if (!found[i]) continue;
    pullback.reached.push_back(sources[i]->position);
    graph.add_output("", found[i]);
  }
  remove_side_effects(graph);
  renumber(graph);
  return pullback;
}

Flags active_in_loop(const Control& loop, Flags inputs) {
  for (Flags before; before != inputs;) {
    before = inputs;
    const Flags outputs = active_outputs(*loop.regions[0], inputs);
    for (int i = 0; i < loop.carried; ++i) inputs[i + 1] = inputs[i + 1] || outputs[i];
  }
  return inputs;
}

std::vector<bool> given_outputs(const Backward& backward) {
  std::vector<bool> given;
  for (const Gradient& output : backward.outputs) given.push_back(output.value != nullptr);
  return given;
}

bool reads_undefined(const Backward& backward) { return std::ranges::count(backward.undefined, true) > 0; }

Value* gradient_of(const Backward& backward, int position) {
  Value* g = backward.outputs[position].value;
  const Value* output = backward.node.outputs[position];
  return g ? converted(backward.builder, g, output->dtype()) : zeros_like(backward.builder, output);
}

Value* zeros_like(Builder& builder, const Value* value) {
  return filled(builder, value->shape(), Scalar::from_int(0, value->dtype()));
}

}  // namespace heddle::autodiff
