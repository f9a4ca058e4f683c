// Asks whether a condition can hold all along a line, as "the mask leaves out this key" may for some query. The
// condition may read constants, and use indices and sizes.
//
// With fixed extents it is computed at every point. With ranged ones there are too many sizes for that, so a few places
// are tried at which a mask usually leaves something in each line: its first, its last, and its diagonals.
#pragma once

#include "compiler/builder/builder.h"

namespace heddle::autodiff {

// The condition's indices are the axes of `lines`, and then those of `along`. True also means that there is no telling.
// The graph is left as it was.
bool may_hold_along_a_line(Builder& builder, Term condition, Dims lines, Dims along);

}  // namespace heddle::autodiff
