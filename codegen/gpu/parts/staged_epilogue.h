// A product's epilogue over a tile of sums that lies in shared memory.

#pragma once

#include "codegen/gpu/parts/product.h"

namespace heddle::gpu {

// A tile of sums in shared memory. Its rows may be shorter than the SharedTile's, which then hold several each.
struct StagedSums {
  SharedTile tile;
  Term stage;
  int64_t rows, columns;
  int64_t parts = 1;  // This many stages hold parts of each sum, which the epilogue adds in order.

  Term offset(Term row, Term column, int64_t part = 0) const;
};

// The swizzle for sums that tensor cores have made, where each thread of the epilogue will take that many of them.
Swizzle swizzle_for_sums(const Orientation& result, int64_t each);

// Some threads make the kernel's stores as a map would: in a loop, row by row, 16 bytes a thread.
void run_epilogue(Frame& frame, const Orientation& result, const StagedSums& sums, const Corner& corner, Term thread,
                  int64_t threads);

// Starts to fetch the matrices that the epilogue will read in a tile, such as a residual, into the L2 cache. The fetch
// then overlaps the tile's main loop.
void prefetch_epilogue(Frame& frame, const Orientation& result, const Corner& corner, std::array<int64_t, 2> tile,
                       Term thread, int64_t threads);

// About how many instructions the arithmetic of the stores takes for each point.
int64_t epilogue_instructions(const ContractionKernel& form);

}  // namespace heddle::gpu
