// Turns "which element does this step read?" into "which steps read this element?".
//
// Each subscript gives an equation in the statement's indices. Those that are like the digits of a number are solved
// for, and the others stay free, to be summed over. So x[2 * i + k - 1] with k < 3 is read at element j by the steps
//
//   i = (j + 1) // 2 - t,  k = 2 * t + (j + 1) % 2,  for t < 2, where both are in range.
//
// Strides, offsets and extents may be ranged: x[b * tokens + t] is read at j by b = j // tokens and t = j % tokens.
#pragma once

#include <optional>

#include "compiler/terms/term.h"

namespace heddle::autodiff {

// Its terms are over new indices: the tensor's axes, and then the free ones.
class Inverse {
 public:
  // Of a read of a tensor of that shape, in a statement whose indices have those extents. Nothing if a subscript that
  // is not affine leaves a choice of steps.
  static std::optional<Inverse> of(Terms subscripts, const Dims& shape, const Dims& extents);

  // A term of the statement's, at the step that reads the element.
  Term operator()(Term term) const;

  Dims free;
  Terms in_range;  // Whether the statement has such a step. They read nothing.
  Terms matches;   // Whether the subscripts that aren't affine name the element, at a step that makes the read.

 private:
  Terms steps_;       // The statement's indices.
  Terms subscripts_;  // For each axis, its subscript if that was solved for; else null.
  Dims shape_;
};

}  // namespace heddle::autodiff
