#include "codegen/gpu/codes/plan.h"

namespace heddle::gpu {

// Thread 4g + t of a warp owns columns g and g + 8, and run t of each step. Its codes follow each other, up to 16 bytes
// of them. Two neighbours along k lie 16 bits apart, so that one mask leaves them as the halves of a register.
CodeLayout fragment_layout(int bits) {
  using Digit = CodeLayout::Digit;
  constexpr auto kN = ContractionKernel::kN, kK = ContractionKernel::kK;
  constexpr Digit kQuad{kN, 1, 8}, kColumn{kN, 8, 2};
  constexpr Digit kOdd{kK, 1, 2}, kPair{kK, 2, 2}, kRun{kK, 4, 4}, kStep{kK, 16, 2}, kSteps{kK, 32, 2};
  if (bits <= 2) return {2, {kQuad, kRun, kSteps, kOdd, kStep, kPair, kColumn}, {kQuad, kColumn}};
  if (bits <= 4) return {4, {kQuad, kRun, kSteps, kStep, kOdd, kPair, kColumn}, {kQuad, kColumn}};
  return {8, {kSteps, kQuad, kRun, kStep, kPair, kOdd, kColumn}, {kQuad, kColumn}};
}

TileOrder CodesPlan::order() const {
  return result.is_transposed ? TileOrder(result, config.tile_n, config.tile_m)
                              : TileOrder(result, config.tile_m, config.tile_n);
}

Term table_of(Term term) {
  const Term source = term.kind() == TermKind::Cast ? term.operand(0) : term;
  return source.kind() == TermKind::Read && bits_of(source.dtype()) >= 8 ? source : Term();
}

}  // namespace heddle::gpu
