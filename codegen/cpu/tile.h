// The micro-kernel of products: a few rows of sums in registers, to which each step of K adds an outer product.
#pragma once

#include <functional>

#include "codegen/cpu/nest.h"
#include "compiler/ir/dots.h"

namespace heddle::cpu {

// The steps of K, or its words, in one trip of a tile's loop.
inline constexpr int kUnroll = 4;

// A tile is two registers wide, and so is a panel of its right operand.
inline int panel_bytes(const Target& target) { return 2 * target.vector_bytes; }
inline int panel_width(const Target& target, DType dtype) { return panel_bytes(target) / size_of(dtype); }
// The rows of the tiles that cover a matrix of `rows` soonest. Ranged rows get the tallest that they can fill.
int tile_height(const Target& target, Dim rows, int panels = 1);

class Tile {
 public:
  // It spans a panel for each of `types`. Its sums start as zero.
  Tile(Nest& nest, int rows, const std::vector<loop::Type>& types, int chains, Dot dot = Dot::Single);

  // How many sets of sums, taken in turn, hide an FMA's latency in tiles of this many panel rows.
  static int chains_for(int panel_rows) { return panel_rows == 1 ? kUnroll : panel_rows <= 3 ? 2 : 1; }

  // Adds left(row) * right[panel] to each sum. Unless the dot is Single, both are words.
  void step(const std::function<loop::Expr(int row)>& left, const loop::Exprs& right);
  // After the last step: a variable for each row and panel. Each of its lanes is the sum of `folds` neighbouring ones.
  std::vector<loop::Exprs> finish(int folds = 1);

 private:
  Nest& nest_;
  std::vector<std::vector<loop::Exprs>> sums_;  // By chain, row and panel.
  Dot dot_;
  size_t steps_ = 0;
};

// Scratch for a block of a product's right operand, as [column / width][row][width]. Rows and columns are counted from
// the block's corner, and the layout is that of the largest block.
class Panels {
 public:
  Panels() = default;
  Panels(Nest& nest, DType dtype, Dim rows, Dim columns, int width);

  const loop::Array& array() const { return array_; }
  Term offset(Term row, Term column) const;
  // Zeroes a row of the panel that starts at the column. Lanes past a matrix's last column are never stored, but a
  // stray subnormal in one would be slow.
  void clear(Nest& nest, Term row, Term column) const;

 private:
  loop::Array array_;
  int64_t stride_ = 0;
  int width_ = 1;
};

}  // namespace heddle::cpu
