#include "codegen/cpu/division.h"

#include <algorithm>
#include <optional>

#include "compiler/terms/linear.h"

namespace heddle::cpu {
namespace {

using loop::Expr;

struct Format {
  DType real, bits;
  double shifter;  // Adding it rounds to an integer, and leaves that in the lowest bits.
  int64_t reach;   // The most that a dividend's magnitude and a divisor may add up to.
};

constexpr Format kSingle{DType::F32, DType::I32, 0x1.8p23, int64_t{1} << 21};
constexpr Format kDouble{DType::F64, DType::I64, 0x1.8p52, int64_t{1} << 50};

// (x - (d - 1) / 2) / d is nearer to x // d than to any other integer, by a margin of 1 / 2d. Within the format's
// reach, the two roundings move it by less than that.
Expr quotient(const Format& format, const Expr& x, const Expr& divisor) {
  const auto number = [&](double value) { return loop::constant(value, {format.real}); };
  const Expr d = loop::cast(divisor, format.real), shifter = number(format.shifter);
  const Expr centred = loop::cast(x, format.real) - (d - number(1)) * number(0.5);
  const Expr shifted = centred * loop::apply(ScalarOp::Div, {number(1), d}) + shifter;
  const Expr bits =
      loop::apply(ScalarOp::Sub, {loop::bitcast(shifted, format.bits), loop::bitcast(shifter, format.bits)});
  return loop::cast(bits, x.dtype());
}

}  // namespace

Expr divide_by_reciprocal(loop::Builder& builder, Term term, const loop::Exprs& operands) {
  if (!term.is(ScalarOp::FloorDiv) && !term.is(ScalarOp::FloorMod)) return {};
  const std::optional<Dim> dim = divisor_of(term, term.op());
  if (!dim || dim->is_fixed()) return {};
  const Range range = term.operand(0).range();
  const int64_t reach = std::max(-range.low, range.high) + dim->high();
  if (reach > kDouble.reach) return {};

  const Expr &x = operands[0], &divisor = operands[1];
  Expr result = builder.let(quotient(x.lanes() > 1 && reach <= kSingle.reach ? kSingle : kDouble, x, divisor));
  if (term.is(ScalarOp::FloorMod)) result = x - result * divisor;
  if (dim->low() > 0) return result;
  // The term's range must hold even in a step that divides by zero.
  const Expr zero = loop::constant(0, divisor.type());
  return loop::select(loop::apply(ScalarOp::Eq, {divisor, zero}), zero, result);
}

}  // namespace heddle::cpu
