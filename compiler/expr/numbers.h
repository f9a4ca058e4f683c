// Arithmetic when compiling: Python's, on i64 and f64, except that floats follow IEEE where Python would raise.
#pragma once

#include <span>

#include "compiler/expr/expression.h"

namespace heddle::expr {

// These throw an InputError at `location` for integer overflow, an integer division by zero, and bits of a float.
Scalar compute(Operator op, Scalar a, const Location& location);
Scalar compute(Operator op, Scalar a, Scalar b, const Location& location);
// Takes the arithmetic functions, `select` aside.
Scalar compute(Function function, std::span<const Scalar> operands, const Location& location);
Scalar reduce(Reducer reducer, std::span<const Scalar> terms, const Location& location);

}  // namespace heddle::expr
