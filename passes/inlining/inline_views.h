// Turns views into their readers' subscripts, so that they take no kernel and no memory. A view is a map that only
// moves elements, as a reshape, a transpose, a slice or a broadcast does, or that makes them cheaply from no input, as
// a fill or a list of sizes does.
//
//   before  %t: f32[3,2] = %x[i1, i0]
//           %y: f32[3,2] = exp(%t[i0, i1])
//   after   %y: f32[3,2] = exp(%x[i1, i0])
#pragma once

#include "compiler/ir/graph.h"

namespace heddle {

void inline_views(Graph& graph);

}  // namespace heddle
