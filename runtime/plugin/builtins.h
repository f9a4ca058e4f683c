// The host functions that need no plugin: heddle.Print and heddle.Assert.
#pragma once

#include "runtime/include/heddle/plugin.h"
#include "runtime/program/program.h"
#include "runtime/support/error.h"

namespace heddle {

// A check of the graph's own data has failed: an assertion, or a subscript's range.
class CheckError : public RunError {
 public:
  explicit CheckError(const std::string& cause) : RunError(cause), cause(cause) {}
  std::string cause;  // The message, less the node.
};

// Null if the call is of another op. An InputError if it doesn't have the operands that the function takes.
const heddle_op* find_builtin_function(const HostCall& call);

}  // namespace heddle
