#include "passes/placement/auto_place.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <unordered_map>

#include "compiler/ir/external.h"
#include "compiler/ir/op.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

// How much heavier than the best balance allows a stage may be, for the sake of a narrower cut.
constexpr double kSlack = 1.03;

// In steps of statements. A loop counts as one iteration.
class WorkCounter {
 public:
  double of(const Node& node) {
    if (const auto* call = node.as<Call>()) return of(*call->definition);
    if (const auto* call = node.as<ExternalCall>(); call && call->external->portable)
      return of(*call->external->portable);
    double work = 0;
    for (const auto& region : node.regions()) work += of(*region);
    if (node.as<Constant>()) return work;
    for (const Value* output : node.outputs) work += static_cast<double>(output->type.size().usual());
    return node.as<Statement>() ? work * static_cast<double>(element_count(node.as<Statement>()->reduced).usual())
                                : work;
  }

 private:
  double of(const Graph& graph) {
    if (const auto known = known_.find(&graph); known != known_.end()) return known->second;
    double work = 0;
    for (const Node* node : graph.nodes()) work += of(*node);
    return known_[&graph] = work;
  }

  std::unordered_map<const Graph*, double> known_;
};

enum class Role : uint8_t {
  Weight,  // It depends on no input, and goes with its first reader.
  Forward,
  Backward,  // It depends on a gradient, and goes with the weight that it updates.
};

std::vector<Role> roles_of(const Graph& graph, const std::vector<Node*>& nodes) {
  std::vector<Role> roles(graph.node_limit(), Role::Weight);
  for (const Node* node : nodes) {
    Role& role = roles[node->id];
    for (const Value* input : node->inputs) {
      const bool is_argument = !input->producer && input->position < std::ssize(graph.arguments());
      role = std::max(role, input->producer ? roles[input->producer->id] : is_argument ? Role::Forward : Role::Weight);
    }
    if (const auto* call = node->as<Call>(); call && call->op->gradient_role == GradientRole::Takes)
      role = Role::Backward;
  }
  return roles;
}

// Running totals over the forward nodes: entry i is for those before node i.
struct Profile {
  std::vector<double> weights, work;
  std::vector<double> crossing;  // The bytes that a cut before node i would send.

  size_t size() const { return work.size() - 1; }
  double load(size_t first, size_t end) const {
    const auto share = [&](const std::vector<double>& sums) {
      return (sums[end] - sums[first]) / std::max(sums.back(), 1.0);
    };
    return std::max(share(weights), share(work));
  }
};

// `places` has each node's position among the forward ones, or its first forward reader's.
Profile profile_of(const Graph& graph, const std::vector<Node*>& forward, const std::vector<size_t>& places) {
  const std::vector<double> zeros(forward.size() + 2);
  Profile profile{zeros, zeros, zeros};
  const auto add_weight = [&](const Value* value) {
    size_t first = forward.size();
    for (const Use use : value->uses) first = std::min(first, places[use.node->id]);
    profile.weights[first + 1] += static_cast<double>(value->type.usual().bytes());
  };
  std::ranges::for_each(graph.variables(), add_weight);
  for (const Node* node : graph.nodes()) {
    if (node->as<Constant>()) add_weight(node->outputs[0]);
  }
  WorkCounter work;
  for (size_t i = 0; i < forward.size(); ++i) {
    profile.work[i + 1] = work.of(*forward[i]);
    for (const Value* output : forward[i]->outputs) {
      size_t last = i;
      for (const Use use : output->uses)
        last = places[use.node->id] < forward.size() ? std::max(last, places[use.node->id]) : last;
      profile.crossing[i + 1] += static_cast<double>(output->type.usual().bytes());
      profile.crossing[last + 1] -= static_cast<double>(output->type.usual().bytes());
    }
  }
  for (std::vector<double>* sums : {&profile.weights, &profile.work, &profile.crossing}) {
    sums->pop_back();
    std::partial_sum(sums->begin(), sums->end(), sums->begin());
  }
  return profile;
}

// Entry s is the earliest node at which stage s can start, if it and those after it keep to the limit.
std::vector<size_t> earliest_starts(const Profile& profile, size_t stages, double limit) {
  std::vector<size_t> starts(stages + 1, profile.size());
  for (size_t stage = stages; stage-- > 0;) {
    size_t& start = starts[stage] = starts[stage + 1];
    while (start > stage && profile.load(start - 1, starts[stage + 1]) <= limit) --start;
  }
  return starts;
}

