// What a product's epilogue reads is fetched while the product is still being summed, so that nothing waits for memory
// with the tensor cores idle.
//
//     a vector along the columns, such as a bias    ->  registers, before the tile's first step
//     a matrix, such as a residual                  ->  the ring, after its last, in A's place  ->  ldmatrix
//
// That is for a BoxEpilogue. Any other has its matrices fetched only as far as the L2 cache.
#pragma once

#include "codegen/gpu/hopper/epilogue.h"
#include "codegen/gpu/hopper/ring.h"

namespace heddle::gpu {

class EpilogueReads {
 public:
  // `a` is the ring's tile for A. With no plan there is nothing to fetch.
  EpilogueReads(Frame& frame, const Orientation& result, const std::optional<BoxEpilogue>& plan, const PanelTile& a,
                int64_t tile_columns);

  void prefetch() const;
  // How many uses of the ring the matrices of one tile take.
  int64_t uses() const { return std::ssize(copiers_) * pieces_; }
  // For the producer: passes `fill` what loads each of those uses, in order, given its stage and its mbarrier.
  using Load = std::function<void(Term stage, const loop::Expr& mbarrier)>;
  void load_matrices(const Corner& corner, const std::function<void(Term use, const Load&)>& fill) const;

  // A thread's part of each vector, for the whole tile.
  loop::Exprs load_vectors(const Consumer& consumer, const Corner& corner) const;

  // Where a warp finds its 16 rows.
  struct Place {
    const Ring& ring;
    Term first_use, first_row;
    bool releases;  // Whether they are the last that it takes from this tile.
  };
  WarpEpilogue::Fetch fetcher(const Consumer& consumer, const loop::Exprs& vectors, const Place& place) const;

 private:
  Frame& frame_;
  Orientation result_;
  int64_t pieces_;
  Terms vectors_, matrices_;
  std::optional<PanelTile> tile_;
  std::vector<BoxCopier> copiers_;
};

}  // namespace heddle::gpu
