// The largest and the smallest of many floats, as dynamic quantisation wants them.
//
// Min and Max of floats keep a NaN and order the zeros, which takes x86 six instructions. Those of integers take one.
// So each float gets an i32 *key* that is in the same order, in which a NaN lies beyond the infinity of its own sign:
//
//     -NaN  -inf  …  -0  +0  …  +inf  +NaN
//
// The largest key alone would miss a negative NaN. Keys therefore serve where both ends are wanted, or where the floats
// are magnitudes.
#pragma once

#include <optional>
#include <span>

#include "codegen/loop/expr.h"
#include "compiler/ir/kernel.h"

namespace heddle::cpu {

// If this one of a pass's reductions can be of keys: the one that finds the other end, or itself if none need.
std::optional<size_t> other_extreme(std::span<const Reduction> pass, size_t position);

loop::Expr as_key(const loop::Expr& value, bool is_magnitude = false);
// The result of a reduction, from its key and that of its other extreme.
loop::Expr from_keys(const loop::Expr& own, const loop::Expr& other);

}  // namespace heddle::cpu
