// From a warp's sums to a product's stores. Each warp goes its own way, through its own piece of shared memory, while
// the producer is already loading the next tile.
#pragma once

#include "codegen/gpu/hopper/boxes.h"
#include "codegen/gpu/hopper/warpgroup.h"
#include "codegen/gpu/product.h"

namespace heddle::gpu {

class WarpEpilogue {
 public:
  // For that many warps, whose sums are that wide.
  WarpEpilogue(Frame& frame, const Orientation& result, int64_t warps, int64_t columns);

  // Whether the copy engine makes the stores, which then overlap the next tile's products.
  static bool stores_boxes(const Orientation& result, int64_t columns);

  void prefetch() const;
  // Stores a warp's 16 rows at the corner. `count` is how often it has done so before.
  void store(const Consumer& consumer, const Sums& sums, const Corner& corner, Term count) const;
  // Before the warp exits.
  void finish() const;

 private:
  void store_box(const Consumer& consumer, const loop::Expr& values, const Corner& corner, Term count) const;
  void store_staged(const Consumer& consumer, const loop::Expr& values, const Corner& corner) const;

  Frame& frame_;
  Orientation result_;
  int64_t width_;  // The columns of one piece.
  // Either two boxes for each warp...
  std::optional<PanelTile> boxes_;
  std::optional<BoxCopier> copier_;
  // ...or a piece of sums.
  SharedTile staging_{};
};

}  // namespace heddle::gpu
