#include "passes/fusion/update_in_place.h"

#include <algorithm>
#include <map>
#include <utility>

#include "compiler/ir/kernel.h"
#include "passes/common/kernel_calls.h"
#include "runtime/support/overloaded.h"

namespace heddle {
namespace {

using Stores = std::vector<Store>;
using Sharing = std::vector<std::optional<int>>;

// The offsets at which the terms read an input.
Terms offsets_read(const Terms& roots, int input) {
  Terms offsets;
  for (const Term term : subterms(roots)) {
    if (term.kind() == TermKind::Read && term.id() == input) offsets.push_back(term.operand(0));
  }
  return offsets;
}

// Each store goes after the others that read what it overwrites. Of stores that wait for each other, as the halves of a
// swap do, the first gives up its place.
Stores in_safe_order(Stores left, Sharing& sharing) {
  Stores done;
  const auto is_free = [&](const Store& store) {
    Terms others;
    for (const Store& other : left) {
      if (&other != &store) others.insert(others.end(), {other.offset, other.value});
    }
    return !sharing[store.output] || offsets_read(others, *sharing[store.output]).empty();
  };
  while (!left.empty()) {
    auto next = std::ranges::find_if(left, is_free);
    if (next == left.end()) sharing[(next = left.begin())->output].reset();
    done.push_back(*next);
    left.erase(next);
  }
  return done;
}

// An output may share an input's buffer if the kernel reads that input only at the offset of the output's store, and
// only within the same list of stores. Then no thread reads an element that another writes.
void share(Kernel& kernel, const Sharing& wanted) {
  const Terms everything = roots_of(kernel);
  for (Stores* list : store_lists(kernel)) {
    Stores stores = std::exchange(*list, {});
    const Terms elsewhere = roots_of(kernel);
    for (const Store& store : stores) {
      const std::optional<int> input = wanted[store.output];
      if (!input || offsets_read(everything, *input) != Terms{store.offset}) continue;
      if (!offsets_read(elsewhere, *input).empty()) continue;
      kernel.in_place.resize(kernel.outputs.size());
      kernel.in_place[store.output] = input;
    }
    *list = kernel.in_place.empty() ? std::move(stores) : in_safe_order(std::move(stores), kernel.in_place);
  }
}

// Each pair is a value that is read, and the one that takes its place.
void allow_sharing(Graph& graph, const std::vector<std::pair<const Value*, const Value*>>& updates) {
  std::map<int, Sharing> wanted;  // By node.
  for (const auto& [old, update] : updates) {
    const Node* node = update->producer;
    if (!node || !node->as<KernelCall>() || !node->as<KernelCall>()->kernel->in_place.empty()) continue;
    const auto input = std::ranges::find(node->inputs, old);
    if (input == node->inputs.end()) continue;
    Sharing& sharing = wanted.try_emplace(node->id, node->outputs.size()).first->second;
    if (!sharing[update->position]) sharing[update->position] = input - node->inputs.begin();
  }
  for (const auto& [id, sharing] : wanted) {
    auto& call = std::get<KernelCall>(graph.node(id)->operation);
    const auto kernel = std::make_shared<Kernel>(*call.kernel);
    share(*kernel, sharing);
    call.kernel = kernel;
  }
}

// A large value that starts as zeros is filled in each step, where it will lie. As a constant, it would be held twice.
void allow_sharing_in_loop(const Node& node, const Control& loop) {
  constexpr int64_t kLargeFill = 64 << 10;
  Graph& body = *loop.regions[0];
  std::vector<std::pair<const Value*, const Value*>> updates;
  for (int i = 1; i < loop.carried; ++i) {
    updates.emplace_back(body.inputs()[i + 1], body.outputs()[i].value);
    Value* start = node.inputs[i + 1];
    const bool is_fill = start->producer && start->producer->as<KernelCall>() && start->producer->inputs.empty();
    if (is_fill && start->is_used_once() && !node.outputs[i]->is_const && start->type.capacity().bytes() > kLargeFill)
      start->is_const = false;
  }
  allow_sharing(body, updates);
}

}  // namespace

void allow_updates_in_place(Graph& graph) {
  std::vector<std::pair<const Value*, const Value*>> updates;
  for (size_t i = 0; i < graph.variables().size(); ++i)
    updates.emplace_back(graph.variables()[i], graph.updates()[i].value);
  allow_sharing(graph, updates);
  for (const Node* node : graph.nodes()) {
    const auto* control = node->as<Control>();
    if (control && control->kind == Control::Kind::Loop) allow_sharing_in_loop(*node, *control);
  }
}

}  // namespace heddle
