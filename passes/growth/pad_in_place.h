// Lets the product that makes an image of bytes store it inside its padding, so that the padded copy for the next
// convolution is not made. A tiny kernel fills the border, and the copy becomes an append (see appends.h), which the
// pass fuse-appends then gives to the product.
//
//   before  kernel @1 = pointwise(x0: u8[96]) -> (y0: u8[128]) over [8,16]
//             y0[i0 * 16 + i1] = select((0 <= i0 + -1) & (i0 + -1 < 6), x0[i0 * 16 + i1 + -16], u8(3))
//           %padded: u8[8,16] = @1(%image)
//   after   kernel @1 = pointwise(x0: u8[96]) -> (y0: u8[128]) over [2,16]
//             y0[select(i0 < 1, i0, i0 + 6) * 16 + i1] = u8(3)
//           kernel @2 = pointwise(x0: u8[128], x1: u8[96]) -> (y0: u8[128]) y0 on x0 over [6,16]
//             y0[i0 * 16 + i1 + 16] = x1[i0 * 16 + i1]
//           %padded: u8[8,16] = @2(@1(%operand), %image)
//
// Products of floats take so much longer that their copies don't matter. With ranged dims the copy stays too, since the
// product would have to divide by the image's width for each row that it stores.
#pragma once

#include "compiler/ir/graph.h"

namespace heddle {

void pad_in_place(Graph& graph);

}  // namespace heddle
