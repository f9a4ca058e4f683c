// Proofs about index arithmetic that depends on sizes.
//
// A term's range is a pair of numbers, which can't show that i < tokens when both lie in 1..512. Here each index is
// replaced by its own bound, `tokens - 1`, and the sizes then cancel.
#pragma once

#include "compiler/terms/term.h"

namespace heddle {

// These take a bounded term. The bounds are inclusive, and hold wherever its indices exist.
Dim upper_bound(Term term);
Dim lower_bound(Term term);
// False means only that no proof was found.
bool is_never_negative(Term term);
// Whether an i64 term is sure to be in [0, extent).
bool is_within(Term term, Dim extent);

}  // namespace heddle
