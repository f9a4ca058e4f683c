// Arithmetic when compiling. It is that of arithmetic.h with floats in f64, except that what would wrap or give 0 in a
// kernel is refused. Operands and results are numbers, and any may be ranged. A ranged divisor is not refused, and
// gives 0 in a step where it is 0.
#pragma once

#include <span>

#include "compiler/expr/evaluate.h"
#include "compiler/expr/expression.h"

namespace heddle::expr {

// These throw an InputError at `location` for integer overflow, an integer division by zero, and bits of a float.
Datum compute(Operator op, const Datum& a, const Location& location);
// Takes `and` and `or` too, but not `in`.
Datum compute(Operator op, const Datum& a, const Datum& b, const Location& location);
// Takes the arithmetic functions. The two sides of a `select` are brought to one dtype.
Datum compute(Function function, std::span<const Datum> operands, const Location& location);
Datum reduce(Reducer reducer, std::span<const Datum> terms, const Location& location);
Datum convert(const Datum& number, DType dtype);

// Whether the number is the constant true, or the constant false.
bool is_always(const Datum& number, bool holds);

}  // namespace heddle::expr
