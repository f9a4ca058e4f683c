// A residual connection in a quantised model rounds a product's result to a byte, and at once widens it again. The same
// value takes half the instructions if it stays a float:
//
//   before  f32(i32(u8(round(v) + 7.0)) - 7)
//   after   v, clamped to [-7, 248], + 12582912.0 - 12582912.0
//
// Likewise `u8(i32(byte) + 128)` becomes an addition of bytes.
#pragma once

#include <vector>

#include "compiler/ir/kernel.h"

namespace heddle::cpu {

// The results have the same bits, NaN and the sign of zero included.
std::vector<Store> without_round_trips(std::vector<Store> stores);

}  // namespace heddle::cpu
