// The schedules of sweeps, for both back ends: serial loops over items that share nothing, so they need no barriers or
// atomics, and their results don't depend on who runs which.
//
// Any dim of a sweep may be ranged. Its kernel must not be launched in a step that has no lines, no length or no
// output.
#pragma once

#include <functional>

#include "codegen/loop/lowering.h"

namespace heddle::loop {

// Spreads `count` items, of about `steps` steps each, over threads. Neighbours touch neighbouring memory.
using ForEachItem = std::function<void(Dim count, Dim steps, const std::function<void(Term item)>& body)>;

// `grain` is how many steps an item should have at least, where the work can be cut at will.
void build_sweep(Builder& builder, Lowering& lowering, const SweepKernel& kernel, int64_t grain,
                 const ForEachItem& for_each_item);

// Whether a scatter is sure to have several neighbouring lines take the same positions.
bool shares_positions(const Lowering& lowering, const Sweep& sweep);
// Applies update `n` of a scatter's line. `inner` may be a vector of lines where they share their positions.
void scatter_update(Lowering& lowering, const Sweep& sweep, Term outer, Term n, Term inner);

}  // namespace heddle::loop
