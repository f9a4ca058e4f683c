// The gradient of each kind of node. Each function adds nodes through the builder, and calls `give` for each part of
// the gradient of an input that is wanted.
#pragma once

#include <functional>
#include <vector>

#include "passes/autodiff/spread.h"

namespace heddle::autodiff {

struct Backward {
  Builder& builder;
  const Node& node;
  std::vector<Gradient> outputs;  // At least one has a value.
  std::vector<bool> wanted;       // By input. At least one is.
  std::vector<bool> undefined;    // By input: whether a mask may fill lines of it with NaN, as undefined.h tells.
  std::function<void(const Value* input, Gradient part)> give;
  // For a member of a recurrence: by input, whether its gradient is a part of a cycle, and so must be statements.
  std::vector<bool> is_cyclic = std::vector<bool>(wanted.size());
};

// Which outputs have a gradient.
std::vector<bool> given_outputs(const Backward& backward);
// Whether any input is undefined.
bool reads_undefined(const Backward& backward);
// The gradient of one output, in the output's own dtype, and zeros if it has none.
Value* gradient_of(const Backward& backward, int position);

void through_statement(const Backward& backward);
void through_recurrence(const Backward& backward);
void through_sweep(const Backward& backward);
void through_branch(const Backward& backward);
// Gives a node that must take the loop's place, since it also records what the gradient needs; or null.
Node* through_loop(const Backward& backward);
// By the op's own gradient.
void through_call(const Backward& backward);
// By its `compute` or `body`.
void through_external(const Backward& backward);

// For [outer, length, inner]: the product of the elements before each one on its line, or of those after it.
Value* product_before(Builder& builder, Value* lines);
Value* product_after(Builder& builder, Value* lines);

Value* zeros_like(Builder& builder, const Value* value);

}  // namespace heddle::autodiff
