#include "passes/rewrite/duplicates.h"

#include "compiler/ir/equivalence.h"
#include "compiler/ir/op.h"
#include "passes/rewrite/rewriter.h"
#include "runtime/support/arithmetic.h"

namespace heddle {
namespace {

uint64_t hash_of(const Node& node) {
  uint64_t hash = hash_combine(hash_operation(node), std::hash<std::string>()(node.origin.scope));
  if (commutes(node)) return hash_combine(hash, node.inputs[0]->id) + hash_combine(hash, node.inputs[1]->id);
  for (const Value* input : node.inputs) hash = hash_combine(hash, input->id);
  return hash;
}

bool are_duplicates(const Node& a, const Node& b) {
  if (a.origin.scope != b.origin.scope || !same_operation(a, b)) return false;
  return a.inputs == b.inputs || (commutes(a) && a.inputs[0] == b.inputs[1] && a.inputs[1] == b.inputs[0]);
}

}  // namespace

bool commutes(const Node& node) {
  const auto* call = node.as<Call>();
  return call && call->op->traits.commutative && node.inputs.size() == 2;
}

Node* DuplicateFinder::add(Node* node) {
  if (node->has_side_effect() || node->is_random()) return nullptr;
  const uint64_t hash = hash_of(*node);
  Node* twin = nullptr;
  for (auto [entry, end] = nodes_.equal_range(hash); entry != end;) {
    Node* other = entry->second;
    if (other == node || other->erased) {
      entry = nodes_.erase(entry);
      continue;
    }
    if (are_duplicates(*node, *other) && (!twin || other->id < twin->id)) twin = other;
    ++entry;
  }
  nodes_.emplace(hash, node);
  return twin;
}

void merge_duplicates(Graph& graph) { rewrite::Rewriter(graph, {.fold = false}).settle(); }

}  // namespace heddle
