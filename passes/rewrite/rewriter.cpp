#include "passes/rewrite/rewriter.h"

#include <algorithm>
#include <optional>

#include "compiler/builder/builder.h"
#include "compiler/builder/idioms.h"
#include "compiler/ir/transcript.h"
#include "passes/rewrite/fold.h"

namespace heddle::rewrite {

Rewriter::Rewriter(Graph& graph, Cleanups cleanups, Listener* listener)
    : graph_(graph), cleanups_(cleanups), listener_(listener) {
  for (Node* node : graph.nodes()) adopt(node);
}

void Rewriter::adopt(Node* node) {
  maybe_dead_.push_back(node);
  enqueue(node);
}

void Rewriter::enqueue(Node* node) {
  if (entry_of(is_pending_, node->id)) return;
  is_pending_[node->id] = true;
  pending_.push_back(node);
}

void Rewriter::replace(Value* from, Value* to) {
  for (const Use& use : from->uses) enqueue(use.node);
  graph_.replace_uses(from, to);
  if (graph_.transcript) graph_.transcript->rewrites.emplace_back(Forwarding{from, to});
  if (from->producer) maybe_dead_.push_back(from->producer);
  if (to->producer) maybe_dead_.push_back(to->producer);
}

void Rewriter::settle() {
  // Dead nodes go first: until they do, a replacement of several results may leave them in a cycle.
  for (remove_dead(); !pending_.empty(); remove_dead()) {
    Node* node = pending_.front();
    pending_.pop_front();
    is_pending_[node->id] = false;
    if (node->erased) continue;
    spread_constness(node);
    if ((cleanups_.fold && (fold(node) || detach(node))) || (cleanups_.merge && merge(node))) continue;
    if (listener_) listener_->changed(node);
  }
}

void Rewriter::remove_dead() {
  while (!maybe_dead_.empty()) {
    Node* node = maybe_dead_.back();
    maybe_dead_.pop_back();
    if (node->erased || graph_.is_needed(*node)) continue;
    graph_.erase(node);
    ++erased_count_;
    for (Value* input : node->inputs) {
      if (input->producer) maybe_dead_.push_back(input->producer);
      if (listener_) listener_->lost_use(input);
    }
    for (const Term size : node->sizes) {
      if (Node* definer = graph_.definer_of(size)) maybe_dead_.push_back(definer);
    }
  }
}

// A rewrite may make a constant of what wasn't one.
void Rewriter::spread_constness(Node* node) {
  if (!node->is_pure() || !node->sizes.empty() || !std::ranges::all_of(node->inputs, &Value::is_const)) return;
  for (Value* output : node->outputs) {
    if (std::exchange(output->is_const, true)) continue;
    for (const Use& use : output->uses) enqueue(use.node);
  }
}

bool Rewriter::fold(Node* node) {
  std::optional<std::vector<Tensor>> results = folded(*node);
  if (!results) return false;
  for (Value* output : node->outputs) {
    if (!output->is_used()) continue;
    Node* constant =
        graph_.add_node(Constant{std::move((*results)[output->position])}, {}, {output->type}, node->origin);
    constant->outputs[0]->name = output->name;
    replace(output, constant->outputs[0]);
    if (cleanups_.merge) merge(constant);
  }
  return true;
}

bool Rewriter::detach(Node* node) {
  if (!needs_only_sizes(*node)) return false;
  Builder builder(graph_, node->origin);
  for (Value* output : node->outputs) {
    if (!output->is_used()) continue;
    // The builder spells out the elements in place of reading them.
    Value* spelled = builder.map(output->type, elements_of(output));
    HEDDLE_ASSERT(spelled->producer->inputs.empty());
    spelled->name = output->name;
    replace(output, spelled);
    if (cleanups_.merge) merge(spelled->producer);
  }
  return true;
}

bool Rewriter::merge(Node* node) {
  Node* twin = duplicates_.add(node, *cleanups_.merge);
  if (!twin) return false;
  // A constant's place means nothing, and the one that is there may have very many uses to move.
  const bool keeps_twin = node->as<Constant>() || place_of(twin) < place_of(node);
  const auto [kept, dropped] = keeps_twin ? std::pair(twin, node) : std::pair(node, twin);
  for (Value* output : dropped->outputs) replace(output, kept->outputs[output->position]);
  return keeps_twin;
}

}  // namespace heddle::rewrite
