#include "compiler/ops/custom/compute/arithmetic.h"

#include <algorithm>
#include <array>

namespace heddle::compute {
namespace {

using enum Operator;

struct Meaning {
  Operator written;
  ScalarOp op;
  bool swaps = false;
};

constexpr Meaning kMeanings[] = {
    {Negate, ScalarOp::Neg},       {Invert, ScalarOp::Not},
    {Equal, ScalarOp::Eq},         {NotEqual, ScalarOp::Ne},
    {Less, ScalarOp::Lt},          {LessEqual, ScalarOp::Le},
    {Greater, ScalarOp::Lt, true}, {GreaterEqual, ScalarOp::Le, true},
    {BitOr, ScalarOp::Or},         {BitXor, ScalarOp::Xor},
    {BitAnd, ScalarOp::And},       {ShiftLeft, ScalarOp::Shl},
    {ShiftRight, ScalarOp::Shr},   {Add, ScalarOp::Add},
    {Subtract, ScalarOp::Sub},     {Multiply, ScalarOp::Mul},
    {Divide, ScalarOp::Div},       {FloorDivide, ScalarOp::FloorDiv},
    {Modulo, ScalarOp::FloorMod},  {Power, ScalarOp::Pow},
};

void cast_all(std::span<Term> terms, DType dtype) {
  for (Term& term : terms) term = cast(term, dtype);
}

void unify_as_numbers(std::span<Term> terms, DType real) {
  cast_all(terms, std::ranges::any_of(terms, is_float, &Term::dtype) ? real : DType::I64);
}

Term is_among(Term term, std::span<const Term> items, DType real) {
  Terms matches = {Scalar::from_bool(false)};
  for (const Term item : items) {
    std::array pair = {term, item};
    unify_as_numbers(pair, real);
    matches.push_back(eq(pair[0], pair[1]));
  }
  return fold(ScalarOp::Or, matches);
}

}  // namespace

Term truth(Term term) { return term.dtype() == DType::Bool ? term : ne(term, 0); }

Term as_computed(Term term) { return is_integer(term.dtype()) ? cast(term, DType::I64) : term; }

void unify(std::span<Term> terms, DType real) {
  if (std::ranges::count(terms, DType::Bool, &Term::dtype) != std::ssize(terms)) unify_as_numbers(terms, real);
}

Term operate(const Expression& operation, Terms operands, DType real) {
  const Operator op = operation.op;
  if (op == Not) return ~truth(operands[0]);
  if (op == In) return is_among(operands[0], std::span(operands).subspan(1), real);
  const bool is_logical = op == Invert || (op >= BitOr && op <= BitAnd);
  if ((is_logical || op == ShiftLeft || op == ShiftRight) && std::ranges::any_of(operands, is_float, &Term::dtype)) {
    fail_input(operation.location, "'{}' takes integers, found a float", name_of(op));
  }
  const Term exponent = operands.back();
  if (op == Divide || (op == Power && !exponent.has(TermKind::Read) && exponent.range().low < 0)) {
    cast_all(operands, real);
  } else if (is_logical) {
    unify(operands, real);
  } else {
    unify_as_numbers(operands, real);
  }
  const Meaning& meaning = *std::ranges::find(kMeanings, op, &Meaning::written);
  if (meaning.swaps) std::swap(operands[0], operands[1]);
  return apply(meaning.op, std::span<const Term>(operands));
}

Term call(Function function, Terms operands, DType real) {
  unify_as_numbers(operands, real);
  const Term a = operands.front(), b = operands.back();
  if (function == Function::CeilDiv) return -floor_div(-a, b);
  if (function == Function::IsNan) return is_nan(a);
  if (function == Function::Sigmoid) return 1 / (1 + apply(ScalarOp::Exp, -cast(a, real)));
  const ScalarOp op = *info(function).op;
  if (!is_float(a.dtype()) && (op == ScalarOp::Floor || op == ScalarOp::Ceil || op == ScalarOp::Round)) return a;
  if (is_float_only(op)) cast_all(operands, real);
  return apply(op, std::span<const Term>(operands));
}

Term fold(ScalarOp op, std::span<const Term> terms) {
  const size_t half = (terms.size() + 1) / 2;
  return terms.size() == 1 ? terms[0] : apply(op, fold(op, terms.first(half)), fold(op, terms.subspan(half)));
}

}  // namespace heddle::compute
