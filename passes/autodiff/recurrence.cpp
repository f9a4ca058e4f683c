// The gradient of a recurrence is a recurrence that runs the other way.
//
//   forward    h[t] = a[t] * h[t - 1] + x[t]
//   gradient   dh[t] = given[t] + a[t + 1] * dh[t + 1]      on a cycle, so it is computed step by step
//              da[t] = dh[t] * h[t - 1]                     on none, so it is an ordinary statement
//
// Each member is differentiated as any statement is, from a gradient that is declared before its parts are known. So
// the gradient of a weight is one matrix product over all the steps.
#include "compiler/builder/recurrence.h"

#include <algorithm>

#include "compiler/builder/idioms.h"
#include "passes/autodiff/primitives.h"
#include "passes/common/copies.h"
#include "passes/common/statements.h"
#include "runtime/support/messages.h"

namespace heddle::autodiff {
namespace {

class RecurrenceGradient {
 public:
  explicit RecurrenceGradient(const Backward& backward) : backward_(backward) {
    for (const Value* member : node_.outputs) {
      const bool is_real = is_float(member->dtype()) && !is_small(member->dtype());
      totals_.push_back(is_real ? cycles_.declare({widened(member->dtype()), member->shape()}) : nullptr);
      if (is_real) totals_.back()->name = member->name;
      if (Value* given = backward.outputs[member->position].value) parts_[member->position].push_back(given);
    }
  }

  void build() {
    for (Value* member : node_.outputs) {
      if (totals_[member->position]) differentiate_member(member);
    }
    for (size_t i = 0; i < totals_.size(); ++i) {
      if (totals_[i]) cycles_.define(totals_[i], sum_of(parts_[i], totals_[i]->type));
    }
    blamed_on(node_.origin.location, builder_.origin.label + ": ", [&] { cycles_.finish(); });
    for (const auto& [input, part] : given_) backward_.give(input, {cycles_.resolved(part)});
  }

 private:
  Value* sum_of(const Values& parts, const ValueType& type) {
    return builder_.map(type, [&](const Terms& i) {
      Term sum;
      for (const Value* part : parts) sum = sum ? sum + read(part, i) : read(part, i);
      return sum ? sum : Term(0);
    });
  }

  // It stands for a moment as a node of its own.
  void differentiate_member(Value* member) {
    Value* copy = builder_.statement(member->type, member_of(node_, member->position));
    Node& statement = *copy->producer;
    std::vector<bool> wanted, undefined, is_cyclic;
    for (const Value* input : statement.inputs) {
      const size_t position = std::ranges::find(node_.inputs, input) - node_.inputs.begin();
      is_cyclic.push_back(input->producer == &node_);
      wanted.push_back(is_cyclic.back() ? totals_[input->position] != nullptr : backward_.wanted[position]);
      undefined.push_back(!is_cyclic.back() && backward_.undefined[position]);
    }
    const auto give = [&](const Value* input, const Gradient& part) {
      if (input->producer == &node_) return parts_[input->position].push_back(part.value);
      given_.emplace_back(input, part.value);
    };
    if (std::ranges::count(wanted, true) > 0)
      through_statement({builder_, statement, {{totals_[member->position]}}, wanted, undefined, give, is_cyclic});
    replace_outputs(builder_.graph(), &statement, {member});
  }

  const Backward& backward_;
  Builder& builder_ = backward_.builder;
  const Node& node_ = backward_.node;
  Recurrences cycles_{builder_};
  Values totals_;                                    // By member: its whole gradient, or null if it has none.
  std::vector<Values> parts_{node_.outputs.size()};  // Of those.
  std::vector<std::pair<const Value*, Value*>> given_;
};

}  // namespace

void through_recurrence(const Backward& backward) { RecurrenceGradient(backward).build(); }

}  // namespace heddle::autodiff
