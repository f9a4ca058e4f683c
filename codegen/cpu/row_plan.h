// The decisions about a row kernel on a CPU, as plain data. row.cpp draws the two layouts, and emits them.
#pragma once

#include <string>
#include <vector>

#include "codegen/cpu/cost.h"
#include "codegen/cpu/nest.h"
#include "codegen/loop/row_passes.h"

namespace heddle::cpu {

// Whether the kernel is a product with rows to share each load of B, and columns to fill a tile's vectors.
bool suits_tiles(const Kernel& kernel);
// A row kernel as it is, or a product as a sum for each result.
RowKernel as_rows(const Kernel& kernel);

// What both layouts start from.
struct RowPlan {
  RowKernel kernel;  // It has at least one axis of columns.
  std::vector<loop::RowPass> passes;
  Dim rows_per_task;
  Vectors vectors;  // Their cost includes reducing the lanes of each row.
};

RowPlan plan_rows(RowKernel kernel, const Target& target, bool is_across);
// For Answer::choices.
std::string choices_of(const RowPlan& plan, bool is_across);

// A costly term that one pass computes, and later ones find in scratch.
struct Kept {
  Term term;
  size_t pass;
};

// One row at a time, with vectors along its columns.
struct AlongPlan {
  Sheet columns;
  Patch patch;  // Of the columns.
  std::vector<Kept> kept;
  Dim kept_size;  // The elements of scratch for each.
  // Only the first pass would wait for memory, so this one, the busiest of the others, fetches the next row meanwhile.
  // It is -1 if none does.
  int fetching_pass = -1;
};

AlongPlan plan_along(const RowPlan& plan);

// A strip of rows at a time, with a row in each lane.
struct AcrossPlan {
  Sheet rows, columns;
  Dim strip;    // How many rows one has.
  Patch task;   // Of the rows.
  Patch patch;  // Of the columns.
  // A small window is unrolled, which settles most of each tap's tests for padding when compiling.
  bool unrolls;
};

AcrossPlan plan_across(const RowPlan& plan);

}  // namespace heddle::cpu
