#include "compiler/ir/order.h"

#include <set>
#include <utility>

namespace heddle {
namespace {

// A topological sort of the numbers below a count, which takes the least that it can.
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

std::vector<int> positions_in(const Graph& graph, std::span<Node* const> order) {
  std::vector<int> positions(graph.node_limit());
  for (int position = 0; const Node* node : order) positions[node->id] = position++;
  return positions;
}

std::vector<Node*> reorder(const Graph& graph, std::span<Node* const> order, std::span<Node* const> preferred,
                           std::span<const Wish> wishes) {
  const std::vector<int> positions = positions_in(graph, preferred);
  Sorter sorter(preferred.size());
  const Node* last_effect = nullptr;
  for (const Node* node : order) {
    const auto follow = [&](const Node* earlier) {
      if (earlier) sorter.require(positions[earlier->id], positions[node->id]);
    };
    for (const Node* earlier : graph.predecessors(*node)) follow(earlier);
    if (node->has_side_effect()) follow(std::exchange(last_effect, node));
  }
  for (const auto& [before, after] : wishes) sorter.wish(positions[before->id], positions[after->id]);
  std::vector<Node*> sorted;
  for (const int position : sorter.run()) sorted.push_back(preferred[position]);
  return sorted;
}

}  // namespace heddle
