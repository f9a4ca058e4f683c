#include "codegen/cpu/pairs.h"

#include <algorithm>
#include <utility>

namespace heddle::cpu {
namespace {

bool fits_i16(Term term) {
  return std::in_range<int16_t>(term.range().low) && std::in_range<int16_t>(term.range().high);
}

Term paired(Term operand, Dim steps) {
  const Term first = index(ContractionKernel::kK, ceil_div(steps, 2)) * 2;
  const auto at = [&](Term k) { return substitute(operand, {Term(), Term(), Term(), k}); };
  const Term second = select(lt(first + 1, steps), at(first + 1), 0);
  return (at(first) & 0xFFFF) | apply(ScalarOp::Shl, second, 16);
}

}  // namespace

std::optional<ContractionKernel> pair_steps(const ContractionKernel& kernel) {
  if (kernel.a.dtype() != DType::I32 || !fits_i16(kernel.a) || !fits_i16(kernel.b)) return std::nullopt;
  ContractionKernel result = kernel;
  result.k = ceil_div(kernel.k, 2);
  result.a = paired(kernel.a, kernel.k);
  result.b = paired(kernel.b, kernel.k);
  return result;
}

loop::Expr multiply_add_pairs(const Target& target, const loop::Expr& a, const loop::Expr& b, const loop::Expr& c) {
  constexpr int kFewestLanes = 4;
  const int lanes = std::clamp(b.lanes(), kFewestLanes, target.cpu.dot_lanes);
  loop::Exprs registers;
  for (int first = 0; first < b.lanes(); first += lanes) {
    std::vector<int> picks(lanes);
    for (int lane = 0; lane < lanes; ++lane) picks[lane] = (first + lane) % b.lanes();
    registers.push_back(
        loop::call(loop::Intrinsic::MultiplyPairs, {loop::broadcast(a, lanes), loop::shuffle({b}, picks)}));
  }
  return loop::apply(ScalarOp::Add, {c, loop::slice(loop::concat(registers), 0, b.lanes())});
}

}  // namespace heddle::cpu
