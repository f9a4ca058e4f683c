// An operand of wgmma on its way into shared memory: in boxes, by the copy engine, or gathered by threads.
#pragma once

#include <optional>
#include <string>

#include "codegen/gpu/hopper/boxes.h"
#include "codegen/gpu/parts/tile.h"

namespace heddle::gpu {

// Why wgmma can't be fed from the copy engine for this job, whatever its operands. It is empty if it can.
std::string hopper_objection(const Job& job);

// Whether the kernel is like a step of decoding: it usually has no more than that many queries, and its keys grow from
// step to step. Tensor maps of the keys would be encoded again for each step, and each would need a new CUDA graph.
bool is_decoding(Dim queries, int64_t most_queries, Dim keys);
inline constexpr char kDecoding[] = "it has few rows, and its tensor maps would change as its other operand grows";

// How one operand arrives.
struct Supply {
  Operand operand;
  std::optional<BoxView> view;  // Without one, threads gather it.
};

// Nothing, if its tiles of that size are not boxes in a layout that wgmma takes. A tile's rows may be cut into shares,
// for as many blocks to load.
std::optional<Supply> as_boxes(const Kernel& kernel, const Operand& operand, int64_t outer, int64_t depth,
                               int64_t shares = 1);
// Nothing, unless it is half floats or bytes that come in 16-byte runs along k, or are padding.
std::optional<Supply> as_runs(const Operand& operand);

// An operand's stages.
struct Feed {
  Feed(Frame& frame, const Supply& supply, int64_t outer, int64_t depth, int64_t stages);

  // Each of a warpgroup's threads starts its copies of a tile.
  void gather(Frame& frame, const TileLoader::Place& place, Term first_k, Term stage) const;

  Operand operand;
  PanelTile tile;
  std::optional<BoxCopier> copier;
};

}  // namespace heddle::gpu
