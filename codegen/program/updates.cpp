#include "codegen/program/updates.h"

#include <algorithm>
#include <functional>

#include "compiler/ir/external.h"
#include "compiler/ir/kernel.h"
#include "compiler/ir/order.h"
#include "compiler/ir/relabelling.h"

namespace heddle {
namespace {

using Chain = std::vector<const Value*>;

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

// Whether a kernel made the value and left a hole in it, for the next to fill: see passes/growth/pad_in_place.h.
bool is_border(const Value* value) {
  const auto* call = value->producer ? value->producer->as<KernelCall>() : nullptr;
  const auto* map =
      call && call->kernel->in_place.empty() ? std::get_if<PointwiseKernel>(&call->kernel->form) : nullptr;
  return map && is_certain(lt(element_count(map->domain), value->type.size()));
}

}  // namespace

std::optional<int> shared_input(const Value* output) {
  if (is_relabelling(*output->producer)) return 0;
  if (const auto* call = output->producer->as<ExternalCall>()) return call->external->in_place[output->position];
  const auto* call = output->producer->as<KernelCall>();
  return call && !call->kernel->in_place.empty() ? call->kernel->in_place[output->position] : std::nullopt;
}

std::optional<int> starting_input(const Value* output) {
  const auto* call = output->producer->as<KernelCall>();
  const std::optional<int> input = shared_input(output);
  if (!input || !call || std::holds_alternative<SweepKernel>(call->kernel->form)) return input;
  return is_border(output->producer->inputs[*input]) ? input : std::nullopt;
}

std::vector<Node*> delay_updates(const Graph& graph, std::vector<Node*> order) {
  if (graph.variables().empty()) return order;
  std::vector<Wish> wishes;
  for (size_t variable = 0; const Chain& chain : find_chains(graph, can_spare)) {
    for (size_t i = 0; i < chain.size(); ++i) {
      const Value* old = i + 1 < chain.size() ? chain[i + 1] : graph.variables()[variable];
      for (const Use use : old->uses) wishes.push_back({use.node, chain[i]->producer});
    }
    ++variable;
  }
  return reorder(graph, order, order, wishes);
}

std::vector<Chain> values_in_variables(const Graph& graph, std::span<Node* const> order) {
  const std::vector<int> positions = positions_in(graph, order);
  return find_chains(graph, [&](const Value* value, const Value* old) {
    const auto is_over = [&](Use use) { return positions[use.node->id] <= positions[value->producer->id]; };
    return can_spare(value, old) && std::ranges::all_of(old->uses, is_over);
  });
}

}  // namespace heddle
