// Finds where the true elements of a list are, for the ops whose results are as long as data make them.
//
//   flags      0 1 1 0 1
//   totals     0 1 2 2 3      a scan, whose last element is the count
//   positions  1 2 4          a scatter of each true element's position to its total minus 1
#pragma once

#include <functional>
#include <optional>

#include "compiler/builder/builder.h"

namespace heddle::builtin {

struct Compaction {
  Value *totals, *positions;  // Lists of i64.

  Dim count() const { return positions->shape()[0]; }
  // The position of true element n.
  Term position(Term n) const;
};

// The count is fixed if the flags follow from constants. Otherwise it is measured, and is at most `most` or the length.
Compaction compact(Builder& b, Dim length, const std::function<Term(Term)>& flag, std::optional<Dim> most = {});

// An i64 of rank 0 as a dim: a number if it follows from constants, and else a measured size.
Dim counted(Builder& b, Value* count, Dim most);
// result[places[n]] = n, for a list of places in [0, length). Of equal places the last wins, and other elements are 0.
Value* inverted(Builder& b, Value* places, Dim length);

}  // namespace heddle::builtin
