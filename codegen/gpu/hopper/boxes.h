// Moves tiles between global and shared memory with the copy engine (TMA).
#pragma once

#include <optional>

#include "codegen/gpu/hopper/panels.h"

namespace heddle::gpu {

// One side of a tile: which of a kernel's axes it runs along, and how far.
struct TileSide {
  Term axis;  // An Index, or 0 where the extent is 1.
  int64_t length;
};

// An access to a buffer, as a tensor map whose box is one panel of a tile.
struct BoxView {
  TensorMap map;          // At the capacity.
  Dims extents, strides;  // The live ones, for each of the map's axes.
  Dim offset;
  Terms corner;  // For each of the map's axes, in terms of the kernel's. The first is along the columns.
  Term rows;     // The kernel's axis that the tile's rows run along.
};

// Nothing, unless the offset is a strided view whose columns are contiguous, and no box straddles two of the axes that
// a side stands for. Tiles must start at multiples of their lengths. Past the end of a side's axis nothing is stored,
// and a box that crosses that end loads zeros there. The kernel must make the access all over its domain. A ranged
// view must suit the copy engine at every size: its strides, for one, must be known to be multiples of 16 bytes.
std::optional<BoxView> find_view(const Buffer& buffer, Term offset, TileSide rows, TileSide columns);

// One thread calls `load` or `store`, with the kernel's point at the tile's first row and column.
class BoxCopier {
 public:
  BoxCopier(Frame& frame, const loop::Array& global, const BoxView& view, const PanelTile& tile);

  // Starts fetching the map, which the first copy would otherwise wait for.
  void prefetch() const;
  // The mbarrier must expect the tile's stage_bytes(), even where the tile is past the edge.
  void load(const loop::Point& first, Term stage, const loop::Expr& mbarrier) const;
  // Two blocks of a cluster want the same tile, and each loads half of its rows for both. The view's box is that half.
  void load_half(const loop::Point& first, Term stage, const loop::Expr& mbarrier, Term rank) const;
  // Only brings the tile into the L2 cache, which is right whatever another kernel writes there later.
  void warm(const loop::Point& first) const;
  void store(const loop::Point& first, Term stage) const;

 private:
  loop::Expr corner(const loop::Point& first, int64_t column) const;

  Frame& frame_;
  PanelTile tile_;
  Terms corner_;
  Term rows_, columns_;  // The kernel's axes.
  loop::Expr map_;
};

}  // namespace heddle::gpu
