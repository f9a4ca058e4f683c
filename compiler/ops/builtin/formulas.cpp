#include "compiler/ops/builtin/formulas.h"

#include <map>
#include <utility>

#include "compiler/builder/idioms.h"

namespace heddle::builtin {
namespace {

constexpr int kDeepest = 24;
constexpr int64_t kMostElements = int64_t{2} * kMaxRank;

// The values of one graph: that of the node which is being defined, or the definition of a call in another scope.
class Scope {
 public:
  explicit Scope(int& unknowns) : unknowns_(unknowns) {}
  Scope(Scope& outer, const Node& call) : unknowns_(outer.unknowns_), outer_(&outer), call_(&call) {}

  Term element(const Value* value, const Terms& at, int depth = 0) {
    if (!value->type.is_fixed()) return unknown(value);
    const int64_t size = value->type.size().fixed(), offset = flatten(at, value->shape()).as_int().value_or(-1);
    if (offset < 0 || offset >= size) return unknown(value);
    if (const Tensor* tensor = constant_of(value)) return tensor->at(offset);
    if (value->is_const && value->known) return value->known->at(offset);
    Term& term = done_[{value->id, offset}];
    if (!term) term = size <= kMostElements && depth < kDeepest ? spelled(value, at, depth + 1) : unknown(value);
    return term;
  }

 private:
  // An i64 is given a range, since only bounded terms cancel.
  Term unknown(const Value* value) {
    const Term number = read(unknowns_++, value->dtype(), {});
    return value->dtype() == DType::I64 ? clamp(number, -kMaxElements, kMaxElements) : number;
  }

  Term spelled(const Value* value, const Terms& at, int depth) {
    const Node* node = value->producer;
    if (!node) return call_ ? outer_->element(call_->inputs[value->position], at, depth) : unknown(value);
    if (const auto* call = node->as<Call>(); call && node->is_pure()) {
      return Scope(*this, *node).element(call->definition->outputs()[value->position].value, at, depth);
    }
    const auto* statement = node->as<Statement>();
    if (!statement || statement->reduction || is_float(value->dtype())) return unknown(value);
    return transform_reads(substitute(statement->body, at), [&](Term part) {
      return element(node->inputs[part.id()], Terms(part.operands().begin(), part.operands().end()), depth);
    });
  }

  int& unknowns_;
  Scope* outer_ = nullptr;
  const Node* call_ = nullptr;
  std::map<std::pair<int, int64_t>, Term> done_;  // By value and offset.
};

}  // namespace

std::vector<Terms> formulas_of(Expansion& e, std::initializer_list<size_t> inputs) {
  int unknowns = 0;
  Scope scope(unknowns);
  std::vector<Terms> formulas;
  for (const size_t input : inputs) {
    const Value* value = e.argument_of(e.input(input));
    Terms& elements = formulas.emplace_back();
    for (int64_t n = 0; n < value->type.size().fixed(); ++n) {
      elements.push_back(cast(scope.element(value, unflatten(n, value->shape())), DType::I64));
    }
  }
  return formulas;
}

}  // namespace heddle::builtin
