#include "codegen/cpu/dots.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>
#include <vector>

#include "codegen/cpu/math.h"
#include "runtime/support/error.h"

namespace heddle::cpu {
namespace {

using loop::Expr;
using loop::Intrinsic;

// The lanes of the narrowest register.
constexpr int kFewestDotLanes = 4;

// The even or the odd bytes of some words, each widened to an i16 as `dtype`'s sign says.
Expr alternate_bytes(const Expr& words, DType dtype, bool takes_odd) {
  const Expr halves = loop::bitcast(words, dtype), byte = loop::constant(8, {dtype});
  const Expr upper = takes_odd ? halves : loop::apply(ScalarOp::Shl, {halves, byte});
  return loop::bitcast(loop::apply(ScalarOp::Shr, {upper, byte}), DType::I32);
}

// The four products in each word, summed, on a CPU with no VNNI.
Expr multiply_bytes(const Target& target, const Expr& a, const Expr& b) {
  // Only the first level, with the narrowest registers, lacks pmaddubsw.
  if (target.cpu.dot_lanes > kFewestDotLanes) {
    const Expr ones = loop::constant(0x10001, a.type());
    return loop::call(Intrinsic::MultiplyPairs, {loop::call(Intrinsic::MultiplyBytePairs, {a, b}), ones});
  }
  const auto half = [&](bool is_odd) {
    return loop::call(Intrinsic::MultiplyPairs,
                      {alternate_bytes(a, DType::U16, is_odd), alternate_bytes(b, DType::I16, is_odd)});
  };
  return loop::apply(ScalarOp::Add, {half(false), half(true)});
}

Expr add_in_register(const Target& target, Dot dot, const Expr& a, const Expr& b, const Expr& sums) {
  if (dot == Dot::Bf16s) return loop::call(Intrinsic::AddBf16Products, {sums, a, b});
  if (dot == Dot::Bytes && target.cpu.has_byte_dots) return loop::call(Intrinsic::AddByteProducts, {sums, a, b});
  const Expr products = dot == Dot::Bytes ? multiply_bytes(target, a, b) : loop::call(Intrinsic::MultiplyPairs, {a, b});
  // Unpinned, LLVM would regroup the additions of several steps, and run out of registers.
  return loop::call(Intrinsic::Pin, {loop::apply(ScalarOp::Add, {sums, products})});
}

}  // namespace

Dot dot_of(const ContractionKernel& kernel, const Target& target) {
  const Term panels = kernel.b_is_packed ? read_under(kernel.b) : Term();
  if (!panels) return exact_dot(kernel.a, kernel.b, target.cpu.has_byte_dots);
  const auto column = [&](int n) { return substitute(panels.operand(0), {Term(), Term(), n}); };
  const std::optional<int64_t> steps = (column(1) - column(0)).as_int();
  if (steps == steps_of(Dot::Bytes)) return Dot::Bytes;
  if (steps != steps_of(Dot::Shorts)) return Dot::Single;
  return is_float(panels.dtype()) ? Dot::Bf16s : Dot::Shorts;
}

const char* dot_note(Dot dot) {
  switch (dot) {
    case Dot::Single: return "";
    case Dot::Shorts: return " pairs";
    case Dot::Bytes: return " bytes";
    case Dot::Bf16s: return " bf16 pairs";
  }
  HEDDLE_UNREACHABLE();
}

DType left_dtype(Dot dot, DType sum) {
  switch (dot) {
    case Dot::Single: return sum;
    case Dot::Shorts: return DType::I16;
    case Dot::Bytes: return DType::U8;
    case Dot::Bf16s: return DType::BF16;
  }
  HEDDLE_UNREACHABLE();
}

Term read_under(Term operand) {
  while (operand.kind() == TermKind::Cast) operand = operand.operand(0);
  return operand.kind() == TermKind::Read ? operand : Term();
}

Expr add_products(const Target& target, Dot dot, const Expr& a, const Expr& b, const Expr& sums) {
  if (dot == Dot::Single) return multiply_add(target, a, b, sums);
  const int lanes = std::clamp<int>(std::bit_ceil<unsigned>(sums.lanes()), kFewestDotLanes, target.cpu.dot_lanes);
  loop::Exprs registers;
  for (int first = 0; first < sums.lanes(); first += lanes) {
    std::vector<int> picks(lanes);
    for (int lane = 0; lane < lanes; ++lane) picks[lane] = (first + lane) % sums.lanes();
    const auto part = [&](const Expr& whole) {
      return whole.lanes() == 1 ? loop::broadcast(whole, lanes) : loop::shuffle({whole}, picks);
    };
    registers.push_back(add_in_register(target, dot, part(a), part(b), part(sums)));
  }
  return loop::slice(join_vectors(registers), 0, sums.lanes());
}

Expr join_vectors(loop::Exprs parts) {
  if (parts.size() <= 2) return loop::concat(std::move(parts));
  const auto middle = parts.begin() + std::ssize(parts) / 2;
  return loop::concat({join_vectors({parts.begin(), middle}), join_vectors({middle, parts.end()})});
}

}  // namespace heddle::cpu
