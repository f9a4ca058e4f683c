// One ranged kernel as a few variants, each for a part of its range.
//
// A product with 1 row wants another schedule than one with 500. So the selector is asked about several parts of the
// range, and each run of parts that gets the same answer becomes a kernel of its own, whose extents are narrowed to it:
//
//   m in 0..512   ->   m == 1   m in 2..8   m in 9..512   (and nothing to do for 0)
//
// No variant has an extent that may be 0. Where a reduction may have no steps, one more variant stores what it then
// gives.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "compiler/ir/kernel.h"

namespace heddle {

struct Variant {
  Term condition;  // A bool of sizes. At most one variant's holds, and none does if there is nothing to store.
  std::shared_ptr<const Kernel> kernel;  // It has the same buffers and sites, though perhaps other sizes.
};

// A kernel whose extents are fixed is its own only variant. `forced` is as for `schedule`.
std::vector<Variant> variants_of(const std::shared_ptr<const Kernel>& kernel, const Target& target,
                                 std::string_view forced);

}  // namespace heddle
