// From a warp's sums to a product's stores. Each warp goes its own way, through its own piece of shared memory, while
// the producer is already loading the next tile.
#pragma once

#include "codegen/gpu/hopper/boxes.h"
#include "codegen/gpu/hopper/warpgroup.h"
#include "codegen/gpu/parts/product.h"
#include "codegen/gpu/parts/staged_epilogue.h"

namespace heddle::gpu {

inline constexpr int64_t kPieceColumns = 64, kFragmentColumns = 16;

// An epilogue that runs on the sums where they are, and whose stores the copy engine makes while the next tile starts.
struct BoxEpilogue {
  BoxView output;
  // The Reads to fetch ahead: those that vary only along the columns, and all that vary along both axes.
  Terms vectors;
  std::vector<std::pair<Term, BoxView>> matrices;
};

struct TileShape {
  int64_t rows, columns;
  int64_t sums;  // That one thread holds.
};

// Nothing, unless there is one 16-bit output, and the matrices that it reads are few enough, and are strided views of
// the operands' dtype.
std::optional<BoxEpilogue> plan_boxes(const Orientation& result, DType operands, const TileShape& tile,
                                      int64_t most_matrices);

// What a Read gives all over a piece, packed into words in the order of the thread's sums.
struct HeldRead {
  Term read;
  loop::Expr words;
  bool has_rows;  // Else the thread's two rows share their words.
};

// One of the equal pieces of a vector.
loop::Expr piece_of(Frame& frame, const loop::Expr& vector, Term piece, int64_t pieces);

class WarpEpilogue {
 public:
  // Calls its second argument with what has been fetched for that piece.
  using Fetch = std::function<void(Term piece, const std::function<void(const std::vector<HeldRead>&)>&)>;

  // For that many warps, whose sums are that wide.
  WarpEpilogue(Frame& frame, const Orientation& result, int64_t warps, int64_t columns,
               const std::optional<BoxEpilogue>& plan);

  void prefetch() const;
  // Stores a warp's 16 rows at the corner. `count` is how often it has done so before.
  void store(const Consumer& consumer, const Sums& sums, const Corner& corner, Term count, const Fetch& fetch) const;
  // Before the warp exits.
  void finish() const;

 private:
  void store_box(const Consumer& consumer, const loop::Expr& values, const std::vector<HeldRead>& held,
                 const Corner& corner, Term count) const;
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
