// How a CPU multiplies narrow operands. A few steps of a product's k share one lane of a register, and one instruction
// adds all their products to that lane's sum. The pass that packs weights and the schedules must agree on how many.
#pragma once

#include <cstdint>

#include "compiler/terms/term.h"

namespace heddle {

// What the lanes of the two operands hold. Such a lane is called a word.
enum class Dot : uint8_t {
  Single,  // One element, of the sum's own dtype.
  Shorts,  // Two i16s.
  Bytes,   // Four u8s on the left, and four i8s on the right.
  Bf16s,   // Two bf16s.
};

constexpr int steps_of(Dot dot) { return dot == Dot::Single ? 1 : dot == Dot::Bytes ? 4 : 2; }

// The fastest that is exact for the ranges of these operands. Without an instruction that adds four products of bytes
// at once, two of them meet in an i16 first, so Bytes is chosen only where that can't saturate.
Dot exact_dot(Term a, Term b, bool has_byte_dots);

}  // namespace heddle
