// Whether a subscript stays in its axis, so that checking it at run time can be left out.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "compiler/terms/term.h"

namespace heddle {

struct Verdict {
  bool is_safe = false;
  std::optional<int64_t> bad_value;  // One that it is sure to take. If there is neither, only a run can tell.
};

// The subscript is evaluated only where all the guards hold.
Verdict judge_subscript(Term subscript, Dim extent, std::span<const Term> guards);

// The least and the most that a subscript is, if it is a sum of multiples of indices. It takes both values in any step
// in which those indices have any.
std::optional<std::array<Dim, 2>> exact_ends(Term subscript);

}  // namespace heddle
