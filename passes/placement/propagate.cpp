#include "passes/placement/propagate.h"

#include <algorithm>
#include <ranges>

#include "passes/common/statements.h"
#include "passes/placement/pieces.h"
#include "passes/placement/routes.h"
#include "runtime/program/program.h"

namespace heddle::placement {
namespace {

// The distributions in which a value is wanted, each with how many times.
class Demands {
 public:
  void add(const Distribution& wanted, int times) {
    const auto found = std::ranges::find(counts_, wanted, &Count::first);
    if (found == counts_.end()) return counts_.push_back({wanted, times});
    found->second += times;
    if (found->second == 0) counts_.erase(found);
  }

  std::vector<Distribution> distinct() const {
    std::vector<Distribution> all;
    for (const Count& count : counts_) all.push_back(count.first);
    sort_fullest_first(all);
    return all;
  }

  // Whether there are some, and all have this entry on that axis of the mesh.
  bool agree(const Mesh* mesh, int axis, int entry) const {
    const auto agrees = [&](const Count& count) {
      return count.first.mesh == mesh && count.first.layout[axis] == entry;
    };
    return !counts_.empty() && std::ranges::all_of(counts_, agrees);
  }

 private:
  using Count = std::pair<Distribution, int>;
  std::vector<Count> counts_;
};

class Propagation {
 public:
  Propagation(const Graph& graph, std::span<Node* const> nodes, ScopeTable& scopes, Strategies& strategies)
      : graph_(graph), scopes_(scopes), strategies_(strategies), first_reads_(graph.value_limit()) {
    plan_.strategies.resize(graph.node_limit());
    plan_.homes.resize(graph.value_limit());
    plan_.is_hosted.resize(graph.value_limit());
    std::vector<bool> is_constant(graph.value_limit());
    for (Node* node : nodes) {
      const bool computes = node->as<Constant>() || node->as<Statement>() || node->as<Sweep>();
      if (computes && std::ranges::all_of(node->inputs, [&](const Value* input) { return is_constant[input->id]; })) {
        is_constant[node->outputs[0]->id] = true;
        continue;
      }
      nodes_.push_back(node);
      for (int i = 0; i < std::ssize(node->inputs); ++i) note_read({node, i});
    }
  }

  Plan run() && {
    // At first variables are free, which shows how they are wanted.
    walk({});
    if (!graph_.variables().empty()) {
      settle_variables();
      walk(graph_.variables());
    }
    return std::move(plan_);
  }

 private:
  bool is_variable(const Value* value) const {
    return !value->producer && value->position >= std::ssize(graph_.arguments());
  }

  void note_read(Use use) {
    const Value* value = use.node->inputs[use.position];
    if (!is_variable(value)) return;
    Use& first = first_reads_[value->id];
    if (!first.node || (use.node->as<Shard>() && !first.node->as<Shard>())) first = use;
    if (scopes_.settings(*use.node).phase && value->type.capacity().bytes() > kLargestResidentWeight) {
      plan_.is_hosted[value->id] = true;
      plan_.homes[value->id] = {scopes_.only(kHostDevice), {kReplicate}};
    }
  }

  // These variables' updates must reach their homes.
  void walk(std::span<Value* const> settled) {
    demands_.assign(graph_.value_limit(), {});
    for (size_t i = 0; i < settled.size(); ++i) demands_[graph_.updates()[i].value->id].add(home_of(settled[i]), 1);
    for (const Node* node : nodes_) plan_.strategies[node->id] = {};
    for (const Node* node : nodes_) choose(*node);
    for (const Node* node : std::views::reverse(nodes_)) choose(*node);
  }

  // Each is kept as its first Shard wants it, or else its first reader, or else where its update is made.
  void settle_variables() {
    for (size_t i = 0; const Value* variable : graph_.variables()) {
      const Value* update = graph_.updates()[i++].value;
      const Use read = first_reads_[variable->id];
      if (plan_.is_hosted[variable->id]) continue;
      plan_.homes[variable->id] = read.node ? plan_.strategies[read.node->id].operand(read.position).summed()
                                  : plan_.is_free(update) ? Distribution{scopes_.only(0), {kReplicate}}
                                                          : home_of(update).summed();
    }
  }

  const Distribution& home_of(const Value* value) const { return plan_.homes[value->id]; }

  void demand_operands(const Node& node, const Strategy& strategy, int times) {
    for (size_t i = 0; i < strategy.operands.size(); ++i) demands_[node.inputs[i]->id].add(strategy.operand(i), times);
  }

