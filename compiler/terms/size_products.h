// Multiplying and dividing index arithmetic by ranged dims.
//
// A product with a ranged dim is spread over the other side's parts, and the dim stays in factors. So the offset of
// [b, t, c] in [batch, past + tokens, 64] is
//
//   b * (past + tokens) * 64 + t * 64 + c
//
// whose first atom is `b * (past + tokens)`. Dividing by the dim then finds that factor, and proves that the other
// parts are too small to matter.
#pragma once

#include <optional>

#include "compiler/terms/term.h"

namespace heddle {

// An atom as something that has no size as a factor, times a dim. The first is null for an atom of sizes alone.
std::pair<Term, Dim> split_atom(Term atom);

// The canonical forms, for `apply`. The operands are bounded, and `b` is a ranged dim that is never negative unless
// the op is Mul.
std::optional<Term> multiply_by_size(Term a, Term b);
Term divide_by_size(Term a, Term b);
Term remainder_by_size(Term a, Term b);

}  // namespace heddle
