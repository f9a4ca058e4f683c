// Does what scopes say about where and when statements run: it slices them into micro-batches, and shares them among
// devices. It works on subscripts, after gradients are built, so custom ops and gradients are sliced and sharded like
// anything else. Here a sum is shared by two GPUs, and each gets a graph like this one:
//
//   before  %s: f32[8] = shard [split(0)] (%x) in 'both'
//           %y: f32[] = sum(i0 < 8: %s[i0]) in 'both'
//   after   %y: f32[] = sum(i0 < 4: %'x [0:4]'[i0]) in 'both'
//           %0: f32[], %1: bool[0] = all_reduce<f32, gpu:0 gpu:1> (%y) in 'both'
#pragma once

#include "compiler/ir/graph.h"
#include "compiler/ir/scopes.h"
#include "compiler/ir/target.h"

namespace heddle {

// The CPU runs any graph on one device, unless each of its devices is a process. Beside a GPU, the host is a CPU.
Target target_of(const Origin& origin, const Target& target, const Scopes& scopes);

// Unrolls micro-batches and orders the nodes. If the graph needs more than its first device, it also gets its `parts`,
// which have only primitives, as it has. No Shard is left in what runs. With `has_ranks` each device is a
// process, so the graph gets parts even for a CPU. Dims may be ranged on the axes that are not split or sliced. It is
// an InputError if one of those is, or if a graph that needs parts has a length that depends on data.
void place(Graph& graph, const Target& target, const Scopes& settings, bool has_ranks);

}  // namespace heddle
