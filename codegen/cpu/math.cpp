// Unless noted, the polynomials are minimax fits of the functions' relative errors, with coefficients rounded to f32.
#include "codegen/cpu/math.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "codegen/loop/builder.h"

namespace heddle::cpu {
namespace {

using loop::Expr;
using loop::less;

// (expm1(r) - r) / r^2 for |r| <= ln(2) / 2.
constexpr std::array kExp = {0.49999997, 0.166665465, 0.0416674353, 0.00836625881, 0.00138706458};
// (log1p(f) - f) / f^2 for 1 + f in [sqrt(1/2), sqrt(2)].
constexpr std::array kLog = {-0.499999911, 0.333339483, -0.250017852, 0.199621573,
                             -0.165700302, 0.149167627, -0.143098682, 0.0874053761};
// Each of these functions is u / sqrt(1 + u^2), which damps an error in u more and more as u grows.
// For erf: u / x - 1, in x^2, for |x| <= 4.
constexpr std::array kErf = {0.128379166,    0.342222452,    0.0804578364,  0.0126527781,    0.00137986871,
                             0.000146158229, 6.25495295e-06, 2.0621444e-06, -1.38117315e-07, 1.36312357e-08};
// For tanh, u is sinh: (u - x) / x^3, in x^2, for |x| <= 10.
constexpr std::array kTanh = {0.166666627, 0.0083334418, 0.000198340567, 2.77314643e-06, 2.3332877e-08, 2.28090713e-10};

// (sin(r) - r) / r^3, in r^2. These are Taylor's, and stay f64: for |r| <= pi / 2 they leave out a hundredth of an ulp.
constexpr std::array kSin = {-1.0 / 6, 1.0 / 120, -1.0 / 5040, 1.0 / 362880, -1.0 / 39916800, 1.0 / 6227020800};

// The first parts have so few bits that their multiples are exact.
constexpr double kPiHigh = 0x1.921fb54p1, kPiLow = 0x1.10b4611a62633p-29;
constexpr double kLn2High = 0.693359375, kLn2Low = std::numbers::ln2 - kLn2High;
constexpr int kFractionBits = 23, kBias = 127;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

class Functions {
 public:
  Functions(loop::Builder& builder, const Target& target, int lanes)
      : builder_(builder), target_(target), lanes_(lanes) {}

  // 2^n is applied in two halves, so that results overflow and become subnormal as they should. At the lower clamp a
  // half is exactly zero, which spares masked scores the slow path that some CPUs take on underflow.
  Expr exp(const Expr& x) {
    const auto [rest, exponent] = reduce(at_most(at_least(x, -176), 89), 2 * kBias);
    const Expr half = let(shift_left(shift_right(exponent, 1)));
    const Expr first = let(as_float(half)), second = as_float(loop::apply(ScalarOp::Sub, {shift_left(exponent), half}));
    return mad(rest, first, first) * second;
  }

  // At the clamp the scale is zero.
  Expr exp_of_negative(const Expr& x) {
    const auto [rest, exponent] = reduce(at_least(x, -88), kBias);
    const Expr scale = let(as_float(shift_left(exponent)));
    return mad(rest, scale, scale);
  }

  // Past the fits' ends u goes on growing, and the results are 1.
  Expr tanh(const Expr& given) {
    const Expr x = at_most(at_least(given, -16), 16), square = let(x * x);
    return saturate(mad(x * square, polynomial(square, kTanh), x));
  }

  Expr erf(const Expr& given) {
    const Expr x = at_most(at_least(given, -6), 6);
    return saturate(mad(x, polynomial(let(x * x), kErf), x));
  }

  Expr log(const Expr& x) {
    constexpr int64_t kRootOfHalf = 0x3F3504F3;
    const Expr tiny = let(less(x, number(std::numeric_limits<float>::min())));
    const Expr bits = let(as_bits(loop::select(tiny, x * number(1 << kFractionBits), x)));
    const Expr power = let(shift_right(loop::apply(ScalarOp::Sub, {bits, integer(kRootOfHalf)}), kFractionBits));
    const Expr f = let(as_float(loop::apply(ScalarOp::Sub, {bits, shift_left(power)})) - number(1));
    const Expr n = let(loop::cast(power, DType::F32) - loop::select(tiny, number(kFractionBits), number(0)));
    const Expr small = mad(f * f, polynomial(f, kLog), n * number(kLn2Low)) + f;
    const Expr finite = loop::select(less(x, number(kInfinity)), mad(n, number(kLn2High), small), x);
    const Expr special = loop::select(loop::apply(ScalarOp::Eq, {x, number(0)}), number(-kInfinity),
                                      number(std::numeric_limits<double>::quiet_NaN()));
    return loop::select(less(number(0), x), finite, special);
  }

