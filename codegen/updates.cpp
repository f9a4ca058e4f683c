#include "codegen/updates.h"

#include <algorithm>
#include <functional>
#include <set>

#include "compiler/external.h"
#include "compiler/kernel.h"

namespace heddle {
namespace {

using Chain = std::vector<const Value*>;

// The position of the input whose memory an output may share.
std::optional<int> shared_input(const Value* output) {
  if (const auto* call = output->producer->as<ExternalCall>()) return call->external->in_place[output->position];
  const auto* call = output->producer->as<KernelCall>();
  return call && !call->kernel->in_place.empty() ? call->kernel->in_place[output->position] : std::nullopt;
}

// `may_replace(a, b)` says whether a may be written where b lies.
std::vector<Chain> find_chains(const Graph& graph, const std::function<bool(const Value*, const Value*)>& may_replace) {
  std::vector<Chain> chains;
  std::vector<bool> is_placed(graph.value_limit());
  for (const Value* variable : graph.variables()) {
    const Value* value = graph.updates()[chains.size()].value;
    Chain& chain = chains.emplace_back();
    while (value->producer && !value->is_const && !is_placed[value->id]) {
      chain.push_back(value);
      const std::optional<int> input = shared_input(value);
      if (!input) break;
      value = value->producer->inputs[*input];
      if (value->output_uses > 0 || !may_replace(chain.back(), value)) break;
    }
    while (!chain.empty() && !may_replace(chain.back(), variable)) chain.pop_back();
    for (const Value* each : chain) is_placed[each->id] = true;
  }
  return chains;
}

// Whether the node that makes `value` has no need of `old`, other than to write `value` over it.
bool can_spare(const Value* value, const Value* old) {
  return std::ranges::all_of(
      old->uses, [&](Use use) { return use.node != value->producer || use.position == shared_input(value); });
}

std::vector<int> positions_in(const Graph& graph, std::span<Node* const> order) {
  std::vector<int> positions(graph.node_limit());
  for (int position = 0; const Node* node : order) positions[node->id] = position++;
  return positions;
}

// A topological sort that takes the earliest node that it can. It breaks a wish only when every node that could run has
// one left.
class Sorter {
 public:
  explicit Sorter(size_t count) : entries_(count) {}

  void require(int before, int after) { add(before, after, &Entry::needs); }
  void wish(int before, int after) { add(before, after, &Entry::wishes); }

  std::vector<int> run() {
    std::vector<int> order;
    for (int i = 0; i < std::ssize(entries_); ++i) offer(i);
    while (!ready_.empty()) {
      const int next = ready_.extract(ready_.begin()).value().second;
      order.push_back(next);
      entries_[next].is_done = true;
      for (const auto& [waiter, count] : entries_[next].waiters) {
        --(entries_[waiter].*count);
        offer(waiter);
      }
    }
    return order;
  }

 private:
  struct Entry {
    int needs = 0, wishes = 0;
    bool is_done = false;
    std::vector<std::pair<int, int Entry::*>> waiters;
  };

  void add(int before, int after, int Entry::* count) {
    if (before == after) return;
    entries_[before].waiters.emplace_back(after, count);
    ++(entries_[after].*count);
  }

  void offer(int i) {
    if (entries_[i].is_done || entries_[i].needs > 0) return;
    ready_.erase({true, i});
    ready_.emplace(entries_[i].wishes > 0, i);
  }

  std::vector<Entry> entries_;
  std::set<std::pair<bool, int>> ready_;  // Those with wishes come last.
};

}  // namespace

std::optional<int> starting_input(const Value* output) {
  const auto* call = output->producer->as<KernelCall>();
  return !call || std::holds_alternative<SweepKernel>(call->kernel->form) ? shared_input(output) : std::nullopt;
}

std::vector<Node*> delay_updates(const Graph& graph, std::vector<Node*> order) {
  if (graph.variables().empty()) return order;
  const std::vector<int> positions = positions_in(graph, order);
  Sorter sorter(order.size());
  const Node* last_effect = nullptr;
  for (const Node* node : order) {
    for (const Value* input : node->inputs) {
      if (input->producer) sorter.require(positions[input->producer->id], positions[node->id]);
    }
    if (!node->has_side_effect()) continue;
    if (last_effect) sorter.require(positions[last_effect->id], positions[node->id]);
    last_effect = node;
  }
  for (size_t variable = 0; const Chain& chain : find_chains(graph, can_spare)) {
    for (size_t i = 0; i < chain.size(); ++i) {
      const Value* old = i + 1 < chain.size() ? chain[i + 1] : graph.variables()[variable];
      for (const Use use : old->uses) sorter.wish(positions[use.node->id], positions[chain[i]->producer->id]);
    }
    ++variable;
  }
  std::vector<Node*> sorted;
  for (const int position : sorter.run()) sorted.push_back(order[position]);
  return sorted;
}

std::vector<Chain> values_in_variables(const Graph& graph, std::span<Node* const> order) {
  const std::vector<int> positions = positions_in(graph, order);
  return find_chains(graph, [&](const Value* value, const Value* old) {
    const auto is_over = [&](Use use) { return positions[use.node->id] <= positions[value->producer->id]; };
    return can_spare(value, old) && std::ranges::all_of(old->uses, is_over);
  });
}

}  // namespace heddle
