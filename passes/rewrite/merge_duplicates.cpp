#include "passes/rewrite/merge_duplicates.h"

#include <algorithm>
#include <utility>

#include "compiler/ir/equivalence.h"
#include "compiler/ir/op.h"
#include "passes/rewrite/rewriter.h"
#include "runtime/support/arithmetic.h"

namespace heddle {
namespace {

uint64_t hash_of(const Node& node) {
  uint64_t hash = hash_operation(node);
  if (commutes(node)) return hash_combine(hash, node.inputs[0]->id) + hash_combine(hash, node.inputs[1]->id);
  for (const Value* input : node.inputs) hash = hash_combine(hash, input->id);
  return hash;
}

bool are_duplicates(const Node& a, const Node& b) {
  if (a.origin.recomputes != b.origin.recomputes || !same_operation(a, b)) return false;
  return a.inputs == b.inputs || (commutes(a) && a.inputs[0] == b.inputs[1] && a.inputs[1] == b.inputs[0]);
}

}  // namespace

bool commutes(const Node& node) {
  const auto* call = node.as<Call>();
  return call && call->op->traits.commutative && node.inputs.size() == 2;
}

Node* DuplicateFinder::add(Node* node, const Scopes& scopes) {
  if (!node->is_pure()) return nullptr;
  if (2 * used_ >= slots_.size()) grow();
  const uint64_t hash = hash_of(*node), mask = slots_.size() - 1;
  Node* twin = nullptr;
  Slot* home = nullptr;
  size_t at = hash & mask;
  for (; slots_[at].node; at = (at + 1) & mask) {
    if (slots_[at].hash != hash) continue;
    Node* other = slots_[at].node;
    if (other == node || other->erased) {
      home = &slots_[at];
    } else if ((!twin || other->id < twin->id) && are_duplicates(*node, *other) &&
               scopes.are_alike(node->origin.scope, other->origin.scope)) {
      twin = other;
    }
  }
  used_ += home ? 0 : 1;
  (home ? *home : slots_[at]) = {hash, node};
  return twin;
}

void DuplicateFinder::grow() {
  const std::vector<Slot> old = std::exchange(slots_, std::vector<Slot>(std::max<size_t>(64, 2 * slots_.size())));
  for (const Slot& slot : old) {
    if (!slot.node) continue;
    size_t at = slot.hash;
    while (slots_[at % slots_.size()].node) ++at;
    slots_[at % slots_.size()] = slot;
  }
}

void merge_duplicates(Graph& graph, const Scopes& scopes) {
  rewrite::Rewriter(graph, {.fold = false, .merge = &scopes}).settle();
}

}  // namespace heddle
