#include "passes/placement/partition.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "compiler/builder/idioms.h"
#include "passes/common/copies.h"
#include "passes/common/statements.h"
#include "passes/placement/devices.h"
#include "passes/placement/pieces.h"
#include "passes/placement/routes.h"
#include "runtime/support/text.h"

namespace heddle::placement {
namespace {

constexpr int kNoVisit = Timetable::kNoVisit;
// As an order, it comes so late that the node runs just before its first reader.
constexpr int kWhenNeeded = 1 << 30;

// Passes change regions in place, so each device needs its own.
Values add_twin(Graph& graph, const Node& node, const Values& inputs, const Origin& origin) {
  Operation operation = node.operation;
  if (auto* control = std::get_if<Control>(&operation)) {
    for (auto& region : control->regions) {
      region = graph_like(*region, [&](Graph& copy) {
        return copy_nodes(*region, copy.inputs(), [&](const Node& inner, const Values& operands) {
          return add_twin(copy, inner, operands, inner.origin);
        });
      });
    }
  }
  return add_copy(graph, node, std::move(operation), inputs, origin)->outputs;
}

// How a value is wanted. A weight is wanted anew in each visit to a phase.
struct Demand {
  Distribution distribution;
  int visit = kNoVisit;
  bool operator==(const Demand&) const = default;
};

class Partitioner {
 public:
  Partitioner(const Graph& graph, const Timetable& timetable, const Plan& plan, ScopeTable& scopes,
              Strategies& strategies)
      : graph_(graph),
        timetable_(timetable),
        plan_(plan),
        scopes_(scopes),
        strategies_(strategies),
        demands_(graph.value_limit()),
        made_(graph.value_limit()),
        weights_(timetable.visit_count + 1) {}

  std::vector<std::shared_ptr<DeviceGraph>> run() && {
    gather_demands();
    for (const Value* input : graph_.arguments()) add_input(input);
    for (const Value* variable : graph_.variables()) add_variable(variable);
    int loaded = kNoVisit;
    load_weights(loaded);
    for (const Node* node : timetable_.nodes) {
      if (!plan_.strategies[node->id].result.mesh) continue;
      // The next phase's weights come in while this one computes.
      const int visit = timetable_.visits[node->id];
      while (visit != kNoVisit && loaded < std::min(visit + 1, timetable_.visit_count - 1)) load_weights(++loaded);
      blame(node->origin);
      add_node(*node, plan_.strategies[node->id], visit);
      send_results(*node);
    }
    for (int32_t i = 0; i < std::ssize(graph_.results()); ++i) add_output(i);
    for (const Value* variable : graph_.variables()) add_update(variable);
    return std::move(devices_).finish(graph_.requirements());
  }

 private:
  struct Made {
    Spread spread;
    int visit = kNoVisit;
  };

  // Nodes run in the order in which they are made.
  void blame(const Origin& origin) {
    devices_.origin = origin;
    devices_.origin.order = ++order_;
  }

  Demand demand_for(const Value* value, const Distribution& distribution, int visit) const {
    const bool is_weight = plan_.is_hosted[value->id] || (value->producer && plan_.is_free(value));
    return {distribution, is_weight ? visit : kNoVisit};
  }

  Distribution distribution_of_result(const Value* value) const {
    return plan_.is_free(value) ? Distribution{scopes_.only(0), {kReplicate}} : plan_.homes[value->id].summed();
  }

  const Value* update_of(const Value* variable) const {
    return graph_.updates()[variable->position - graph_.arguments().size()].value;
  }

  // Its operands are free too, so it can be cut in any way at no cost.
  Strategy strategy_for_free(const Node& node, const Distribution& wanted) const {
    return strategies_.get(node, wanted.mesh, wanted.summed().layout);
  }

