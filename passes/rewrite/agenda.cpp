#include "passes/rewrite/agenda.h"

#include <algorithm>
#include <functional>
#include <limits>

#include "passes/rewrite/rewriter.h"

namespace heddle::rewrite {
namespace {

// How many uses the matched nodes can make of a value that the pattern defines.
size_t most_uses(const Rule& rule) {
  size_t uses = 0;
  for (const PatternNode& node : rule.nodes) {
    for (const std::vector<Slot>& slots : node.inputs) {
      if (!slots.empty() && slots.back().arity == Arity::List) return std::numeric_limits<size_t>::max();
      uses += std::max<size_t>(slots.size(), 1);
    }
  }
  return uses;
}

}  // namespace

Agenda::Agenda(const Graph& graph, std::span<const Rule> rules) : graph_(graph), queues_(rules.size()) {
  for (int i = 0; i < std::ssize(rules); ++i) {
    rules_by_op_[rules[i].nodes[0].op.get()].push_back(i);
    most_uses_ = std::max(most_uses_, most_uses(rules[i]));
  }
}

void Agenda::add(Attempt attempt) {
  Queue& queue = queues_[attempt.rule];
  const Node* node = graph_.node(attempt.node);
  if (node->erased || entry_of(queue.holds, node->id)) return;
  queue.holds[node->id] = true;
  queue.heap.push_back(place_of(node));
  std::ranges::push_heap(queue.heap, std::greater());
  first_busy_ = std::min<size_t>(first_busy_, attempt.rule);
}

std::optional<Agenda::Attempt> Agenda::next() {
  while (true) {
    while (first_busy_ < queues_.size() && queues_[first_busy_].heap.empty()) ++first_busy_;
    if (first_busy_ == queues_.size()) {
      if (!std::exchange(has_fired_, false)) return {};
      wake(cyclic_);
      continue;
    }
    Queue& queue = queues_[first_busy_];
    std::ranges::pop_heap(queue.heap, std::greater());
    const int node = queue.heap.back().second;
    queue.heap.pop_back();
    queue.holds[node] = false;
    if (!graph_.node(node)->erased) return Attempt{static_cast<int>(first_busy_), node};
  }
}

void Agenda::failed(Attempt attempt, const Trace& trace) {
  for (const Node* node : trace.nodes) wait(entry_of(by_node_, node->id), attempt);
  for (const auto& [value, op] : trace.values) {
    if (!find_list(value, op))
      watches_.push_back({op, 0, std::exchange(entry_of(by_value_, value->id), watches_.size())});
    wait(*find_list(value, op), attempt);
  }
  if (trace.met_cycle) wait(cyclic_, attempt);
}

void Agenda::fired(Attempt attempt) {
  has_fired_ = true;
  add(attempt);
}

Agenda::List* Agenda::find_list(const Value* value, const Op* op) {
  for (size_t at = entry_of(by_value_, value->id); at != 0; at = watches_[at].next) {
    if (watches_[at].op == op) return &watches_[at].attempts;
  }
  return nullptr;
}

void Agenda::wait(List& list, Attempt attempt) {
  if (list == 0 || links_[list].attempt != attempt) links_.push_back({attempt, std::exchange(list, links_.size())});
}

void Agenda::wake(List& list) {
  for (; list != 0; list = links_[list].next) add(links_[list].attempt);
}

void Agenda::wake(const Value* value, const Op* op) {
  if (List* list = find_list(value, op)) wake(*list);
}

void Agenda::changed(Node* node) {
  const Op* op = op_of(node);
  if (!op) return;
  if (const auto rules = rules_by_op_.find(op); rules != rules_by_op_.end()) {
    for (const int rule : rules->second) add({rule, node->id});
  }
  if (node->id < std::ssize(by_node_)) wake(by_node_[node->id]);
  for (const Value* input : node->inputs) wake(input, op);
}

void Agenda::lost_use(Value* value) {
  if (value->uses.size() <= most_uses_) wake(value, nullptr);
}

}  // namespace heddle::rewrite
