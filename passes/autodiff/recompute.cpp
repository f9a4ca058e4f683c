#include "passes/autodiff/recompute.h"

#include <algorithm>

#include "passes/autodiff/flatten.h"

namespace heddle::autodiff {
namespace {

using Region = std::optional<std::string_view>;

Region region_of(const Node& node, const Scopes& scopes) {
  std::string_view scope = node.origin.scope, below = scope;
  while (true) {
    const auto found = scopes.declared.find(scope);
    if (found != scopes.declared.end() && found->second.recompute)
      return *found->second.recompute ? Region(below) : Region();
    if (scope.empty()) return {};
    below = scope;
    scope = parent_scope(scope);
  }
}

class Recomputer {
 public:
  Recomputer(Graph& graph, const Scopes& scopes, int first, int order)
      : graph_(graph), scopes_(scopes), first_(first), order_(order), copies_(graph.value_limit()) {}

  void run() {
    for (int id = first_, end = graph_.node_limit(); id < end; ++id) {
      Node* node = graph_.node(id);
      const Region region = node->erased || node->origin.order != order_ ? Region() : region_of(*node, scopes_);
      for (int i = 0; region && i < std::ssize(node->inputs); ++i)
        graph_.set_input(node, i, recomputed(node->inputs[i], region));
    }
  }

 private:
  bool is_dropped(const Value* value, Region region) const {
    const Node* node = value->producer;
    if (!node || node->id >= first_ || value->is_const || node->has_side_effect() || node->awaits_gradients())
      return false;
    // A copy would define its sizes again, and the forward nodes that use those would wait for the gradient.
    if (!node->defined_sizes.empty()) return false;
    const auto leaves = [&](Use use) { return use.node->id < first_ && region_of(*use.node, scopes_) != region; };
    return region_of(*node, scopes_) == region && value->output_uses == 0 && std::ranges::none_of(value->uses, leaves);
  }

  Value* recomputed(Value* wanted, Region region) {
    const auto is_missing = [&](const Value* value) { return !copies_[value->id] && is_dropped(value, region); };
    const auto current = [&](Value* value) { return copies_[value->id] ? copies_[value->id] : value; };
    for (Values pending = {wanted}; !pending.empty();) {
      Value* value = pending.back();
      if (!is_missing(value)) {
        pending.pop_back();
        continue;
      }
      const Node& node = *value->producer;
      std::ranges::copy_if(node.inputs, std::back_inserter(pending), is_missing);
      if (pending.back() != value) continue;
      Values inputs;
      std::ranges::transform(node.inputs, std::back_inserter(inputs), current);
      Operation operation = node.operation;
      if (auto* control = std::get_if<Control>(&operation)) {
        for (auto& each : control->regions) each = flat_copy(*each);
      }
      Origin origin = node.origin;
      origin.order = order_;
      origin.recomputes = true;
      const Node* copy = add_copy(graph_, node, std::move(operation), std::move(inputs), origin);
      for (const Value* output : node.outputs) {
        if (is_dropped(output, region)) copies_[output->id] = copy->outputs[output->position];
      }
    }
    return current(wanted);
  }

  Graph& graph_;
  const Scopes& scopes_;
  const int first_, order_;
  Values copies_;  // By the id of the value.
};

}  // namespace

void recompute(Graph& graph, const Scopes& scopes, int first, int order) {
  Recomputer(graph, scopes, first, order).run();
}

}  // namespace heddle::autodiff
