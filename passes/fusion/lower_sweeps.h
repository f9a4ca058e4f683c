// Gives each Sweep a kernel of its own, since scans, scatters and sorts fuse with nothing. A long sort becomes a chain
// of kernels that merge ever longer runs. A relabelling (relabelling.h) needs none, and stays.
//
//   before  %y: f32[8] = scan sum over [1,8,1] (%x)
//   after   kernel @0 = sweep(x0: f32[8]) -> (y0: f32[8]) scan sum over [1,8,1]
//           %y: f32[8] = @0(%x)
#pragma once

#include "compiler/ir/advice.h"
#include "compiler/ir/graph.h"

namespace heddle {

void lower_sweeps(Graph& graph, const Advice& advice);

}  // namespace heddle
