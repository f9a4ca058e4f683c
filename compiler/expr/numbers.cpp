#include "compiler/expr/numbers.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <vector>

#include "compiler/builder/casts.h"
#include "compiler/expr/arithmetic.h"
#include "compiler/terms/linear.h"

namespace heddle::expr {
namespace {

using enum Operator;

bool is_real(Scalar number) { return is_float(number.dtype()); }

// An f32 attribute or constant that was written as 0.1 must equal 0.1.
bool is_f32_rounding(Scalar a, Scalar b) {
  return is_real(a) && is_real(b) && std::isfinite(b.as_float()) && a.to(DType::F32).as_float() == b.as_float();
}

bool is_negative(Scalar number) { return number.as_float() < 0; }

// An integer that has wrapped is a multiple of 2^64 from the exact result, and so is far from this estimate of it.
double estimate(Operator op, double a, double b, Scalar result) {
  if (op == Add || op == Subtract) return op == Add ? a + b : a - b;
  if (op == Multiply) return a * b;
  if (op == FloorDivide) return a / b;
  if (op == Power) return std::abs(a) <= 1 ? 0 : std::pow(a, b);
  return op == ShiftLeft ? std::ldexp(a, static_cast<int>(std::min(b, 128.0))) : result.as_float();
}

Scalar on_scalars(Operator op, Scalar a, Scalar b, const Location& location) {
  if (is_comparison(op) && (is_f32_rounding(a, b) || is_f32_rounding(b, a))) a = b;
  const Scalar result =
      operate<Scalar>(op, {as_computed(a, DType::F64), as_computed(b, DType::F64)}, DType::F64, location);
  if (!is_integer(result.dtype())) return result;
  const auto written = [&] { return fmt::format("{} {} {}", to_string(a), name_of(op), to_string(b)); };
  if ((op == FloorDivide || op == Modulo) && !b.as_bool()) fail_input(location, "{} divides by zero", written());
  if ((op == ShiftLeft || op == ShiftRight) && is_negative(b))
    fail_input(location, "{} shifts by a negative count", written());
  if (std::abs(result.as_float() - estimate(op, a.as_float(), b.as_float(), result)) < 0x1p62) return result;
  fail_input(location, "{} overflows {}", written(), result.dtype() == DType::U64 ? "a u64" : "an i64");
}

Scalar on_scalars(Function function, std::vector<Scalar> operands, const Location& location) {
  for (Scalar& operand : operands) operand = as_computed(operand, DType::F64);
  // These two can fail where the operators that they are made of do.
  if (function == Function::CeilDiv) on_scalars(FloorDivide, operands[0], operands[1], location);
  if (operands[0].dtype() == DType::I64 && (function == Function::CeilDiv || function == Function::Abs))
    on_scalars(Subtract, Scalar::from_int(0), operands[0], location);
  return call(function, std::move(operands), DType::F64);
}

Term computed_term(const Datum& number) {
  const Term term = to_term(number);
  return is_float(term.dtype()) ? cast(term, DType::F64) : as_computed(term);
}

bool is_unlimited(Term term) { return term.range().low == std::numeric_limits<int64_t>::min(); }

// Shifts and masks by constants are written as the arithmetic that a Dim may hold.
Term on_terms(Operator op, Term a, Term b, const Location& location) {
  const int64_t right = b.as_int().value_or(-1);
  if (is_bounded(a) && b.dtype() == DType::I64 && right >= 0) {
    if (op == ShiftLeft && right < 63) return a * (int64_t{1} << right);
    if (op == ShiftRight && right < 63) return floor_div(a, int64_t{1} << right);
    if (op == BitAnd && right < kLargestBounded && std::has_single_bit<uint64_t>(right + 1))
      return floor_mod(a, right + 1);
  }
  return operate<Term>(op, {a, b}, DType::F64, location);
}

Datum on_ranged(Operator op, const Datum& a, const Datum& b, const Location& location) {
  const Term left = computed_term(a), right = computed_term(b), result = on_terms(op, left, right, location);
  if (constexpr int kDeepest = 1000; result.depth() > kDeepest)
    fail_input(location, "arithmetic on sizes nests more than {} deep", kDeepest);
  if (!is_integer(result.dtype())) return to_datum(result);
  const auto written = [&] { return fmt::format("{} {} {}", to_string(a), name_of(op), to_string(b)); };
  if ((op == FloorDivide || op == Modulo) && right.as_int() == 0) fail_input(location, "{} divides by zero", written());
  if ((op == ShiftLeft || op == ShiftRight) && right.dtype() == DType::I64 && right.range().high < 0)
    fail_input(location, "{} shifts by a negative count", written());
  const bool grows =
      op == Add || op == Subtract || op == Multiply || ((op == Power || op == ShiftLeft) && right.as_int());
  if (grows && is_unlimited(result) && !is_unlimited(left) && !is_unlimited(right))
    fail_input(location, "{} may overflow an i64", written());
  return to_datum(result);
}

Datum on_ranged(Function function, std::span<const Datum> operands, const Location& location) {
  Terms terms;
  for (const Datum& operand : operands) terms.push_back(computed_term(operand));
  if (function == Function::Select) {
    unify(std::span(terms).subspan(1), DType::F64);
    return to_datum(select(truth(terms[0]), terms[1], terms[2]));
  }
  if (function == Function::CeilDiv) {
    compute(FloorDivide, operands[0], operands[1], location);
    // Spelled as ceil_div spells a Dim, so that the two are equal.
    if (std::ranges::all_of(terms, is_bounded) && terms[1].range().low >= 0)
      return to_datum(floor_div(terms[0] + terms[1] - 1, terms[1]));
  }
  return to_datum(call(function, std::move(terms), DType::F64));
}

// The best of the terms, and its first position. A NaN beats every number.
std::array<Datum, 2> extreme(Operator better, std::span<const Datum> terms, const Location& location) {
  const auto is_nan = [&](const Datum& term) { return compute(Function::IsNan, {&term, 1}, location); };
  std::array<Datum, 2> best = {terms[0], Scalar::from_int(0)};
  for (int64_t i = 1; i < std::ssize(terms); ++i) {
    const Datum beats = compute(Or, is_nan(terms[i]), compute(better, terms[i], best[0], location), location);
    const Datum wins = compute(And, compute(Not, is_nan(best[0]), location), beats, location);
    if (is_always(wins, false)) continue;
    const std::array<Datum, 2> rival = {terms[i], Scalar::from_int(i)};
    for (size_t k = 0; k < best.size(); ++k) {
      best[k] = is_always(wins, true) ? rival[k] : compute(Function::Select, Data{wins, rival[k], best[k]}, location);
    }
  }
  return best;
}

}  // namespace

Datum compute(Operator op, const Datum& a, const Location& location) {
  const auto* number = a.as<Scalar>();
  if (op == Negate && !is_float(number ? number->dtype() : to_term(a).dtype()))
    return compute(Subtract, Scalar::from_int(0), a, location);
  if (number) return operate<Scalar>(op, {as_computed(*number, DType::F64)}, DType::F64, location);
  return to_datum(operate<Term>(op, {computed_term(a)}, DType::F64, location));
}

Datum compute(Operator op, const Datum& a, const Datum& b, const Location& location) {
  const Scalar *left = a.as<Scalar>(), *right = b.as<Scalar>();
  if (op != And && op != Or)
    return left && right ? Datum(on_scalars(op, *left, *right, location)) : on_ranged(op, a, b, location);
  if (left && right) return Scalar::from_bool(left->as_bool() == (op == And) ? right->as_bool() : left->as_bool());
  return to_datum(apply(op == And ? ScalarOp::And : ScalarOp::Or, truth(to_term(a)), truth(to_term(b))));
}

Datum compute(Function function, std::span<const Datum> operands, const Location& location) {
  std::vector<Scalar> numbers;
  for (const Datum& operand : operands) {
    if (!operand.as<Scalar>() || function == Function::Select) return on_ranged(function, operands, location);
    numbers.push_back(*operand.as<Scalar>());
  }
  return on_scalars(function, std::move(numbers), location);
}

Datum reduce(Reducer reducer, std::span<const Datum> terms, const Location& location) {
  if (reducer == Reducer::Sum || reducer == Reducer::Mean || reducer == Reducer::Prod) {
    const Operator op = reducer == Reducer::Prod ? Multiply : Add;
    Datum total = Scalar::from_int(op == Multiply ? 1 : 0);
    for (const Datum& term : terms) total = compute(op, total, term, location);
    return reducer == Reducer::Mean ? compute(Divide, total, Scalar::from_int(std::ssize(terms)), location) : total;
  }
  if (terms.empty()) fail_input(location, "{} of nothing has no value", name_of(reducer));
  const bool is_largest = reducer == Reducer::Max || reducer == Reducer::ArgMax;
  if (reducer == Reducer::ArgMax || reducer == Reducer::ArgMin)
    return extreme(is_largest ? Greater : Less, terms, location)[1];
  if (std::ranges::none_of(terms, [](const Datum& term) { return term.as<Ranged>() != nullptr; }))
    return extreme(is_largest ? Greater : Less, terms, location)[0];
  // A maximum tells the simplifier more than a select does.
  Terms values;
  for (const Datum& term : terms) values.push_back(computed_term(term));
  unify(values, DType::F64);
  return to_datum(fold(is_largest ? ScalarOp::Max : ScalarOp::Min, values));
}

Datum convert(const Datum& number, DType dtype) {
  const auto* fixed = number.as<Scalar>();
  if (!fixed) return to_datum(user_cast(to_term(number), dtype));
  return (is_small(dtype) ? user_cast(*fixed, dtype).value() : *fixed).to(dtype);
}

bool is_always(const Datum& number, bool holds) {
  return number.as<Scalar>() && number.as<Scalar>()->as_bool() == holds;
}

}  // namespace heddle::expr
