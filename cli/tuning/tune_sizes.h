// The sizes at which a ranged kernel is timed. A variant runs in only a part of the range, such as m in 2..8, and the
// usual sizes may lie outside it. So each one is timed where its own extents are closest to their usual values.
#pragma once

#include <optional>

#include "codegen/kernels/kernel_set.h"
#include "compiler/terms/sizes.h"

namespace heddle::cli {

// A value for each of sizes_of(*use.variant.kernel), at which the variant runs and the graph's requirements hold.
// Nothing if there seems to be none, or if only the data could tell which values go together.
std::optional<LiveSizes> sizes_to_time(const KernelSet::Use& use, const Graph& graph);

}  // namespace heddle::cli
