// The register tile of a depthwise convolution or a pool, for both back ends: neighbouring places, with a vector of
// channels for each. It loops over the window's lines, and unrolls the taps of a line, so a pixel is loaded once for
// all the places that see it, and a weight once a tile.
//
//     pixels  │ 0 │ 1 │ 2 │ 3 │ 4 │ 5 │     A line that lies in the padding is tested for once. Within a line, ranges
//     places    └── 0 ──┘                   leave a test only on the pixels at the ends of the tile.
//                   └── 1 ──┘ ...
//
// The last axis of the kernel's rows is the channel, and the one before it the place.
#pragma once

#include <functional>

#include "codegen/loop/lowering.h"

namespace heddle::loop {

// Whether the kernel is one short reduction, with axes for places and channels. The last of its columns is then fixed.
bool fits_window_tile(const RowKernel& kernel);
// Whether it reads each of its tensors' elements more than once, on average, at the usual sizes.
bool windows_overlap(const RowKernel& kernel);

// The objections of a schedule to a kernel that doesn't fit the tile, and to one that fits it but gains nothing.
inline constexpr char kNoWindow[] = "it is not one short reduction over places and channels";
inline constexpr char kPoorWindow[] = "its windows don't overlap, or its channels don't come in whole vectors";

class WindowTile {
 public:
  WindowTile(Builder& builder, Lowering& lowering, const RowKernel& kernel, bool has_fma);

  // Reduces the windows of that many places. The corner has the rows' indices at the first. Gives the point of each
  // place, with its result. A guard may rule out some of the channels.
  std::vector<Point> reduce(const Terms& corner, int places, int lanes, Term guard = {}) const;

  // A back end's own way to add a product to a sum, given the values of its factors. It must be set only for a sum of
  // products.
  std::function<Expr(Term product, const Expr& a, const Expr& b, const Expr& sum)> own_multiply_add;

 private:
  Point at_place(Terms corner, int place) const;
  void add_line(Term body, const Terms& line, const Exprs& results, Term guard) const;

  Builder& builder_;
  Lowering& lowering_;
  const RowKernel& kernel_;
  const Reduction& reduction_;
  bool has_fma_;
  int place_;
  // The body for lines that have pixels, and for those that are padding throughout.
  Term has_pixels_, pixels_, padding_;
};

}  // namespace heddle::loop