  // One axis of the mesh at a time.
  void choose(const Node& node) {
    Strategy& chosen = plan_.strategies[node.id];
    demand_operands(node, chosen, -1);
    const Mesh* mesh = scopes_.mesh_of(node);
    if (!chosen.result.mesh) chosen = strategies_.get(node, mesh, mesh->replicated());
    if ((node.as<Statement>() || node.as<Sweep>()) && mesh->size() > 1) {
      Cost least = cost_of(node, chosen);
      for (int turn = 0; turn < 2 * mesh->rank() - 1; ++turn) {
        Layout indices = chosen.indices;
        for (const int entry : candidates(node, *mesh, turn % mesh->rank())) {
          indices[turn % mesh->rank()] = entry;
          Strategy other = strategies_.get(node, mesh, indices);
          const Cost cost = cost_of(node, other);
          // Terms that stay apart may be added to others first, and so save a collective.
          if (cost > least || (cost == least && entry != kPartial)) continue;
          least = cost;
          chosen = std::move(other);
        }
      }
    }
    demand_operands(node, chosen, 1);
    for (const Value* output : node.outputs) plan_.homes[output->id] = chosen.result;
  }

  std::vector<int> candidates(const Node& node, const Mesh& mesh, int axis) const {
    if (mesh.shape[axis] == 1) return {};
    const auto* statement = node.as<Statement>();
    const bool sums = statement && statement->reduction == ReduceOp::Sum && statement->body.dtype() != DType::Bool;
    const Dims extents = sums ? domain_of(node) : node.outputs[0]->shape();
    std::vector<int> entries = {kReplicate};
    for (int id = 0; id < std::ssize(extents); ++id) {
      if (extents[id].as_int() > 1) entries.push_back(id);
    }
    const auto is_term = [&](const Value* input) {
      return home_of(input).mesh == &mesh && home_of(input).layout[axis] == kPartial;
    };
    if (statement && std::ranges::all_of(node.inputs, is_term) && is_linear(node)) entries.push_back(kPartial);
    return entries;
  }

  // Of meeting all demands for a value. A sum that nobody has asked for yet will take a reduce-scatter at least.
  Cost cost_of(const Value* value, const Distribution& home) const {
    Cost cost;
    if (!home.mesh || plan_.is_hosted[value->id]) return cost;
    std::vector<Distribution> wanted = demands_[value->id].distinct(), sources = {home};
    if (value->output_uses > 0) wanted.insert(wanted.begin(), home.summed());
    if (wanted.empty()) return {cost_of_move(value->type, home, home.summed()).bytes / 2};
    for (const Distribution& each : wanted) {
      cost += cost_of_move(value->type, sources[cheapest_source(value->type, sources, each)], each);
      sources.push_back(each);
    }
    return cost;
  }

  Cost cost_of(const Node& node, const Strategy& strategy) {
    Cost cost = cost_of(node.outputs[0], strategy.result);
    demand_operands(node, strategy, 1);
    for (const Value* input : node.inputs) cost += cost_of(input, home_of(input));
    demand_operands(node, strategy, -1);
    for (int axis = 0; axis < strategy.result.mesh->rank(); ++axis) cost += bias(node, strategy, axis);
    return cost;
  }

  // What one node's own traffic doesn't show.
  Cost bias(const Node& node, const Strategy& strategy, int axis) const {
    const Mesh* mesh = strategy.result.mesh;
    const Value* result = node.outputs[0];
    const int entry = strategy.result.layout[axis];
    int wanted = result->rank() - 1;
    while (wanted >= 0 && !demands_[result->id].agree(mesh, axis, wanted)) --wanted;
    // To compute all of what is wanted in pieces is worse than to slice every operand.
    Cost cost{.waste =
                  wanted >= 0 && entry == kReplicate ? mesh->rank() * static_cast<int>(node.inputs.size()) + 1 : 0};
    if (wanted >= 0 && entry == wanted) return cost;
    // A reduce-scatter looks half the price of an all-reduce, but its pieces will have to be gathered.
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Distribution& home = home_of(node.inputs[i]);
      if (home.mesh != mesh || home.layout[axis] != kPartial || strategy.operands[i][axis] < 0) continue;
      cost += {cost_of_move(node.inputs[i]->type, home, home.summed()).bytes / 2, 1};
    }
    return cost;
  }

  const Graph& graph_;
  ScopeTable& scopes_;
  Strategies& strategies_;
  std::vector<const Node*> nodes_;  // Those that are not free.
  std::vector<Use> first_reads_;    // By variable.
  std::vector<Demands> demands_;    // By value.
  Plan plan_;
};

}  // namespace

Plan propagate(const Graph& graph, std::span<Node* const> nodes, ScopeTable& scopes, Strategies& strategies) {
  return Propagation(graph, nodes, scopes, strategies).run();
}

}  // namespace heddle::placement
