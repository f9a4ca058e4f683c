// How a contraction is cut into tasks, cache blocks and register tiles. Where its extents are ranged, so are the sizes
// of the blocks, but not those of the tiles.
#pragma once

#include <string>

#include "codegen/cpu/nest.h"
#include "compiler/ir/dots.h"

namespace heddle::cpu {

struct Tiling {
  Dot dot;
  int height, width;  // Of a register tile's part of one panel.
  int panels;         // That a tile spans.
  int folds;          // The steps of K that lie side by side in a register, where the columns would not fill it.
  Block m, n, k;      // `k` counts words.
  Block strip;        // Of `n`: the panels that pass by one band of rows before the next band starts.
  int64_t run;        // Where A is read or copied as runs of K, such as the lines of a window: their elements. Else 0.
  bool copies_a, transposes_a, transposes_b;
  bool finishes_in_registers;  // Else the epilogue is a loop over sums in scratch.

  Dims grid(Dim batch) const { return {batch, m.count(), n.count()}; }
  // Small blocks are taken several to a task.
  Block task(Dim batch) const;
};

// Whether blocks of A are better copied into scratch than read where they lie.
bool should_copy_a(const ContractionKernel& kernel, const Target& target);

Tiling choose_tiling(const ContractionKernel& kernel, const Target& target, bool copies_a);
// For Answer::choices.
std::string tiling_choices(const ContractionKernel& kernel, const Target& target);

}  // namespace heddle::cpu
