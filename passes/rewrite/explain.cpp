#include "passes/rewrite/explain.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <map>

#include "passes/rewrite/rewriter.h"
#include "runtime/support/text.h"

namespace heddle::rewrite {
namespace {

constexpr size_t kMostStandIns = 3;

const Node& last_of(const NearMiss& miss) {
  return miss.nodes.empty() ? *miss.blamed : **std::ranges::max_element(miss.nodes, {}, place_of);
}

RuleRemark describe(const Rule& rule, const NearMiss& miss) {
  const Node& node = miss.blamed ? *miss.blamed : last_of(miss);
  const bool is_whole = miss.nodes.size() == rule.nodes.size();
  const std::string progress =
      is_whole ? "" : fmt::format(" ({} of {} nodes match)", miss.nodes.size(), rule.nodes.size());
  return {rule.name(), node.origin.location,
          fmt::format("did not fire at {}: {}{}", label_of(node), miss.reason, progress)};
}

// Nearest first, and otherwise as they were found.
using Misses = std::multimap<std::pair<size_t, int>, NearMiss, std::greater<>>;

Misses all_misses(const Rule& rule, const Graph& graph, Matcher& matcher) {
  Misses misses;
  for (Node* node : graph.nodes()) {
    for (size_t position = 0; position < rule.nodes.size(); ++position) {
      if (op_of(node) != rule.nodes[position].op.get()) continue;
      Trace trace{.explains = true};
      if (const std::optional<Match> match = matcher.find(rule, position, node, trace)) {
        trace.nearest = {match->nodes, std::numeric_limits<int>::max(), &match->root(),
                         "it matches, but it is disabled"};
      }
      if (trace.nearest) misses.emplace(std::pair(trace.nearest->nodes.size(), trace.nearest->stage), *trace.nearest);
    }
  }
  return misses;
}

}  // namespace

RuleRemark describe_firing(const Match& match) {
  const std::string nodes = join(match.nodes, ", ", [](const Node* node) { return label_of(*node); });
  return {match.rule->name(), match.root().origin.location,
          fmt::format("fired at {}, replacing {}", label_of(match.root()), nodes)};
}

std::optional<RuleRemark> describe_defeat(const Rule& rule, const Match& winner, Matcher& matcher) {
  for (Node* node : winner.nodes) {
    for (size_t position = 0; position < rule.nodes.size(); ++position) {
      if (op_of(node) != rule.nodes[position].op.get()) continue;
      Trace trace;
      const std::optional<Match> match = matcher.find(rule, position, node, trace);
      if (!match) continue;
      const std::string reason =
          fmt::format("the rule {}, of benefit {} against {}, took {} first", quote(winner.rule->name()),
                      winner.rule->benefit(), rule.benefit(), label_of(*node));
      return describe(rule, {match->nodes, 0, &match->root(), reason});
    }
  }
  return {};
}

std::vector<RuleRemark> find_near_misses(const Rule& rule, bool has_fired, const Graph& graph, Matcher& matcher) {
  std::vector<NearMiss> kept;
  std::vector<bool> is_taken(graph.node_limit());
  size_t near_count = 0;
  for (auto& [nearness, miss] : all_misses(rule, graph, matcher)) {
    const bool is_near = miss.nodes.size() >= rule.nodes.size() / 2;
    if (!is_near && (has_fired || near_count > 0 || kept.size() == kMostStandIns)) break;
    std::vector<const Node*> involved(miss.nodes.begin(), miss.nodes.end());
    if (miss.blamed) involved.push_back(miss.blamed);
    if (std::ranges::any_of(involved, [&](const Node* node) { return is_taken[node->id]; })) continue;
    for (const Node* node : involved) is_taken[node->id] = true;
    near_count += is_near ? 1 : 0;
    kept.push_back(std::move(miss));
  }
  std::ranges::sort(kept, {}, [](const NearMiss& miss) { return place_of(&last_of(miss)); });
  std::vector<RuleRemark> remarks;
  for (const NearMiss& miss : kept) remarks.push_back(describe(rule, miss));
  return remarks;
}

}  // namespace heddle::rewrite
