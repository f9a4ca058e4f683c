#include "compiler/expr/numbers.h"

#include <array>
#include <cmath>

#include "runtime/support/arithmetic.h"

namespace heddle::expr {
namespace {

using enum Operator;

bool is_real(Scalar number) { return is_float(number.dtype()); }

template <class T>
bool compare(Operator op, T a, T b) {
  if (op == Equal || op == NotEqual) return (a == b) == (op == Equal);
  if (op == Less) return a < b;
  if (op == LessEqual) return a <= b;
  return op == Greater ? a > b : a >= b;
}

// An f32 attribute or constant that was written as 0.1 must equal 0.1.
bool is_f32_rounding(Scalar a, Scalar b) {
  return is_real(a) && is_real(b) && std::isfinite(b.as_float()) && a.to(DType::F32).as_float() == b.as_float();
}

double real_modulo(double a, double b) {
  const double rest = std::fmod(a, b);
  if (rest == 0) return std::copysign(0.0, b);
  return (rest < 0) == (b < 0) ? rest : rest + b;
}

double on_reals(Operator op, double a, double b) {
  if (op == Add) return a + b;
  if (op == Subtract) return a - b;
  if (op == Multiply) return a * b;
  if (op == Divide) return a / b;
  if (op == Modulo) return real_modulo(a, b);
  if (op == Power) return std::pow(a, b);
  const double quotient = std::round((a - real_modulo(a, b)) / b);
  return std::isfinite(quotient) ? quotient : std::floor(a / b);
}

std::optional<int64_t> multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? std::nullopt : std::optional(product);
}

std::optional<int64_t> power(int64_t base, int64_t exponent) {
  if (base >= -1 && base <= 1) return exponent == 0 ? 1 : exponent % 2 == 0 ? base * base : base;
  std::optional<int64_t> result = 1;
  for (; result && exponent > 0; --exponent) result = multiply(*result, base);
  return result;
}

// Nothing on overflow.
std::optional<int64_t> on_integers(Operator op, int64_t a, int64_t b) {
  if (op == Add || op == Subtract) {
    int64_t sum = 0;
    const bool overflow = op == Add ? __builtin_add_overflow(a, b, &sum) : __builtin_sub_overflow(a, b, &sum);
    return overflow ? std::nullopt : std::optional(sum);
  }
  if (op == Multiply) return multiply(a, b);
  if (op == FloorDivide) return b == -1 ? multiply(a, b) : floor_div(a, b);
  if (op == Modulo) return b == -1 ? 0 : floor_mod(a, b);
  if (op == Power) return power(a, b);
  if (op == BitOr) return a | b;
  if (op == BitXor) return a ^ b;
  if (op == BitAnd) return a & b;
  const int64_t count = std::min<int64_t>(b, 63);
  if (op == ShiftRight) return a >> count;
  return a == 0 || (b == count && (a << count) >> count == a) ? std::optional(a << count) : std::nullopt;
}

Scalar apply_in(DType dtype, ScalarOp op, std::span<const Scalar> operands) {
  const std::array converted = {operands.front().to(dtype), operands.back().to(dtype)};
  return evaluate(op, std::span(converted).first(operands.size()));
}

Scalar ceil_divide(Scalar a, Scalar b, const Location& location) {
  return compute(Negate, compute(FloorDivide, compute(Negate, a, location), b, location), location);
}

}  // namespace

Scalar compute(Operator op, Scalar a, const Location& location) {
  if (op == Not) return Scalar::from_bool(!a.as_bool());
  if (op == Negate && is_real(a)) return Scalar::from_float(-a.as_float());
  if (op == Negate) return compute(Subtract, Scalar::from_int(0), a, location);
  if (is_real(a)) fail_input(location, "'~' takes an integer, found {}", to_string(a));
  return a.dtype() == DType::Bool ? Scalar::from_bool(!a.as_bool()) : Scalar::from_int(~a.as_int());
}

Scalar compute(Operator op, Scalar a, Scalar b, const Location& location) {
  const bool real = is_real(a) || is_real(b);
  if (is_comparison(op)) {
    if (is_f32_rounding(a, b) || is_f32_rounding(b, a)) a = b;
    return Scalar::from_bool(real ? compare(op, a.as_float(), b.as_float()) : compare(op, a.as_int(), b.as_int()));
  }
  const auto written = [&] { return fmt::format("{} {} {}", to_string(a), name_of(op), to_string(b)); };
  if (real && op >= BitOr && op <= ShiftRight) {
    fail_input(location, "'{}' takes integers, found {}", name_of(op), written());
  }
  if (real || op == Divide || (op == Power && b.as_int() < 0)) {
    return Scalar::from_float(on_reals(op, a.as_float(), b.as_float()));
  }
  if ((op == FloorDivide || op == Modulo) && b.as_int() == 0) fail_input(location, "{} divides by zero", written());
  if ((op == ShiftLeft || op == ShiftRight) && b.as_int() < 0) {
    fail_input(location, "{} shifts by a negative count", written());
  }
  const std::optional<int64_t> result = on_integers(op, a.as_int(), b.as_int());
  if (!result) fail_input(location, "{} overflows an i64", written());
  const bool logical = op >= BitOr && op <= BitAnd && a.dtype() == DType::Bool && b.dtype() == DType::Bool;
  return Scalar::from_int(*result, logical ? DType::Bool : DType::I64);
}

Scalar compute(Function function, std::span<const Scalar> operands, const Location& location) {
  const Scalar a = operands.front(), b = operands.back();
  if (function == Function::CeilDiv) return ceil_divide(a, b, location);
  if (function == Function::IsNan) return Scalar::from_bool(std::isnan(a.as_float()));
  if (function == Function::Sigmoid) return Scalar::from_float(1 / (1 + std::exp(-a.as_float())));
  const ScalarOp op = *info(function).op;
  if (is_real(a) || is_real(b)) return apply_in(DType::F64, op, operands);
  if (op == ScalarOp::Abs && a.as_int() < 0) return compute(Negate, a, location);
  if (op == ScalarOp::Floor || op == ScalarOp::Ceil || op == ScalarOp::Round) return a.to(DType::I64);
  return apply_in(is_float_only(op) ? DType::F64 : DType::I64, op, operands);
}

Scalar reduce(Reducer reducer, std::span<const Scalar> terms, const Location& location) {
  if (reducer == Reducer::Sum || reducer == Reducer::Mean || reducer == Reducer::Prod) {
    const Operator op = reducer == Reducer::Prod ? Multiply : Add;
    Scalar total = Scalar::from_int(op == Multiply ? 1 : 0);
    for (const Scalar term : terms) total = compute(op, total, term, location);
    return reducer == Reducer::Mean ? compute(Divide, total, Scalar::from_int(std::ssize(terms)), location) : total;
  }
  if (terms.empty()) fail_input(location, "{} of nothing has no value", name_of(reducer));
  const Operator better = reducer == Reducer::Max || reducer == Reducer::ArgMax ? Greater : Less;
  size_t best = 0;
  for (size_t i = 1; i < terms.size() && !std::isnan(terms[best].as_float()); ++i) {
    if (std::isnan(terms[i].as_float()) || compute(better, terms[i], terms[best], location).as_bool()) best = i;
  }
  return reducer == Reducer::Max || reducer == Reducer::Min ? terms[best] : Scalar::from_int(best);
}

}  // namespace heddle::expr
