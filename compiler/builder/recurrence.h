// Builds statements that read each other in cycles, and turns each cycle into a Recurrence node.
//
//   Recurrences cycles(builder);
//   Value* h = cycles.declare(type);
//   cycles.define(h, builder.map(type, [&](const Terms& i) {
//     return read(x, i) + zero_unless(gt(i[0], 0), read(h, with(i, 0, i[0] - 1)));
//   }));
//   cycles.finish();
//   h = cycles.resolved(h);
//
// The axis of the steps and their direction are found from the subscripts. A statement that lies on no cycle stays an
// ordinary one, so work that doesn't wait for an earlier step is done for all steps at once.
#pragma once

#include <unordered_map>
#include <vector>

#include "compiler/builder/builder.h"

namespace heddle {

class Recurrences {
 public:
  explicit Recurrences(Builder& builder) : builder_(builder) {}

  // A value that statements may read before it is defined.
  Value* declare(const ValueType& type);
  // The definition has the same type, and is made by a statement or a constant.
  void define(Value* declared, Value* definition);
  // Once all are defined. Throws an InputError that shows a cycle if that doesn't advance along one axis.
  void finish();
  // What stands for a value from then on.
  Value* resolved(Value* value) const;

 private:
  void close(const std::vector<Node*>& cycle);
  void replace(Value* value, Value* other);

  Builder& builder_;
  const int first_node_ = builder_.graph().node_limit();
  std::vector<std::pair<Value*, Value*>> definitions_;
  std::unordered_map<const Value*, Value*> replaced_;
};

// The statement of a Recurrence node's member, with Reads that name values.
Statement member_of(const Node& recurrence, int position);

}  // namespace heddle