// Where each stage starts, and then the end.
std::vector<size_t> choose_cuts(const Profile& profile, size_t stages) {
  constexpr int kHalvings = 40;
  double low = 0, high = 1;
  for (int i = 0; i < kHalvings; ++i) {
    const double middle = (low + high) / 2;
    (earliest_starts(profile, stages, middle)[0] == 0 ? high : low) = middle;
  }
  std::vector<size_t> cuts = earliest_starts(profile, stages, high * kSlack);
  for (size_t stage = 1; stage < stages; ++stage) {
    size_t& best = cuts[stage] = std::max(cuts[stage], cuts[stage - 1] + 1);
    const auto badness = [&](size_t cut) {
      const double rest = profile.load(cut, profile.size()) / static_cast<double>(stages - stage);
      return std::pair(profile.crossing[cut], std::max(profile.load(cuts[stage - 1], cut), rest));
    };
    for (size_t cut = best;
         cut + stages - stage <= profile.size() && profile.load(cuts[stage - 1], cut) <= high * kSlack; ++cut) {
      if (badness(cut) < badness(best)) best = cut;
    }
  }
  return cuts;
}

void refuse_if_placed(const Scopes& scopes) {
  for (const auto& [name, scope] : scopes.declared) {
    if (!scope.devices && !scope.mesh && !scope.stage) continue;
    fail_input(scopes.locations.at(name), "--auto-place chooses devices and stages, and the scope {} has its own",
               quote(name));
  }
}

// An optimizer goes where its first weight is read, and any other node after a gradient with its first operand.
void place_backward(const Node& node, const std::vector<Role>& roles, std::vector<size_t>& places, size_t last) {
  std::optional<size_t> weight, operand;
  for (const Value* input : node.inputs) {
    const bool is_weight = !input->producer || roles[input->producer->id] == Role::Weight;
    if (!is_weight && !operand) operand = places[input->producer->id];
    for (size_t i = 0; is_weight && !input->is_const && !weight && i < input->uses.size(); ++i) {
      const Node* reader = input->uses[i].node;
      if (roles[reader->id] != Role::Backward && places[reader->id] <= last) weight = places[reader->id];
    }
  }
  places[node.id] = weight.value_or(operand.value_or(last));
}

}  // namespace

void auto_place(Graph& graph, Scopes& scopes, int stages) {
  refuse_if_placed(scopes);
  const std::vector<Node*> nodes = graph.nodes();
  const std::vector<Role> roles = roles_of(graph, nodes);
  std::vector<Node*> forward;
  std::ranges::copy_if(nodes, std::back_inserter(forward),
                       [&](const Node* node) { return roles[node->id] == Role::Forward; });
  if (std::ssize(forward) < stages) {
    fail_input("--auto-place {} needs a node for each stage, and the graph has {} that depend on its inputs", stages,
               forward.size());
  }
  std::vector<size_t> places(graph.node_limit(), forward.size());
  for (size_t i = 0; i < forward.size(); ++i) places[forward[i]->id] = i;
  for (const Node* node : std::views::reverse(nodes)) {
    for (size_t i = 0; i < node->outputs.size() && roles[node->id] == Role::Weight; ++i) {
      for (const Use use : node->outputs[i]->uses) places[node->id] = std::min(places[node->id], places[use.node->id]);
    }
  }
  const std::vector<size_t> cuts = choose_cuts(profile_of(graph, forward, places), stages);

  for (Node* node : nodes) {
    if (roles[node->id] == Role::Backward) place_backward(*node, roles, places, forward.size() - 1);
    if (node->as<Constant>()) continue;
    const auto stage =
        static_cast<int32_t>(std::upper_bound(cuts.begin(), cuts.end() - 1, places[node->id]) - cuts.begin() - 1);
    std::string& scope = node->origin.scope;
    scope += fmt::format("{}stage{}", scope.empty() ? "" : "/", stage);
    scopes.declared[scope].devices = {stage};
    scopes.declared[scope].stage = stage;
  }
}

}  // namespace heddle
