#include "codegen/cpu/round_trips.h"

#include <cmath>

#include "compiler/terms/integers.h"

namespace heddle::cpu {
namespace {

// A term as another plus a small whole number, which may be 0.
struct Shifted {
  Term term;
  double shift = 0;
};

Shifted as_shifted(Term term) {
  constexpr double kLargestShift = 1 << 16;
  if (!(term.is(ScalarOp::Add) || term.is(ScalarOp::Sub)) || term.operand(1).kind() != TermKind::Constant)
    return {term};
  const double number = term.operand(1).value().to(DType::F64).as_float();
  if (number != std::floor(number) || std::abs(number) > kLargestShift) return {term};
  return {term.operand(0), term.is(ScalarOp::Add) ? number : -number};
}

Term keep_as_float(Term term) {
  if (term.kind() != TermKind::Cast || term.dtype() != DType::F32) return term;
  auto [byte, centring] =
      term.operand(0).dtype() == DType::I32 ? as_shifted(term.operand(0)) : Shifted{term.operand(0)};
  if (byte.kind() == TermKind::Cast && byte.dtype() == DType::I32) byte = byte.operand(0);
  if (byte.kind() != TermKind::Cast || !is_byte(byte.dtype())) return term;
  const auto [rounded, zero_point] = as_shifted(byte.operand(0));
  if (!rounded.is(ScalarOp::Round) || rounded.dtype() != DType::F32) return term;

  const auto number = [&](double value) { return constant_like(term, value); };
  const Term v = rounded.operand(0);
  const Term low = number(static_cast<double>(Scalar::lowest(byte.dtype()).as_int()) - zero_point);
  const Term high = number(static_cast<double>(Scalar::highest(byte.dtype()).as_int()) - zero_point);
  // Each of these is one instruction. The first turns a NaN into the lowest byte, which is right for a u8.
  Term clamped = select(lt(low, v), v, low);
  clamped = select(lt(clamped, high), clamped, high);
  if (byte.dtype() == DType::I8) clamped = select(is_nan(v), number(-zero_point), clamped);
  constexpr double kRounder = 0x1.8p23;
  return clamped + number(kRounder) - number(kRounder - zero_point - centring);
}

// A byte changes its sign by way of an i32, and wraps as it would have in 8 bits.
Term keep_as_byte(Term term) {
  if (term.kind() != TermKind::Cast || !is_byte(term.dtype()) || term.operand(0).dtype() != DType::I32) return term;
  const auto [wide, shift] = as_shifted(term.operand(0));
  if (wide.kind() != TermKind::Cast || !is_byte(wide.operand(0).dtype())) return term;
  return cast(wide.operand(0), term.dtype()) + static_cast<int64_t>(shift);
}

}  // namespace

std::vector<Store> without_round_trips(std::vector<Store> stores) {
  for (Store& store : stores) store.value = transform(transform(store.value, keep_as_float), keep_as_byte);
  return stores;
}

}  // namespace heddle::cpu
