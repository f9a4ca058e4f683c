#include "compiler/ir/equivalence.h"

#include <algorithm>
#include <utility>

#include "runtime/support/arithmetic.h"
#include "runtime/support/overloaded.h"

namespace heddle {
namespace {

bool is_weight(const Tensor& tensor) { return tensor.type().bytes() > 4096; }

bool same(const Call& a, const Call& b) {
  return a.op == b.op && a.input_counts == b.input_counts && a.output_counts == b.output_counts &&
         std::ranges::equal(a.attributes, b.attributes, same_attribute);
}
bool same(const Constant& a, const Constant& b) {
  return is_weight(a.tensor) ? a.tensor.data() == b.tensor.data() : a.tensor == b.tensor;
}
bool same(const Control& a, const Control& b) { return a.regions == b.regions; }
bool same(const KernelCall& a, const KernelCall& b) { return a.kernel == b.kernel; }
bool same(const ExternalCall& a, const ExternalCall& b) { return a.external == b.external; }
bool same(const TransferCall& a, const TransferCall& b) { return a.transfer == b.transfer; }
bool same(const auto& a, const auto& b) { return a == b; }

// Calls that are spelled differently may still mean the same.
bool same_meaning(const Node& a, const Node& b) {
  if (same_operation(a, b)) return true;
  const auto *x = a.as<Call>(), *y = b.as<Call>();
  return x && y && x->op == y->op && same_graph(*x->definition, *y->definition);
}

}  // namespace

bool same_operation(const Node& a, const Node& b) {
  if (a.operation.index() != b.operation.index()) return false;
  if (!std::ranges::equal(a.outputs, b.outputs, {}, &Value::type, &Value::type)) return false;
  return std::visit([&]<class Kind>(const Kind& operation) { return same(operation, *b.as<Kind>()); }, a.operation);
}

// Calls, constants and statements are nearly all of a graph. The other nodes are told apart well enough by their
// inputs.
uint64_t hash_operation(const Node& node) {
  uint64_t hash = node.operation.index();
  const auto mix = [&](uint64_t value) { hash = hash_combine(hash, value); };
  for (const Value* output : node.outputs) {
    for (const Dim dim : output->shape()) mix(dim.hash());
  }
  std::visit(Overloaded{[&](const Call& call) {
                          mix(std::hash<const Op*>()(call.op.get()));
                          for (const Attribute& attribute : call.attributes) mix(hash_of(attribute));
                        },
                        [&](const Constant& constant) {
                          const Tensor& tensor = constant.tensor;
                          mix(is_weight(tensor) ? std::hash<const void*>()(tensor.data())
                                                : std::hash<std::string_view>()(tensor.bytes().text()));
                        },
                        [&](const Statement& statement) { mix(statement.body.hash()); }, [](const auto&) {}},
             node.operation);
  return hash;
}

bool same_graph(const Graph& a, const Graph& b) {
  if (&a == &b) return true;
  if (a.outputs().size() != b.outputs().size()) return false;
  std::vector<std::pair<const Value*, const Value*>> pending;
  for (size_t i = 0; i < a.outputs().size(); ++i) pending.emplace_back(a.outputs()[i].value, b.outputs()[i].value);
  std::vector<const Value*> partner(a.value_limit());
  while (!pending.empty()) {
    const auto [x, y] = pending.back();
    pending.pop_back();
    if (std::exchange(partner[x->id], y) == y) continue;
    if (x->type != y->type || x->position != y->position || !x->producer != !y->producer) return false;
    if (!x->producer) continue;
    const Node &p = *x->producer, &q = *y->producer;
    if (p.inputs.size() != q.inputs.size() || !same_meaning(p, q)) return false;
    for (size_t i = 0; i < p.inputs.size(); ++i) pending.emplace_back(p.inputs[i], q.inputs[i]);
  }
  return true;
}

}  // namespace heddle
