// How a program says what depends on its sizes.
//
// A size is a named integer with a range. Inputs bind it, or an instruction measures it. Whatever depends on sizes has
// a plain member that holds the most that it can be, its capacity, and a Live that names the formula of its value in a
// step. All formulas are rows of one table, so that a change of sizes is one pass over it:
//
//   0: size 'past'   1: size 'tokens'   2: add 0, 1   3: constant 256   4: mul 2, 3
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <string>

namespace heddle {

// A position in Program::formulas, or none for something that is always at its capacity.
struct Live {
  int32_t formula = -1;

  explicit operator bool() const { return formula != -1; }
  auto operator<=>(const Live&) const = default;
};

struct NamedSize {
  std::string name;
  int64_t low = 0, high = 0;  // Both are included.
  int64_t usual = 0;          // The value for which kernels were chosen.
  bool is_measured = false;   // An instruction defines it, and its name may be another's too.
};

// Arithmetic is on i64s and wraps. Dividing by 0 gives 0, and so does its remainder. A truth is 0 or 1.
struct SizeFormula {
  enum class Op : uint8_t {
    Constant,  // `value`.
    Size,      // Program::sizes[value].
    Neg,
    Abs,
    Not,
    Add,
    Sub,
    Mul,
    Div,  // It truncates, and Rem takes the dividend's sign.
    Rem,
    FloorDiv,
    FloorMod,
    Min,
    Max,
    Eq,
    Ne,
    Lt,
    Le,
    And,  // And and Or are bitwise.
    Or,
    Select,  // The second operand unless the first is 0, and else the third.
  };
  Op op = Op::Constant;
  std::array<int32_t, 3> operands{};  // Earlier formulas. Those that the op doesn't take are 0.
  int64_t value = 0;

  int arity() const { return op <= Op::Size ? 0 : op <= Op::Not ? 1 : op < Op::Select ? 2 : 3; }
  auto operator<=>(const SizeFormula&) const = default;
};

inline constexpr size_t kFormulaOps = static_cast<size_t>(SizeFormula::Op::Select) + 1;

}  // namespace heddle
