// wgmma: D = A × B + D, with D 64 × N. Each of a warpgroup's warps computes its own 16 rows.
#pragma once

#include "runtime/emulator/machine/kernel.h"

namespace heddle::emulator {

enum class WgmmaType : uint32_t { F16, Bf16, Tf32 };

// An op's immediate.
struct WgmmaForm {
  WgmmaType type : 2;
  uint32_t columns : 9;
  uint32_t has_half_sums : 1;
  uint32_t has_fragment : 1;  // A is in registers.
  uint32_t transposes_a : 1, transposes_b : 1;
  uint32_t negates : 1;
  uint32_t spare : 16;
};

// The rows are D's; A's four, or its descriptor; B's descriptor; and the predicate that says to add D.
void issue_wgmma(Warp& warp, const Op& op, Mask lanes);
void fence_wgmmas(Warp& warp, const Op& op, Mask lanes);
void commit_wgmmas(Warp& warp, const Op& op, Mask lanes);
// The immediate is how many of the newest groups may stay pending. It stalls until the other warps have committed.
void wait_for_wgmmas(Warp& warp, const Op& op, Mask lanes);

}  // namespace heddle::emulator
