#include "passes/rewrite/sample_sizes.h"

#include <algorithm>
#include <array>
#include <optional>
#include <span>

#include "compiler/builder/idioms.h"

namespace heddle::rewrite {
namespace {

// How far a size is raised in search of a multiple that a requirement asks for.
constexpr int64_t kMostSteps = 64;

using Choice = int64_t (*)(Dim size, int64_t position);

// The odd ones differ from each other, so that a rule that takes one for another is caught.
constexpr std::array<Choice, 3> kChoices = {
    [](Dim size, int64_t) { return size.low(); },
    [](Dim size, int64_t position) { return (std::max<int64_t>(size.low(), 3) | 1) + 2 * (position % 4); },
    [](Dim size, int64_t) { return size.usual(); },
};

Terms all_sizes(const Graph& graph) {
  Terms sizes = joined(graph.outer_sizes(), graph.defined_sizes());
  for (const Value* input : graph.inputs()) add_sizes(sizes, input->shape());
  return sizes;
}

// Makes a size that must equal something do so, if its range allows.
void follow_equality(Term condition, LiveSizes& sizes) {
  if (!condition.is(ScalarOp::Eq) || live_value(condition, sizes) != 0) return;
  for (const int side : {1, 0}) {
    const Term size = condition.operand(side);
    const int64_t wanted = live_value(condition.operand(1 - side), sizes);
    if (!is_size(size) || wanted < size.range().low || wanted > size.range().high) continue;
    sizes[size] = wanted;
    return;
  }
}

std::optional<LiveSizes> choose(const Terms& sizes, const Terms& conditions, Choice choice) {
  LiveSizes live;
  for (int64_t position = 0; const Term size : sizes)
    live[size] = std::min(choice(Dim(size), position++), size.range().high);
  for (int64_t step = 0; step <= kMostSteps; ++step) {
    for (const Term condition : conditions) follow_equality(condition, live);
    Terms wrong;
    for (const Term condition : conditions) {
      if (live_value(condition, live) == 0) add_sizes(wrong, condition);
    }
    if (wrong.empty()) return live;
    for (const Term size : wrong) live[size] = std::min(live[size] + 1, size.range().high);
  }
  return {};
}

}  // namespace

Terms sizes_given_to(const Match& match) {
  Terms sizes;
  for (const Node* node : match.nodes) {
    for (const Term size : node->sizes) add_sizes(sizes, size);
    for (const Value* input : node->inputs) {
      add_sizes(sizes, input->shape());
      for (const Term element : input->elements) add_sizes(sizes, element ? element : Term(0));
    }
  }
  for (const Term size : match.defined_sizes()) std::erase(sizes, size);
  return sizes;
}

std::vector<LiveSizes> sample_sizes(const Graph& graph, const Match& match) {
  const Terms given = sizes_given_to(match);
  Terms sizes = all_sizes(graph), conditions;
  for (const Term size : given) add_sizes(sizes, size);
  for (const Term size : match.defined_sizes()) std::erase(sizes, size);
  const auto matters = [&](Term size) { return !is_measured(size) || std::ranges::count(given, size) > 0; };
  for (const Requirement& each : graph.requirements()) {
    if (!given.empty() && std::ranges::all_of(sizes_in(each.condition), matters))
      conditions = joined(conditions, conjuncts_of(each.condition));
  }
  std::vector<LiveSizes> samples;
  for (const Choice choice : std::span(kChoices).last(given.empty() ? 1 : kChoices.size())) {
    std::optional<LiveSizes> sample = choose(sizes, conditions, choice);
    if (!sample) continue;
    std::erase(samples, *sample);
    samples.push_back(std::move(*sample));
  }
  return samples;
}

Term at_sizes(Term term, const LiveSizes& sizes) {
  return replace_sizes(term, [&](Term size) { return sizes.contains(size) ? Dim(sizes.at(size)) : Dim(size); });
}

}  // namespace heddle::rewrite
