#include "passes/placement/place.h"

#include <algorithm>

#include "passes/lowering/copies.h"
#include "passes/placement/micro_batches.h"
#include "passes/placement/partition.h"

namespace heddle {
namespace {

Target target_of(int32_t device, const PassOptions& options) {
  return device == kHostDevice && options.target.is_gpu() ? parse_target("cpu") : options.target;
}

template <class Test>
bool any_scope(const Scopes& scopes, Test test) {
  return std::ranges::any_of(scopes.declared, [&](const auto& entry) { return test(entry.second); });
}

bool needs_parts(const PassOptions& options) {
  const auto goes_further = [](const ScopeSettings& scope) {
    return scope.phase || (scope.devices && *scope.devices != std::vector<int32_t>{0});
  };
  return options.has_ranks || (options.target.is_gpu() && any_scope(options.scopes, goes_further));
}

// On one device, and inside control flow, which each device runs whole, a Shard has nothing to say.
void drop_shards(Graph& graph) {
  for (int id = 0; id < graph.node_limit(); ++id) {
    Node* node = graph.node(id);
    if (!node->erased && node->as<Shard>()) replace_outputs(graph, node, Values(node->inputs));
  }
}

}  // namespace

Target target_of(const Origin& origin, const PassOptions& options) {
  const auto devices = options.scopes.resolve(origin.scope).devices;
  return target_of(devices ? devices->front() : 0, options);
}

void place(Graph& graph, const PassOptions& options) {
  using namespace placement;
  const auto has_slices = [](const ScopeSettings& scope) { return scope.micro_batches > 1; };
  if (needs_parts(options) || any_scope(options.scopes, has_slices)) {
    ScopeTable scopes(options.scopes);
    const Timetable timetable = make_timetable(graph, unroll_micro_batches(graph, scopes), scopes);
    for (int order = 0; Node* node : timetable.nodes) node->origin.order = order++;
    if (needs_parts(options)) {
      Strategies strategies;
      graph.parts =
          partition(graph, timetable, propagate(graph, timetable.nodes, scopes, strategies), scopes, strategies);
    }
  }
  if (graph.parts.empty()) for_each_graph(graph, drop_shards);
  for (const auto& each : graph.parts) {
    each->target = target_of(each->part.device, options);
    for_each_graph(each->graph, drop_shards);
  }
}

}  // namespace heddle
