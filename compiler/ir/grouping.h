// Rows that are sorted into groups by a key from data, as a mixture of experts sorts its tokens.
//
// One kernel makes a table of i32s. For the keys [1, 0, 1, 2] and three groups, its four parts are:
//
//   start of each group, and the end   0 1 3 4
//   group at each place                0 1 1 2
//   row at each place                  1 0 2 3     The rows of a group keep their order.
//   place of each row                  1 0 2 3
#pragma once

#include <cstdint>

#include "compiler/terms/term.h"

namespace heddle {

// The functions give offsets in the table.
struct GroupTable {
  int64_t groups;
  Dim rows;

  static Term start_of(Term group) { return group; }
  Term group_at(Term place) const { return groups + 1 + place; }
  Term row_at(Term place) const { return group_at(place) + rows; }
  Term place_of(Term row) const { return row_at(row) + rows; }
  Dim size() const { return groups + 1 + 3 * rows; }
};

// Makes each batch of a product a group, which owns the run [begin, end) of one axis. The runs lie end to end, cover
// that axis, and may be empty. Both terms read a GroupTable at the batch.
struct Segments {
  enum class Axis : uint8_t {
    Rows,   // Each row is computed for its own group alone, so the result has no batch.
    Terms,  // Each group sums its own run of k.
  };
  Axis axis;
  Term begin, end;

  bool operator==(const Segments&) const = default;
};

}  // namespace heddle
