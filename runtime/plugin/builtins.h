// The host functions that need no plugin: heddle.Print and heddle.Assert.
#pragma once

#include "runtime/include/heddle/plugin.h"
#include "runtime/program/program.h"

namespace heddle {

// Null if the call is of another op. An InputError if it doesn't have the operands that the function takes.
const heddle_op* find_builtin_function(const HostCall& call);

// For a caller that gives up a step part of the way through and runs it again. After `repeat_printing`, Print leaves
// out as many lines as it has written since `begin_printing`.
void begin_printing();
void repeat_printing();

}  // namespace heddle
