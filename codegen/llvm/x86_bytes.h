// Casts from f32 to a byte on x86, which every quantised kernel ends in.
//
// A cast saturates, and so do x86's packing instructions, which also bring four registers down to one. If the cast's
// operand is `round(x) + zero_point`, the conversion to i32 does the rounding, and the zero point is added to i16s:
//
//     x ─ min ─ convert ─┐
//     x ─ min ─ convert ─┴ pack ─ add ─┐
//     x ─ min ─ convert ─┐             ├ pack ─ permute
//     x ─ min ─ convert ─┴ pack ─ add ─┘
#pragma once

#include <llvm/IR/IRBuilder.h>

namespace heddle {

// `value` is a vector of f32. The result is exactly that of the cast: it truncates and saturates, and NaN gives 0.
llvm::Value* floats_to_bytes(llvm::IRBuilder<>& ir, llvm::Value* value, bool is_signed, int register_lanes);

}  // namespace heddle
