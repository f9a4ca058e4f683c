// Gives each Recurrence node one kernel that runs all its steps. Where the target has none that suits it, it becomes a
// Loop around the statements of one step.
//
//   before  %h: f32[64,8,16] = recurrence
//             %h along i0 = %a[i0, i1, i2] * select(0 < i0, %h[i0 - 1, i1, i2], 0.0) + %x[i0, i1]
//           %y: f32[64,8] = sum(i2 < 16: %h[i0, i1, i2] * %c[i0, i2])
//   after   kernel @0 = recurrence(...) over steps 64 lanes [8]      %h never reaches memory
//           %y: f32[64,8] = @0(%a, %x, %c)
//
// steps.h gathers the statements of a step, step_kernel.h and step_loop.h make the two forms, and split_steps.h shares
// the steps of a linear recurrence among more lanes.
#pragma once

#include "compiler/ir/advice.h"
#include "compiler/ir/graph.h"
#include "passes/lowering/lower.h"

namespace heddle {

void lower_recurrences(Graph& graph, const Advice& advice, const Sites& sites);

}  // namespace heddle