  void gather_demands() {
    const auto demand = [&](const Value* value, const Distribution& distribution, int visit) {
      const Demand wanted = demand_for(value, distribution, visit);
      if (std::ranges::count(demands_[value->id], wanted) == 0) demands_[value->id].push_back(wanted);
    };
    const auto demand_operands = [&](const Node& node, const Strategy& strategy, int visit) {
      for (size_t i = 0; i < strategy.operands.size(); ++i) demand(node.inputs[i], strategy.operand(i), visit);
    };
    for (const Output& result : graph_.results()) demand(result.value, distribution_of_result(result.value), kNoVisit);
    for (const Value* variable : graph_.variables()) demand(update_of(variable), plan_.homes[variable->id], kNoVisit);
    for (const Node* node : timetable_.nodes) {
      demand_operands(*node, plan_.strategies[node->id], timetable_.visits[node->id]);
    }
    for (const Node* node : std::views::reverse(timetable_.nodes)) {
      if (plan_.strategies[node->id].result.mesh) continue;
      for (const auto& [wanted, visit] : demands_[node->outputs[0]->id]) {
        demand_operands(*node, strategy_for_free(*node, wanted), visit);
        weights_[visit + 1].emplace_back(node->outputs[0], wanted);
      }
    }
    for (const Value* variable : graph_.variables()) {
      for (const auto& [wanted, visit] : demands_[variable->id]) {
        if (visit != kNoVisit) weights_[visit + 1].emplace_back(variable, wanted);
      }
    }
  }

  // Makes a piece on each device, save those that are empty.
  template <class Make>
  Spread spread(const Value* value, const Distribution& distribution, Make make) {
    Spread made{distribution};
    for (int position = 0; position < distribution.mesh->size(); ++position) {
      const int32_t device = distribution.mesh->devices[position];
      const ValueBox box = distribution.box(value->shape(), position);
      made.pieces.push_back(box.is_empty() ? empty(devices_.on(device), {value->dtype(), box.shape})
                                           : make(device, box));
    }
    return made;
  }

  void add_input(const Value* input) {
    std::map<std::pair<int32_t, std::string>, Value*> added;
    for (const Demand& demand : demands_[input->id]) {
      made_[input->id].push_back({spread(input, demand.distribution.summed(), [&](int32_t device, const ValueBox& box) {
        const std::string name = fmt::format("{} {}", input->name, to_string(box));
        Value*& piece = added[{device, name}];
        if (piece) return piece;
        devices_.part(device).part.inputs.push_back({input->position, box.start});
        return piece = devices_.part(device).graph.add_input(name, {input->dtype(), box.shape});
      })});
    }
  }

  void add_variable(const Value* variable) {
    const auto index = static_cast<int32_t>(variable->position - graph_.arguments().size());
    made_[variable->id].push_back(
        {spread(variable, plan_.homes[variable->id], [&](int32_t device, const ValueBox& box) {
          devices_.part(device).part.variables.push_back({index, box.start});
          return devices_.part(device).graph.add_variable(variable->name,
                                                          crop(graph_.initial_values()[index], box.capacity()));
        })});
  }

  // In a phase, the host keeps it and sends it in each step.
  void add_constant(const Value* value, const Distribution& distribution, int visit) {
    const bool is_hosted = visit != kNoVisit && value->type.capacity().bytes() > kLargestResidentWeight;
    Spread made = spread(value, distribution, [&](int32_t device, const ValueBox& box) {
      const int32_t keeper = is_hosted ? kHostDevice : device;
      Value* piece = devices_.on(keeper).constant(crop(*constant_of(value), box.capacity()));
      piece->name = value->name;
      return devices_.send(piece, keeper, device);
    });
    made_[value->id].push_back({std::move(made), visit});
  }

  void load_weights(int visit) {
    for (const auto& [value, wanted] : std::views::reverse(weights_[visit + 1])) {
      const Node* node = value->producer;
      blame(node ? node->origin : Origin{.label = "variable " + quote(value->name)});
      if (constant_of(value)) {
        add_constant(value, wanted.summed(), visit);
      } else if (node) {
        devices_.origin.order = kWhenNeeded;
        add_node(*node, strategy_for_free(*node, wanted), visit);
      } else {
        fetch(value, wanted, visit);
      }
    }
  }

  // From the cheapest of the forms that the value has taken. A weight is never taken from another visit.
  Spread fetch(const Value* value, const Distribution& wanted, int node_visit) {
    const int visit = demand_for(value, wanted, node_visit).visit;
    std::vector<Made>& made = made_[value->id];
    std::vector<Distribution> sources;
    std::vector<const Made*> candidates;
    for (const Made& each : made) {
      if (each.visit != visit && !(plan_.is_hosted[value->id] && &each == made.data())) continue;
      if (each.spread.distribution == wanted) return each.spread;
      sources.push_back(each.spread.distribution);
      candidates.push_back(&each);
    }
    Spread moved =
        devices_.move(value->type, candidates[cheapest_source(value->type, sources, wanted)]->spread, wanted);
    made.push_back({moved, visit});
    return moved;
  }

