// Finds each output that is an input with more rows after it, as a decoder's cache of keys is, and gives the two one
// buffer. When the output is carried to the input, a step then writes only its new rows.
//
// Both values get the type that is padded to the output's capacity along that axis. Their readers keep their
// subscripts, and so read them where they lie. The concatenation becomes the new rows and an append (see appends.h):
//
//   before  graph(%old: f32[2,past,4], %x: f32[2,n,4])
//           %all: f32[2,past+n,4] = select(i1 < past, %old[i0, i1, i2], %x[i0, i1 - past, i2])
//   after   graph(%old: f32[2,72,4], %x: f32[2,n,4])
//           kernel @0 = pointwise(x0: f32[576], x1: f32[n * 8]) -> (y0: f32[576]) y0 on x0 over [2,n,4]
//             y0[i0 * 288 + i1 * 4 + past * 4 + i2] = x1[i0 * n * 4 + i1 * 4 + i2]
//           %0: f32[2,n,4] = %x[i0, i1, i2]
//           %all: f32[2,72,4] = @0(%old, %0)
//
// Where the sequences of a batch differ in length, the cache is padded instead, and a scatter then writes each
// sequence's new rows at a place of its own. That becomes a fill, and a second append that reads those places.
//
// The pass doesn't know whether the output will be carried. If it is not, the runtime copies the input in and the
// output out, which costs about what the concatenation did.
#pragma once

#include "compiler/ir/graph.h"
#include "compiler/ir/growing_value.h"

namespace heddle {

// The graph's inputs and outputs must be a program's own: it is neither a region nor one device's part.
GrowingValues grow_in_place(Graph& graph);

}  // namespace heddle
