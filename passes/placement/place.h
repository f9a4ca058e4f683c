// Does what scopes say about where and when statements run. It works on subscripts, after gradients are built, so
// custom ops and gradients are sliced and sharded like anything else.
#pragma once

#include "passes/pipeline.h"

namespace heddle {

// The CPU runs any graph on one device, unless each of its devices is a process. Beside a GPU, the host is a CPU.
Target target_of(const Origin& origin, const PassOptions& options);

// Unrolls micro-batches and orders the nodes. If the graph needs more than its first device, it also gets its `parts`,
// which have only primitives, as it has. No Shard is left in what runs.
void place(Graph& graph, const PassOptions& options);

}  // namespace heddle
