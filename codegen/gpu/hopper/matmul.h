// Hopper's schedule for matrix products whose operands the copy engine can load, or threads can gather in 16-byte runs.
// matmul_family.cpp decides on a plan, and matmul.cpp emits it.
#pragma once

#include <optional>

#include "codegen/gpu/hopper/epilogue.h"
#include "codegen/gpu/hopper/feed.h"
#include "codegen/gpu/hopper/warpgroup.h"

namespace heddle::gpu {

struct WgmmaConfig {
  enum Form : uint8_t {
    // Two groups each take whole tiles, in turn, rather than half of every tile. One's epilogue then hides behind the
    // other's products.
    kTurns = 1,
    // Two blocks take tiles one below the other, and each loads half of B for both.
    kPair = 2,
    // The producer's threads copy an operand that is no strided view, such as a convolution's windows.
    kGather = 4,
  };

  int64_t tile_rows, tile_columns;
  int64_t groups;  // How many warpgroups multiply.
  int64_t stages;
  int forms = 0;

  bool has(Form form) const { return (forms & form) != 0; }
  // How many sums one thread holds.
  int64_t sums() const { return tile_rows * tile_columns / (has(kTurns) ? 1 : groups) / kGroupThreads; }
};

// How one config takes a product: which way round, how each operand arrives, and which epilogue it gets.
struct MatmulPlan {
  Orientation result;
  TileOrder order;
  Supply a, b;
  std::optional<BoxEpilogue> boxes;
  int64_t depth;  // The k of a stage.
  Dim steps;      // The stages of a tile.

  const TensorCoreShape& shape() const { return tensor_core_shape(a.operand.dtype); }
  // How many of a thread's registers hold sums. Short sums have their totals beside them.
  int64_t registers(const WgmmaConfig& config) const { return config.sums() * (shape().has_short_sums ? 2 : 1); }
};

void emit_matmul(Frame& frame, const WgmmaConfig& config, const MatmulPlan& plan);

}  // namespace heddle::gpu
