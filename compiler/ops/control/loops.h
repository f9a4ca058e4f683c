// Loops over values, with a body that is built by a function. Loop and Scan are both written with them.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "compiler/builder/builder.h"

namespace heddle {

// Where one iteration is built: in a region, or straight into the graph if the loop is unrolled.
struct Iteration {
  Builder& builder;
  std::function<Value*(Value*)> capture;  // For a value from outside the loop.
  Value* number;
  Values carried;
};

struct IterationResult {
  Value* condition = nullptr;  // Null to go on.
  Values carried, stacked;
  // If it is not empty, it says how the carried values differ from those that came in, other than in their types. Only
  // an unrolled loop can go on with them.
  std::string change;
};

struct LoopSpec {
  Value *limit = nullptr, *condition = nullptr;  // Either may be absent.
  Values carried;
  std::function<IterationResult(const Iteration&)> body;
  std::string subject;  // The name under which the user bounds the length of its stacks.
};

// While it lives, random nodes draw by the number of an iteration too.
class ForkedSource {
 public:
  ForkedSource(Builder& builder, Value* number);
  ~ForkedSource() { builder_.random_source = std::move(around_); }
  ForkedSource(const ForkedSource&) = delete;
  ForkedSource& operator=(const ForkedSource&) = delete;

 private:
  Builder& builder_;
  std::function<Value*()> around_;
};

// Returns the carried values after the last iteration, then the stacked ones.
Values add_loop(Builder& builder, const LoopSpec& loop);

// A built-in op with one output, of the latest opset.
Value* call_builtin(Builder& builder, std::string_view op, std::vector<Operand> operands,
                    std::vector<NamedAttribute> attributes = {});

// Throws an InputError unless the value has this dtype and one element. `what` is "the condition".
void check_single(const Value* value, DType dtype, std::string_view what);

}  // namespace heddle
