// Attention's two products, as one warp makes them from tiles in shared memory. Sums are in the pieces of softmax.h.
#pragma once

#include <memory>

#include "codegen/gpu/parts/multiplier.h"

namespace heddle::gpu {

// The tiles are padded with zeros, as far as `depth` and `v.count`, both multiples of 16.
struct WarpTiles {
  WarpOperand q, k, v;
  int64_t depth;
  Term lane;
  int64_t warps;
  Term stage = 0;  // Of k and v.
};

class Products {
 public:
  virtual ~Products() = default;

  // The lanes of a piece of the second product's sums.
  virtual int piece_lanes() const = 0;
  // Queries times keys.
  virtual loop::Exprs score() = 0;
  // The sums, plus weights times values.
  virtual loop::Exprs add_values(loop::Exprs sums, const loop::Exprs& weights) = 0;
};

// Half-float tiles may have either layout. Those of f32 are contiguous along the head.
std::unique_ptr<Products> make_mma_products(Frame& frame, const WarpTiles& tiles);
std::unique_ptr<Products> make_fma_products(Frame& frame, const WarpTiles& tiles);

}  // namespace heddle::gpu
