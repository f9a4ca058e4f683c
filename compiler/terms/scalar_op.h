// The operations on single elements, and what they mean. Every device gives these results, math functions aside, which
// may differ by a few ulp.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "runtime/tensor/scalar.h"

namespace heddle {

// Operands have one dtype, never one that is only for storage, and so has the result, unless noted. Integers wrap.
// Floats follow IEEE.
enum class ScalarOp : uint8_t {
  Add,
  Sub,
  Mul,
  Div,       // Integers: truncates; x / 0 is 0, and lowest / -1 wraps.
  Rem,       // Takes the dividend's sign, as fmod does. Integers: x % 0 is 0.
  FloorDiv,  // Integers only, with Div's special cases.
  FloorMod,  // Integers only; takes the divisor's sign; x % 0 is 0.
  Min,       // Min and Max give NaN if either operand is NaN, order -0 before +0, and take bools too.
  Max,
  Neg,
  Abs,
  // Bitwise on integers, logical on bools.
  And,
  Or,
  Xor,
  Not,
  Shl,  // A count outside [0, bits) shifts every bit out.
  Shr,  // Arithmetic for a signed dtype.
  // These give a bool.
  Eq,
  Ne,
  Lt,
  Le,
  Select,  // (bool, a, b). Only the chosen side is evaluated.
  // Floats only, from here on.
  Floor,
  Ceil,
  Round,  // Halves go to even.
  Sqrt,
  Rsqrt,
  Pow,
  Exp,
  Expm1,
  Log,
  Log1p,
  Erf,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Tanh,
  Asinh,
  Acosh,
  Atanh,
};

struct ScalarOpInfo {
  std::string_view name;    // From Floor on, also libm's name for the f64 function, Round and Rsqrt aside.
  std::string_view symbol;  // Empty if it prints as a call.
  int arity;
  int cost;  // Roughly, in additions.
};

const ScalarOpInfo& info(ScalarOp op);
constexpr bool is_comparison(ScalarOp op) { return op >= ScalarOp::Eq && op <= ScalarOp::Le; }
constexpr bool is_float_only(ScalarOp op) { return op >= ScalarOp::Floor; }

Scalar evaluate(ScalarOp op, std::span<const Scalar> operands);

enum class ReduceOp : uint8_t { Sum, Prod, Min, Max };

std::string_view name_of(ReduceOp op);
ScalarOp combiner(ReduceOp op);
Scalar identity(ReduceOp op, DType dtype);

}  // namespace heddle
