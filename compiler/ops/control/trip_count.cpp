#include "compiler/ops/control/trip_count.h"

#include <algorithm>

#include "compiler/eval/evaluator.h"

namespace heddle {
namespace {

constexpr int64_t kMostCountedTrips = 1'000'000;

// The part of a body that its condition depends on, in this iteration or through the ones before.
struct Counter {
  std::vector<const Node*> nodes;  // Each after its producers.
  std::vector<size_t> carried;
  std::vector<Tensor> tensors;  // By value. At first, only the constants' and the carried values'.
};

std::optional<Counter> find_counter(Builder& outer, const LoopSpec& loop, Region& region, const Iteration& iteration,
                                    const IterationResult& result) {
  const Graph& body = region.builder().graph();
  const size_t first_captured = body.inputs().size() - region.captured().size();
  Counter counter{.tensors = std::vector<Tensor>(body.value_limit())};
  std::vector<bool> is_seen(body.value_limit()), is_needed(body.node_limit());
  for (Values pending = {result.condition}; !pending.empty();) {
    Value* value = pending.back();
    pending.pop_back();
    if (is_seen[value->id] || value == iteration.number) continue;
    is_seen[value->id] = true;
    if (value->is_const) {
      counter.tensors[value->id] = region.builder().contents(value);
    } else if (const Node* node = value->producer) {
      if (!node->is_pure() || !node->sizes.empty()) return std::nullopt;
      is_needed[node->id] = true;
      pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
    } else {
      const size_t carried = std::ranges::find(iteration.carried, value) - iteration.carried.begin();
      const bool is_carried = carried < iteration.carried.size();
      Value* start = is_carried ? loop.carried[carried] : region.captured()[value->position - first_captured];
      if (!start->is_const) return std::nullopt;
      counter.tensors[value->id] = outer.contents(start);
      if (!is_carried) continue;
      counter.carried.push_back(carried);
      pending.push_back(result.carried[carried]);
    }
  }
  for (const Node* node : body.nodes()) {
    if (is_needed[node->id]) counter.nodes.push_back(node);
  }
  return counter;
}

void evaluate_nodes(Counter& counter) {
  for (const Node* node : counter.nodes) {
    std::vector<Tensor> inputs;
    for (const Value* input : node->inputs) inputs.push_back(counter.tensors[input->id]);
    try {
      for (size_t i = 0; Tensor& output : evaluate(*node, inputs)) {
        counter.tensors[node->outputs[i++]->id] = std::move(output);
      }
    } catch (const RunError& error) {
      throw InputError(error.message, error.location);
    }
  }
}

}  // namespace

std::optional<int64_t> count_trips(Builder& outer, const LoopSpec& loop, Region& region, const Iteration& iteration,
                                   const IterationResult& result, int64_t limit) {
  std::optional<Counter> counter = find_counter(outer, loop, region, iteration, result);
  if (!counter) return std::nullopt;
  std::vector<Tensor>& tensors = counter->tensors;
  for (int64_t done = 0; done < limit; ++done) {
    if (done == kMostCountedTrips) {
      fail_input("its scan outputs need its length, and its condition still holds after {} iterations", done);
    }
    tensors[iteration.number->id] = Tensor::of(Scalar::from_int(done));
    evaluate_nodes(*counter);
    if (!tensors[result.condition->id].at(0).as_bool()) return done + 1;
    std::vector<Tensor> next;
    for (const size_t each : counter->carried) next.push_back(tensors[result.carried[each]->id]);
    for (size_t i = 0; i < next.size(); ++i) tensors[iteration.carried[counter->carried[i]]->id] = next[i];
  }
  return limit;
}

}  // namespace heddle
