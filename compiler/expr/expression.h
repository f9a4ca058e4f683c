// The syntax tree of the one small language that serves conditions, computed attributes, launch sizes and `compute`.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/terms/scalar_op.h"
#include "runtime/support/error.h"

namespace heddle {

// `a > b` is kept as written. `a < b < c` is parsed as `a < b and b < c`, and `a not in l` as `not a in l`.
enum class Operator : uint8_t {
  // Of one operand.
  Negate,
  Invert,
  Not,
  // Of two.
  Or,
  And,
  Equal,
  NotEqual,
  Less,
  LessEqual,
  Greater,
  GreaterEqual,
  In,
  BitOr,
  BitXor,
  BitAnd,
  ShiftLeft,
  ShiftRight,
  Add,
  Subtract,
  Multiply,
  Divide,
  FloorDivide,
  Modulo,
  Power,
};

enum class Function : uint8_t {
  // Known when compiling.
  Shape,
  Dim,
  Rank,
  Size,
  DType,
  Present,
  IsConst,
  IsKnown,
  IsFixed,
  Scalar,
  Values,
  Len,
  Broadcast,
  // Arithmetic.
  CeilDiv,
  Abs,
  Exp,
  Log,
  Log1p,
  Sqrt,
  Rsqrt,
  Tanh,
  Erf,
  Sigmoid,
  Sin,
  Cos,
  Floor,
  Ceil,
  Round,
  IsNan,
  Min,
  Max,
  Select,
  // Only among a kernel's arguments.
  Scratch,
  TensorMap,
};

enum class Reducer : uint8_t { Sum, Mean, Prod, Max, Min, ArgMax, ArgMin };

struct FunctionInfo {
  std::string_view name;
  int arity;
  std::optional<ScalarOp> op;  // If it is exactly one.
};

const FunctionInfo& info(Function function);
std::optional<Function> find_function(std::string_view name);
std::optional<Reducer> find_reducer(std::string_view name);
// Everything that may be called: functions, reductions and casts.
std::vector<std::string> callable_names();
std::string_view name_of(Operator op);
std::string_view name_of(Reducer reducer);

// Whether it asks about types, lists or constants, and never about the elements of a run.
constexpr bool is_query(Function function) { return function <= Function::Broadcast; }
constexpr bool is_comparison(Operator op) { return op >= Operator::Equal && op <= Operator::In; }

struct Expression;

// An index that a statement or a reduction declares: `i`, `i < n` or `...`.
struct IndexSpec {
  std::string name;
  std::vector<Expression> bound;  // None or one.
  Location location;

  bool is_ellipsis() const { return name == "..."; }
};

struct Expression {
  enum class Kind : uint8_t {
    Number,     // `number`: a bool, an i64 or an f64.
    Text,       // `text`
    Name,       // `text`, which may hold dots: `y.grad`.
    List,       // `operands`
    Ellipsis,   // Only as a subscript, and once among them.
    Operation,  // `op` on one or two `operands`.
    Call,       // `function` of `operands`, as many as it takes.
    Cast,       // operands[0] to `dtype`.
    Subscript,  // operands[0] at the other operands, of which there may be none.
    Slice,      // operands[0][operands[1]:operands[2]:operands[3]]
    Omitted,    // A part of a slice that was left out.
    Reduction,  // `reducer` of operands[0] over `indices`.
  };

  Kind kind = Kind::Omitted;
  Operator op = Operator::Add;
  Function function = Function::Shape;
  Reducer reducer = Reducer::Sum;
  DType dtype = DType::F32;
  Scalar number;
  std::string text;
  std::vector<Expression> operands;
  std::vector<IndexSpec> indices;
  Location location;  // Of an operation's symbol; else of the first character.
};

// `name[indices] = value`, or `name = value` for a value known when compiling.
struct ComputeStatement {
  std::string name;
  bool is_tensor = false;
  std::vector<IndexSpec> indices;
  Expression value;
  Location location;
};

// Python's precedence: a higher one binds tighter.
int precedence(Operator op);

// Text that parses to the same tree, with only the parentheses that it needs.
std::string to_string(const Expression& expression);
std::string to_string(const ComputeStatement& statement);

// The Name nodes that no reduction inside the expression declares, left to right.
std::vector<const Expression*> free_names(const Expression& expression);

}  // namespace heddle
