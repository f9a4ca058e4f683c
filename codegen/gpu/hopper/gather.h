// Hopper's schedule for products whose operands come in 16-byte runs, but not in boxes: above all, convolutions.
#pragma once

#include "codegen/gpu/frame.h"

namespace heddle::gpu {

struct GatherConfig {
  int64_t tile_rows, tile_columns;
  int64_t stages;
};

bool takes(const GatherConfig& config, const Kernel& kernel, const Target& target);
// In no unit. It only ranks these configs.
double estimate_time(const GatherConfig& config, const Kernel& kernel, const Target& target);
void build(Frame& frame, const GatherConfig& config);

}  // namespace heddle::gpu