  // Half of 2^n is taken, since all of it may overflow where the result doesn't.
  Expr expm1(const Expr& x) {
    const auto [rest, exponent] = reduce(at_most(at_least(x, -20), 89), kBias - 1);
    const Expr half = let(as_float(shift_left(exponent)));
    return unless_tiny(x, mad(rest, half, half - number(0.5)) * number(2));
  }

  // The second term makes up for the rounding of 1 + x.
  Expr log1p(const Expr& x) {
    const Expr sum = let(x + number(1)), whole = let(log(sum));
    const Expr corrected = whole + loop::apply(ScalarOp::Div, {x - (sum - number(1)), sum});
    return unless_tiny(x, loop::select(less(magnitude(whole), number(kInfinity)), corrected, whole));
  }

  Expr sin(const Expr& x) { return unless_tiny(x, wave(ScalarOp::Sin, x, 0)); }
  Expr cos(const Expr& x) { return wave(ScalarOp::Cos, x, 0.5); }

 private:
  // sin(x + phase * pi), computed in f64. Past 2^24 the two parts of pi are too few, and libm takes over.
  Expr wave(ScalarOp op, const Expr& x, double phase) {
    const auto wide = [&](double value) { return loop::constant(value, {DType::F64, lanes_}); };
    const Expr angle = let(loop::cast(x, DType::F64)), rounder = wide(0x1.8p52);
    const Expr shifted = let(mad(angle, wide(std::numbers::inv_pi), wide(phase)) + rounder);
    const Expr n = let(shifted - rounder - wide(phase));
    const Expr r = let(mad(n, wide(-kPiLow), mad(n, wide(-kPiHigh), angle))), square = let(r * r);
    const Expr value = mad(r * square, polynomial(square, kSin), r);
    const Expr sign =
        loop::apply(ScalarOp::Shl, {loop::bitcast(shifted, DType::I64), loop::broadcast(loop::i64(63), lanes_)});
    const Expr bits = loop::apply(ScalarOp::Xor, {loop::bitcast(value, DType::I64), sign});
    const Expr result = builder_.variable(loop::cast(loop::bitcast(bits, DType::F64), DType::F32));
    const Expr is_large = let(less(number(0x1p24), magnitude(x)));
    builder_.when(loop::reduce(ReduceOp::Max, is_large),
                  [&] { builder_.assign(result, loop::select(is_large, loop::apply(op, {x}), result)); });
    return let(result);
  }

  // For functions that round to x itself near zero. This keeps subnormals, and the sign of zero.
  Expr unless_tiny(const Expr& x, const Expr& value) const {
    return loop::select(less(magnitude(x), number(0x1p-25)), x, value);
  }
  static Expr magnitude(const Expr& x) { return loop::apply(ScalarOp::Abs, {x}); }

  // exp(x) = (1 + rest) * 2^n, and the low bits of `exponent` hold n + bias.
  struct Reduced {
    Expr rest, exponent;
  };

  Reduced reduce(const Expr& x, int bias) {
    // Adding this rounds to an integer.
    const Expr rounder = number(0x1.8p23 + bias);
    const Expr shifted = let(mad(x, number(std::numbers::log2e), rounder));
    const Expr n = let(shifted - rounder);
    const Expr r = let(mad(n, number(-kLn2Low), mad(n, number(-kLn2High), x)));
    return {let(mad(r * r, polynomial(r, kExp), r)), let(as_bits(shifted))};
  }

  Expr saturate(const Expr& value) {
    const Expr u = let(value);
    return loop::apply(ScalarOp::Div, {u, loop::apply(ScalarOp::Sqrt, {mad(u, u, number(1))})});
  }

