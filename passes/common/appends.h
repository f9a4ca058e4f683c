// Appends: the nodes that write new rows after the old ones of a value that grows in place.
//
// An append is a call of a pointwise kernel. Its output lies on its input 0, which it doesn't read. It copies its input
// 1, the new rows, and leaves the rest of the output as it is. Its indices are the axes of those rows. An input 2 says
// where the rows go. A *fill* is an append of one number to several values at once, so those are all its inputs.
#pragma once

#include "compiler/ir/graph.h"

namespace heddle {

// `whole` already has room for the rows, which go at `start` along the axis.
Value* add_append(Graph& graph, Value* whole, Value* rows, int axis, Dim start, const Origin& origin);
// The same, where `starts` is an i64 for each place on the axes before `axis`, and is broadcast along those.
Value* add_append(Graph& graph, Value* whole, Value* rows, int axis, Value* starts, const Origin& origin);
// The values have one type, and each gets rows of this shape, whose elements are all `number`.
Values add_fill(Graph& graph, const Values& wholes, const Dims& rows, int axis, Dim start, Term number,
                const Origin& origin);

// Only appends are in place before the pass lower-sweeps, and these two may be asked only until then.
bool is_append(const Node& node);
// Whether an append starts from the value or makes it. Most of such a value may be room that nothing has written, so no
// pass may copy it whole.
bool has_room_to_grow(const Value* value);

}  // namespace heddle
