// Hopper's schedule for matrix products whose operands the copy engine can load.
#pragma once

#include "codegen/gpu/frame.h"

namespace heddle::gpu {

struct WgmmaConfig {
  int64_t tile_rows, tile_columns;
  int64_t groups;  // Of consumers.
  int64_t stages;
  // Two groups each take whole tiles, in turn, rather than half of every tile. One's epilogue then hides behind the
  // other's products.
  bool takes_turns = false;
};

bool takes(const WgmmaConfig& config, const Kernel& kernel, const Target& target);
// In no unit. It only ranks these configs.
double estimate_time(const WgmmaConfig& config, const Kernel& kernel, const Target& target);
void build(Frame& frame, const WgmmaConfig& config);

}  // namespace heddle::gpu
