// What a warp does with its slab of each stage. It owns the sums.
#pragma once

#include <memory>

#include "codegen/gpu/codes/ring.h"

namespace heddle::gpu {

// A warp's part of the block's tile.
struct CodesWarp {
  Term first_row, first_strip, slab;
  int64_t rows, strips;
  Term lane;

  Term quad() const { return floor_div(lane, 4); }
  Term in_quad() const { return floor_mod(lane, 4); }
};

class CodeMultiplier {
 public:
  virtual ~CodeMultiplier() = default;

  virtual void multiply(Term stage) = 0;
  // For one of its strips and the 8 rows from `row`. Thread 4g + t gets rows 2t and 2t + 1 of column g, and then those
  // of column g + 8.
  virtual loop::Expr sums(int64_t strip, int64_t row) = 0;
};

std::unique_ptr<CodeMultiplier> make_tensor_multiplier(Frame& frame, const CodesPlan& plan, const CodeRing& ring,
                                                       const CodesWarp& warp);
std::unique_ptr<CodeMultiplier> make_plain_multiplier(Frame& frame, const CodesPlan& plan, const CodeRing& ring,
                                                      const CodesWarp& warp);

}  // namespace heddle::gpu
