// Recognises a map that quantises to bytes, whichever op made it.
#pragma once

#include <optional>

#include "compiler/ir/graph.h"

namespace heddle {

// The map's body is `byte(round(real) + zero)`, whose cast saturates. The Reads in `real` name values.
struct Quantiser {
  DType dtype;
  Term real;  // An f32.
  Term zero;  // An f32 that is a small whole number.

  // The body, with another term in place of `real`.
  Term of(Term other) const;
};

std::optional<Quantiser> as_quantiser(const Node& node);

// Whether the term multiplies or divides its first operand by a finite number above 0.
bool scales_by_positive_number(Term term);

}  // namespace heddle