  // Taking the terms in pairs halves the chain of instructions, whose length is what limits these functions.
  Expr polynomial(const Expr& x, std::span<const double> coefficients) {
    const Expr square = let(x * x);
    Expr sum;
    for (size_t pair = (coefficients.size() + 1) / 2; pair-- > 0;) {
      Expr low = loop::constant(coefficients[2 * pair], x.type());
      if (2 * pair + 1 < coefficients.size()) low = mad(x, loop::constant(coefficients[2 * pair + 1], x.type()), low);
      sum = sum ? mad(sum, square, low) : low;
    }
    return sum;
  }

  // These two keep a NaN, and are one instruction each.
  Expr at_most(const Expr& x, double high) { return let(loop::select(less(number(high), x), number(high), x)); }
  Expr at_least(const Expr& x, double low) { return let(loop::select(less(x, number(low)), number(low), x)); }

  Expr let(const Expr& value) { return builder_.let(value); }
  Expr number(double value) const { return loop::f32(value, lanes_); }
  Expr integer(int64_t value) const { return loop::constant(Scalar::from_int(value, DType::I32), lanes_); }
  Expr mad(const Expr& a, const Expr& b, const Expr& c) const { return multiply_add(target_, a, b, c); }
  Expr shift_left(const Expr& bits) const { return loop::apply(ScalarOp::Shl, {bits, integer(kFractionBits)}); }
  Expr shift_right(const Expr& bits, int count) const { return loop::apply(ScalarOp::Shr, {bits, integer(count)}); }
  static Expr as_bits(const Expr& x) { return loop::bitcast(x, DType::I32); }
  static Expr as_float(const Expr& bits) { return loop::bitcast(bits, DType::F32); }

  loop::Builder& builder_;
  const Target& target_;
  int lanes_;
};

constexpr std::pair<ScalarOp, Expr (Functions::*)(const Expr&)> kFunctions[] = {
    {ScalarOp::Exp, &Functions::exp}, {ScalarOp::Log, &Functions::log},     {ScalarOp::Tanh, &Functions::tanh},
    {ScalarOp::Erf, &Functions::erf}, {ScalarOp::Expm1, &Functions::expm1}, {ScalarOp::Log1p, &Functions::log1p},
    {ScalarOp::Sin, &Functions::sin}, {ScalarOp::Cos, &Functions::cos},
};

// Against a constant, one comparison keeps a NaN, and x86 has that as one instruction. Only a zero needs more: adding
// it turns the other zero into it.
Expr expand_bound(loop::Builder& builder, const Expr& expr) {
  const Expr& bound = expr->operands[1];
  if (bound->kind != loop::ExprKind::Constant) return expr;
  const double limit = bound->value.as_float();
  if (std::isnan(limit) || (limit == 0 && std::signbit(limit))) return expr;
  const Expr x = builder.let(expr->operands[0]);
  if (expr->op == ScalarOp::Min) return loop::select(loop::apply(ScalarOp::Lt, {bound, x}), bound, x);
  const Expr larger = loop::select(loop::apply(ScalarOp::Lt, {x, bound}), bound, x);
  return limit == 0 ? loop::apply(ScalarOp::Add, {larger, bound}) : larger;
}

}  // namespace

bool has_fma(const Target& target) { return std::ranges::count(target.cpu_features, "fma") > 0; }

Expr multiply_add(const Target& target, const Expr& a, const Expr& b, const Expr& c) {
  if (is_float(c.dtype()) && has_fma(target)) return loop::fma(a, b, c);
  return loop::apply(ScalarOp::Add, {loop::apply(ScalarOp::Mul, {a, b}), c});
}

Expr exp_of_negative(loop::Builder& builder, const Target& target, const Expr& x) {
  return builder.let(Functions(builder, target, x.lanes()).exp_of_negative(builder.let(x)));
}

loop::Function expand_math(loop::Function function, const Target& target) {
  return loop::mutate(std::move(function), [&](loop::Builder& builder, const Expr& expr) {
    if (expr->kind != loop::ExprKind::Apply || expr.dtype() != DType::F32) return expr;
    if (expr->op == ScalarOp::Min || expr->op == ScalarOp::Max) return expand_bound(builder, expr);
    for (const auto& [op, expand] : kFunctions) {
      if (op == expr->op) return (Functions(builder, target, expr.lanes()).*expand)(builder.let(expr->operands[0]));
    }
    return expr;
  });
}

}  // namespace heddle::cpu
