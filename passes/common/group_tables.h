// Reading the tables that sort rows into groups, which compiler/ir/grouping.h describes.
#pragma once

#include <optional>

#include "compiler/ir/graph.h"

namespace heddle {

// A value that a GroupingKernel makes. Its terms are i64s with a known range.
struct SortedRows {
  const Value* value;
  GroupTable table;

  static std::optional<SortedRows> of(const Value* value);

  Term group_at(Term place) const { return entry(table.group_at(place), table.groups - 1); }
  Term row_at(Term place) const { return entry(table.row_at(place), table.rows.high() - 1); }
  Term place_of(Term row) const { return entry(table.place_of(row), table.rows.high() - 1); }
  // For a product whose batch is the group.
  Segments segments(Segments::Axis axis) const;

 private:
  Term entry(Term offset, int64_t most) const;
};

}  // namespace heddle
