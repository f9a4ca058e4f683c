#include "codegen/cpu/extremes.h"

#include <cstdint>

namespace heddle::cpu {
namespace {

using loop::Expr;

// Reverses the order of the negative numbers. It is its own inverse.
Expr mirror_negatives(const Expr& bits) {
  const Expr sign = loop::apply(ScalarOp::Shr, {bits, loop::i32(31)});
  return loop::apply(ScalarOp::Xor, {bits, loop::apply(ScalarOp::And, {sign, loop::i32(INT32_MAX)})});
}

}  // namespace

std::optional<size_t> other_extreme(std::span<const Reduction> pass, size_t position) {
  const auto& [op, body] = pass[position];
  if (body.dtype() != DType::F32 || (op != ReduceOp::Min && op != ReduceOp::Max)) return std::nullopt;
  const ReduceOp opposite = op == ReduceOp::Min ? ReduceOp::Max : ReduceOp::Min;
  for (size_t other = 0; other < pass.size(); ++other) {
    if (pass[other].op == opposite && pass[other].body == body) return other;
  }
  return op == ReduceOp::Max && body.is(ScalarOp::Abs) ? std::optional(position) : std::nullopt;
}

Expr as_key(const Expr& value, bool is_magnitude) {
  const Expr bits = loop::bitcast(value, DType::I32);
  return is_magnitude ? bits : mirror_negatives(bits);
}

Expr from_keys(const Expr& own, const Expr& other) {
  const Expr other_end = loop::bitcast(mirror_negatives(other), DType::F32);
  return loop::select(loop::apply(ScalarOp::Ne, {other_end, other_end}), other_end,
                      loop::bitcast(mirror_negatives(own), DType::F32));
}

}  // namespace heddle::cpu
