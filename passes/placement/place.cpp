#include "passes/placement/place.h"

#include <algorithm>
#include <ranges>

#include "compiler/terms/sizes.h"
#include "passes/common/copies.h"
#include "passes/placement/micro_batches.h"
#include "passes/placement/partition.h"

namespace heddle {
namespace {

Target target_of(int32_t device, const Target& target) {
  return device == kHostDevice && target.is_gpu() ? parse_target("cpu") : target;
}

bool leaves_first_device(const ScopeSettings& scope) {
  return scope.phase || (scope.devices && *scope.devices != std::vector<int32_t>{0});
}

// On one device, and inside control flow, which each device runs whole, a Shard has nothing to say.
void drop_shards(Graph& graph) {
  for (int id = 0; id < graph.node_limit(); ++id) {
    Node* node = graph.node(id);
    if (!node->erased && node->as<Shard>()) replace_outputs(graph, node, Values(node->inputs));
  }
}

// Only the device that measured a size would know it, and every device needs it to agree on its transfers.
void refuse_measured_sizes(const Graph& graph) {
  for (const Node* node : nested_nodes(graph)) {
    if (node->defined_sizes.empty()) continue;
    fail_input(node->origin.location,
               "{}: a graph on several devices can't have a length that depends on data, and {} does",
               node->origin.label, size_name(node->defined_sizes[0]));
  }
}

}  // namespace

Target target_of(const Origin& origin, const Target& target, const Scopes& scopes) {
  const auto devices = scopes.resolve(origin.scope).devices;
  return target_of(devices ? devices->front() : 0, target);
}

void place(Graph& graph, const Target& target, const Scopes& settings, bool has_ranks) {
  using namespace placement;
  const auto has_slices = [](const ScopeSettings& scope) { return scope.micro_batches > 1; };
  const auto all = std::views::values(settings.declared);
  const bool needs_parts = has_ranks || (target.is_gpu() && std::ranges::any_of(all, leaves_first_device));
  if (needs_parts) refuse_measured_sizes(graph);
  if (needs_parts || std::ranges::any_of(all, has_slices)) {
    ScopeTable scopes(settings);
    const Timetable timetable = make_timetable(graph, unroll_micro_batches(graph, scopes), scopes);
    for (int order = 0; Node* node : timetable.nodes) node->origin.order = order++;
    if (needs_parts) {
      Strategies strategies;
      graph.parts =
          partition(graph, timetable, propagate(graph, timetable.nodes, scopes, strategies), scopes, strategies);
    }
  }
  if (graph.parts.empty()) for_each_graph(graph, drop_shards);
  for (const auto& each : graph.parts) {
    each->target = target_of(each->part.device, target);
    for_each_graph(each->graph, drop_shards);
  }
}

}  // namespace heddle
