// An operand of wgmma that the copy engine loads.
#pragma once

#include <optional>

#include "codegen/gpu/hopper/boxes.h"
#include "codegen/gpu/tile.h"

namespace heddle::gpu {

struct BoxOperand {
  Operand operand;
  BoxView view;
};

// Nothing, if its tiles of that size are not boxes in a layout that wgmma takes.
std::optional<BoxOperand> as_boxes(const Kernel& kernel, const Operand& operand, int64_t outer, int64_t depth);

// An operand's stages.
struct Feed {
  Feed(Frame& frame, const BoxOperand& boxes, int64_t outer, int64_t depth, int64_t stages);

  bool is_k_major;
  PanelTile tile;
  BoxCopier copier;
};

}  // namespace heddle::gpu
