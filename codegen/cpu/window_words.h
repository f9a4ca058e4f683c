// The register tile of a depthwise convolution of bytes, on a CPU that adds four products at once. It is laid out as
// the tile of codegen/loop/window.h is, but takes up to four lines of the window in each instruction:
//
//     line 0   a0 a1 a2 …
//     line 1   b0 b1 b2 …   ─▶   │a0 b0 c0 ·│a1 b1 c1 ·│a2 b2 c2 ·│…     a word for each channel
//     line 2   c0 c1 c2 …
//
// A column of pixels is made into words once, for all the places that see it. The weights have a zero for each line
// that is missing.
#pragma once

#include <vector>

#include "codegen/cpu/nest.h"

namespace heddle::cpu {

// For a kernel that fits a WindowTile: whether it fits this one too.
bool fits_window_words(const RowKernel& kernel, const Target& target);

// As WindowTile::reduce.
std::vector<loop::Point> reduce_window_words(Nest& nest, const RowKernel& kernel, const Terms& corner, int places,
                                             int lanes);

}  // namespace heddle::cpu
