// Making terms, and simplifying them on the way. Every identity here holds for all values, NaN and -0 included.
#include "compiler/terms/term.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "compiler/terms/bounds.h"
#include "compiler/terms/linear.h"
#include "compiler/terms/term_node.h"
#include "runtime/support/error.h"

namespace heddle {
namespace {

using enum ScalarOp;

bool is_constant(Term term) { return term.kind() == TermKind::Constant; }
bool is_value(Term term, double value) {
  return is_constant(term) && term.value() == Scalar::from_float(value, term.dtype());
}
Term truth(bool value) { return Scalar::from_bool(value); }

Term raw_cast(Term term, DType dtype) { return intern({.kind = TermKind::Cast, .dtype = dtype, .operands = {term}}); }

// Whether a cast between integers cannot change its operand.
bool is_lossless(Term cast) {
  const Term from = cast.operand(0);
  if (is_float(from.dtype()) || is_storage_only(from.dtype()) || from.dtype() == DType::U64 ||
      !is_integer(cast.dtype()))
    return false;
  return cast.dtype() != DType::U64 && from.range().low == cast.range().low && from.range().high == cast.range().high;
}

bool is_spelled_out(ScalarOp op, DType dtype) { return is_float(dtype) ? op == FloorDiv || op == FloorMod : op == Pow; }

// Square and multiply. A negative exponent gives the truncated reciprocal.
Term integer_power(Term base, Term exponent) {
  const Term one = constant_like(base, 1);
  Term result = one, square = base;
  const int bits = bits_of(base.dtype()) - (is_signed_integer(base.dtype()) ? 1 : 0);
  for (int bit = 0; bit < bits && (bit == 63 || exponent.range().high >> bit > 0); ++bit) {
    result = result * select(ne(apply(Shr, exponent, bit) & 1, 0), square, one);
    square = square * square;
  }
  return select(lt(exponent, 0), one / select(eq(apply(Abs, base), 1), select(ne(exponent & 1, 0), base, one), 0),
                result);
}

Term float_floor_mod(Term a, Term b) {
  const Term rest = apply(Rem, a, b);
  return select(ne(rest, 0) & ne(lt(rest, 0), lt(b, 0)), rest + b, rest);
}

// The quotient that goes with that remainder, as in Python: 1 // 0.1 is 9, though 1 / 0.1 rounds to 10.
Term float_floor_div(Term a, Term b) {
  const Term quotient = apply(Round, (a - float_floor_mod(a, b)) / b);
  return select(is_nan(quotient - quotient), apply(Floor, a / b), quotient);
}

std::optional<Term> simplify_floats(ScalarOp op, Term a, Term b) {
  if (op == FloorDiv) return float_floor_div(a, b);
  if (op == FloorMod) return float_floor_mod(a, b);
  if (op == Mul && is_value(a, 1)) return b;
  if (!is_constant(b)) return std::nullopt;
  if ((op == Mul || op == Div || op == Pow) && is_value(b, 1)) return a;
  if ((op == Add && is_value(b, -0.0)) || (op == Sub && is_value(b, 0))) return a;
  if (op == Pow && is_value(b, 2)) return a * a;
  if (op == Pow && is_value(b, 3)) return a * a * a;
  if (op == Pow && is_value(b, -1)) return 1 / a;
  int exponent = 0;
  if (op == Div && std::abs(std::frexp(b.value().as_float(), &exponent)) == 0.5 && std::abs(exponent) < 126) {
    return a * constant_like(b, 1 / b.value().as_float());
  }
  return std::nullopt;
}

std::optional<Term> decide_by_range(ScalarOp op, Term a, Term b) {
  if (a.dtype() == DType::U64) return std::nullopt;
  const Range x = a.range(), y = b.range();
  if (op == Lt && (x.high < y.low || x.low >= y.high)) return truth(x.high < y.low);
  if (op == Le && (x.high <= y.low || x.low > y.high)) return truth(x.high <= y.low);
  if ((op == Eq || op == Ne) && (x.high < y.low || y.high < x.low)) return truth(op == Ne);
  if ((op == Min || op == Max) && (x.high <= y.low || y.high <= x.low)) return (x.high <= y.low) == (op == Min) ? a : b;
  if (op == Abs && x.low >= 0) return a;
  if ((op == Div || op == Rem) && x.low >= 0 && y.low > 0) return apply(op == Div ? FloorDiv : FloorMod, a, b);
  return std::nullopt;
}

// The same for bounded terms that depend on sizes, whose ranges overlap though one is never above the other.
std::optional<Term> decide_by_sizes(ScalarOp op, Term a, Term b) {
  if ((op == Div || op == Rem) && b.range().low >= 0 && is_never_negative(a)) {
    return apply(op == Div ? FloorDiv : FloorMod, a, b);
  }
  if (op != Min && op != Max && !is_comparison(op)) return std::nullopt;
  const Term gap = b - a;
  const bool is_below = is_never_negative(gap - 1), is_above = is_never_negative(-gap - 1);
  const bool is_at_most = is_below || is_never_negative(gap), is_at_least = is_above || is_never_negative(-gap);
  if (op == Lt && (is_below || is_at_least)) return truth(is_below);
  if (op == Le && (is_at_most || is_above)) return truth(is_at_most);
  if ((op == Eq || op == Ne) && (is_below || is_above)) return truth(op == Ne);
  if ((op == Eq || op == Ne) && is_at_most && is_at_least) return truth(op == Eq);
  if ((op == Min || op == Max) && (is_at_most || is_at_least)) return is_at_most == (op == Min) ? a : b;
  return std::nullopt;
}

std::optional<Term> simplify_integers(ScalarOp op, std::span<const Term> operands) {
  const Term a = operands.front(), b = operands.back();
  if (op == Pow) return integer_power(a, b);
  if (op == Not && a.is(Not)) return a.operand(0);
  if (is_comparison(op) && a == b) return truth(op == Eq || op == Le);
  if (a.dtype() == DType::Bool && (op == And || op == Or)) {
    if (is_constant(a)) return a.value().as_bool() == (op == And) ? b : a;
    if (is_constant(b) || a == b) return a == b || b.value().as_bool() == (op == And) ? a : b;
  }
  if (const auto decided = decide_by_range(op, a, b)) return decided;
  if (std::ranges::all_of(operands, is_bounded)) {
    if (const auto decided = a.is_ranged() || b.is_ranged() ? decide_by_sizes(op, a, b) : std::nullopt) return decided;
    if (const auto canonical = simplify_index_arithmetic(op, operands)) return canonical;
  }
  if ((op == Add && is_value(a, 0)) || (op == Mul && is_value(a, 1))) return b;
  if ((op == Add || op == Sub || op == Shl || op == Shr) && is_value(b, 0)) return a;
  if ((op == Mul || op == Div || op == FloorDiv) && is_value(b, 1)) return a;
  return std::nullopt;
}

std::optional<Term> simplify(ScalarOp op, std::span<const Term> operands) {
  const Term a = operands.front(), b = operands.back();
  if (op == Select) {
    if (is_constant(a)) return a.value().as_bool() ? operands[1] : b;
    return operands[1] == b ? std::optional(b) : std::nullopt;
  }
  if (is_constant(a) && is_constant(b) && !is_spelled_out(op, a.dtype())) {
    return Term(evaluate(op, std::span<const Scalar>(std::array{a.value(), b.value()}).first(operands.size())));
  }
  if ((op == Min || op == Max) && a == b) return a;
  return is_float(a.dtype()) ? simplify_floats(op, a, b) : simplify_integers(op, operands);
}

Term widened_read(TermKey key) {
  for (const Term subscript : key.operands) HEDDLE_ASSERT(subscript.dtype() == DType::I64);
  const Term element = intern(std::move(key));
  return cast(element, widened(element.dtype()));
}

}  // namespace

Term::Term(int64_t value) : Term(Scalar::from_int(value)) {}

Term::Term(Dim dim) : Term(dim.is_fixed() ? Term(dim.value_) : Term(dim.node_)) {}

Term::Term(Scalar value) {
  const DType dtype = widened(value.dtype());
  *this = intern({.kind = TermKind::Constant, .dtype = dtype, .value = value.to(dtype)});
}

Term index(int id, Dim extent) {
  return extent == 1 ? Term(0) : intern({.kind = TermKind::Index, .dtype = DType::I64, .id = id, .extent = extent});
}

Terms indices(const Dims& extents, int first_id) {
  Terms result;
  for (const Dim extent : extents) result.push_back(index(first_id++, extent));
  return result;
}

Term read(int input, DType dtype, const Terms& subscripts) {
  return widened_read({.kind = TermKind::Read, .dtype = dtype, .id = input, .operands = subscripts});
}

Term read(ValueId value, DType dtype, const Terms& subscripts) {
  const int id = static_cast<int>(value);
  return widened_read({.kind = TermKind::Read, .dtype = dtype, .reads_value = true, .id = id, .operands = subscripts});
}

Term local(int id, DType dtype) { return intern({.kind = TermKind::Local, .dtype = dtype, .id = id}); }

Term cast(Term term, DType dtype) {
  if (is_constant(term)) return term.value().to(dtype);
  if (is_storage_only(term.dtype())) return cast(raw_cast(term, widened(term.dtype())), dtype);
  if (term.dtype() == dtype) return term;
  if (term.kind() == TermKind::Cast) {
    if (is_storage_only(dtype) && term.operand(0).dtype() == dtype) return term;
    if (is_lossless(term)) return cast(term.operand(0), dtype);
  }
  const Term result = raw_cast(term, dtype);
  return is_storage_only(dtype) ? raw_cast(result, widened(dtype)) : result;
}

Term checked(Term subscript, Dim extent, int site) {
  subscript = cast(subscript, DType::I64);
  if (is_within(subscript, extent)) return subscript;
  return intern(
      {.kind = TermKind::Checked, .dtype = DType::I64, .id = site, .extent = extent, .operands = {subscript}});
}

Term apply(ScalarOp op, std::span<const Term> given) {
  HEDDLE_ASSERT(std::ssize(given) == info(op).arity);
  Terms operands(given.begin(), given.end());
  Term& a = operands[op == Select ? 1 : 0];
  Term& b = operands.back();
  if (a.dtype() != b.dtype()) {
    const bool a_adapts = is_constant(a) && a.dtype() == DType::I64;
    HEDDLE_ASSERT(a_adapts || (is_constant(b) && b.dtype() == DType::I64));
    (a_adapts ? a : b) = a_adapts ? cast(a, b.dtype()) : cast(b, a.dtype());
  }
  HEDDLE_ASSERT(op != Select || operands[0].dtype() == DType::Bool);
  HEDDLE_ASSERT(is_float(b.dtype()) ? op < And || op > Shr : !is_float_only(op) || op == Pow);
  if (const auto simpler = simplify(op, operands)) return *simpler;

  const DType dtype = is_comparison(op) ? DType::Bool : b.dtype();
  const Term term = intern({.kind = TermKind::Apply, .dtype = dtype, .op = op, .operands = std::move(operands)});
  const bool is_known = term.range().low == term.range().high && !term.has(TermKind::Checked);
  return is_known ? Term(Scalar::from_int(term.range().low, dtype)) : term;
}

Scalar apply_to_constants(ScalarOp op, std::span<const Scalar> operands) {
  if (!is_spelled_out(op, operands[0].dtype())) return evaluate(op, operands);
  return apply(op, operands[0], operands[1]).value();
}

Term apply(ScalarOp op, Term a) { return apply(op, std::span<const Term>(&a, 1)); }
Term apply(ScalarOp op, Term a, Term b) { return apply(op, std::span<const Term>(std::array{a, b})); }
Term select(Term condition, Term if_true, Term if_false) {
  return apply(Select, std::span<const Term>(std::array{condition, if_true, if_false}));
}

Term flatten(const Terms& subscripts, const Dims& shape) {
  HEDDLE_ASSERT(subscripts.size() == shape.size());
  const Dims strides = strides_of(shape);
  Term offset = 0;
  for (size_t axis = shape.size(); axis-- > 0;) offset = offset + subscripts[axis] * strides[axis];
  return offset;
}

Terms unflatten(Term offset, const Dims& shape) {
  const Dims strides = strides_of(shape);
  Terms subscripts;
  bool leading = true;  // The first axis that moves needs no modulo, since the offset is in range.
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) {
      subscripts.emplace_back(0);
      continue;
    }
    const Term quotient = floor_div(offset, strides[axis]);
    subscripts.push_back(leading ? quotient : floor_mod(quotient, shape[axis]));
    leading = false;
  }
  return subscripts;
}

}  // namespace heddle
