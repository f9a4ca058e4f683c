// Finds where the true elements of a list are, for the ops whose results are as long as data make them.
//
//   flags      0 1 1 | 0 0 0 | 1 0 1
//   totals     0 1 2 | 2 2 2 | 3 3 4      a scan, whose last element is the count
//   packed     1 2 . | . . . | 0 2 .      where each block's true elements are in it
//   blocks     0 0 2 2                    the block of each true element
//   positions  1 2 6 8
//
// One thread applies all of a scatter's updates to a line. So the list is cut into blocks, each of which is a line.
#pragma once

#include <functional>
#include <optional>

#include "compiler/builder/builder.h"

namespace heddle::builtin {

struct Compaction {
  Value *totals, *positions;  // Lists of integers. The positions are i64s.

  Dim count() const { return positions->shape()[0]; }
  // The position of true element n.
  Term position(Term n) const;
};

// The count is fixed if the flags follow from constants. Otherwise it is measured, and is at most `most` or the length.
Compaction compact(Builder& b, Dim length, const std::function<Term(Term)>& flag, std::optional<Dim> most = {});

// The narrower of i32 and i64 that counts this far.
DType counting_dtype(Dim most);
// An i64 of rank 0 as a dim: a number if it follows from constants, and else a measured size.
Dim counted(Builder& b, Value* count, Dim most);
// result[places[n]] = n along the last axis, for places in [0, length). Of equal places the last wins, and other
// elements are 0.
Value* inverted(Builder& b, Value* places, Dim length, DType dtype = DType::I64);

}  // namespace heddle::builtin
