// Takes the dtypes whose elements share bytes, such as u4, out of every statement, so that no schedule meets one.
//
//   %y: f32[8,64] = f32(%w[i0, i1])     becomes     %b: u8[8,32] = the bytes of %w
//                                                   %y = f32((i32(%b[i0, i1 // 2]) >> i1 % 2 * 4) & 15)
//
// A constant's bytes are another constant over the same memory. Any other value's come from a Reinterpret sweep, which
// never becomes a kernel.
//
// A statement that gave such a dtype gives one u8 code for each element instead, and other statements read those. Only
// where the value itself is needed, as an output or by control flow or a plugin, does a second statement pack the codes
// into whole bytes, which are reinterpreted as the dtype.
#pragma once

#include "compiler/ir/graph.h"

namespace heddle {

void lower_packed_types(Graph& graph);

}  // namespace heddle
