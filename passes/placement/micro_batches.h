// Replaces the statements of scopes with `micro_batches` by one for each slice of the batch.
//
// The batch is axis 0 of what enters those scopes from the first input that reaches them, and is followed from there
// through subscripts. Sums over it accumulate. A statement that needs other slices than its own is an InputError; any
// other primitive runs once, on the slices joined. The axis that is sliced must be fixed, and the others may be ranged.
#pragma once

#include <vector>

#include "passes/placement/mesh.h"

namespace heddle::placement {

// Returns each node's micro-batch, by id, or -1.
std::vector<int> unroll_micro_batches(Graph& graph, ScopeTable& scopes);

}  // namespace heddle::placement