  void add_node(const Node& node, const Strategy& strategy, int visit) {
    std::vector<Spread> operands, results(node.outputs.size(), {strategy.result});
    for (size_t i = 0; i < node.inputs.size(); ++i)
      operands.push_back(fetch(node.inputs[i], strategy.operand(i), visit));
    for (int position = 0; position < strategy.result.mesh->size(); ++position) {
      std::vector<Piece> pieces;
      for (size_t i = 0; i < operands.size(); ++i) {
        pieces.push_back(
            {operands[i].pieces[position], strategy.operand(i).box(node.inputs[i]->shape(), position).start});
      }
      for (size_t i = 0; Value* piece : add_pieces(node, strategy, position, pieces))
        results[i++].pieces.push_back(piece);
    }
    for (const Value* output : node.outputs) {
      made_[output->id].push_back({std::move(results[output->position]), demand_for(output, {}, visit).visit});
    }
  }

  Values add_pieces(const Node& node, const Strategy& strategy, int position, const std::vector<Piece>& operands) {
    const Mesh* mesh = strategy.result.mesh;
    Builder& builder = devices_.on(mesh->devices[position]);
    if (node.as<Shard>()) return {operands[0].value};
    if (node.as<Statement>()) {
      const DType dtype = node.outputs[0]->dtype();
      const ValueBox domain = Distribution{mesh, strategy.indices}.box(domain_of(node), position);
      return {add_piece(builder, node, domain, operands, strategy.result.is_partial() ? widened(dtype) : dtype)};
    }
    Values inputs;
    for (const Piece& operand : operands) inputs.push_back(operand.value);
    if (node.as<Sweep>())
      return {add_lines(builder, node, strategy.result.box(node.outputs[0]->shape(), position).shape, inputs)};
    return add_twin(builder.graph(), node, inputs, builder.origin);
  }

  // They set off at once, to travel while their devices work on. A weight waits until it is needed, to save memory.
  void send_results(const Node& node) {
    if (node.as<Shard>() && !node.inputs[0]->producer) return;
    for (const Value* output : node.outputs) {
      std::vector<Distribution> wanted;
      for (const Demand& demand : demands_[output->id]) wanted.push_back(demand.distribution);
      sort_fullest_first(wanted);
      for (size_t i = 0; i < wanted.size() && !output->is_const; ++i) fetch(output, wanted[i], kNoVisit);
    }
  }

  // Each piece comes from the first device that has it.
  void add_output(int32_t index) {
    const auto& [name, value] = graph_.results()[index];
    const auto [distribution, pieces] = fetch(value, distribution_of_result(value), kNoVisit);
    std::set<Shape> starts;
    for (int position = 0; position < distribution.mesh->size(); ++position) {
      const ValueBox box = distribution.box(value->shape(), position);
      if (box.is_empty() || !starts.insert(box.start).second) continue;
      DeviceGraph& device = devices_.part(distribution.mesh->devices[position]);
      device.part.outputs.push_back({index, box.start});
      device.graph.add_output(fmt::format("{} {}", name, to_string(box)), pieces[position]);
    }
  }

  void add_update(const Value* variable) {
    const auto [home, updates] = fetch(update_of(variable), plan_.homes[variable->id], kNoVisit);
    for (int position = 0; position < home.mesh->size(); ++position) {
      const Value* piece = made_[variable->id][0].spread.pieces[position];
      if (!piece->producer) devices_.part(home.mesh->devices[position]).graph.set_update(piece, updates[position]);
    }
  }

  const Graph& graph_;
  const Timetable& timetable_;
  const Plan& plan_;
  ScopeTable& scopes_;
  Strategies& strategies_;
  Devices devices_;
  int order_ = 0;
  std::vector<std::vector<Demand>> demands_;  // By value.
  std::vector<std::vector<Made>> made_;       // By value.
  // For no visit, and then for each: the free and hosted values that it wants, readers first.
  std::vector<std::vector<std::pair<const Value*, Distribution>>> weights_;
};

}  // namespace

std::vector<std::shared_ptr<DeviceGraph>> partition(const Graph& graph, const Timetable& timetable, const Plan& plan,
                                                    ScopeTable& scopes, Strategies& strategies) {
  return Partitioner(graph, timetable, plan, scopes, strategies).run();
}

}  // namespace heddle::placement
