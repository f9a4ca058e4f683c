// Programs made without the compiler.
#pragma once

#include <string>
#include <vector>

#include "runtime/program/program.h"

namespace heddle::testing {

// A relocatable object from C source.
std::string compile_c(const std::string& source, const std::vector<std::string>& flags = {});

// For "cpu" or a GPU target. With the constant w = [10, 20, 30, 40] and the input x: f32[4],
//
//   prepare   p = w + w
//   step      t = x + p;  y = t + x;  copy = x
//
// A negative first operand fails the check "a value is negative".
Program example_program(const std::string& target);

// A launch of that program's kernel: sum = a + b, for as many elements as `sum` has.
Instruction add_instruction(const std::string& node, Slice a, Slice b, Slice sum);

}  // namespace heddle::testing
