// What the tiled schedules for matrix products share: which way round they take one, and the order of its tiles.
#pragma once

#include <string>

#include "codegen/gpu/parts/tensor_cores.h"
#include "codegen/gpu/parts/tile.h"

namespace heddle::gpu {

// The result as rows and columns, which are M and N, or N and M if it is transposed.
struct Orientation {
  // The one whose columns are contiguous in the stores.
  explicit Orientation(const Kernel& kernel);
  Orientation flipped() const;

  // A gives the rows, and B the columns.
  Operand a(DType dtype) const { return operand(!is_transposed, dtype); }
  Operand b(DType dtype) const { return operand(is_transposed, dtype); }
  Operand a(Factors factors) const { return a(is_transposed ? factors.b : factors.a); }
  Operand b(Factors factors) const { return b(is_transposed ? factors.a : factors.b); }
  loop::Point point(Term batch, Term row, Term column) const;

  // The stores count pairs, where the sums have them. These give how many rows and columns of sums one point takes...
  int row_span() const { return is_transposed ? form->sums_per_point() : 1; }
  int column_span() const { return is_transposed ? 1 : form->sums_per_point(); }
  // ...and the stores' own Index terms, and their extents.
  Dim stored_rows() const { return floor_div(rows, row_span()); }
  Dim stored_columns() const { return floor_div(columns, column_span()); }
  Term row_index() const;
  Term column_index() const { return flipped().row_index(); }

  const Kernel* kernel;
  const ContractionKernel* form;
  bool is_transposed;
  Dim rows, columns;

 private:
  Operand operand(bool is_left, DType dtype) const;
};

// With up to this many rows or columns, a product is narrow: it is bound by reading its other operand, as a sum is.
inline constexpr int64_t kNarrowProduct = 4;

// Why tiles gain nothing, if the product never has more than that many rows or columns. Otherwise this is empty.
std::string narrowness(const ContractionKernel& form, int64_t most = kNarrowProduct);

// With up to this many rows, a product of quantised weights takes them all in one tile.
inline constexpr int64_t kRowsOfOnePass = 32;
inline constexpr char kRereads[] = "it would read each weight more than once";

// Where a tile starts.
struct Corner {
  Term batch, row, column;
  // Where the rows are sorted into groups: the m at which the tile's group ends. The tile may lie wholly past that.
  Term m_end;

  Corner moved(Term rows, Term columns) const { return {batch, row + rows, column + columns, m_end}; }
  Corner flipped() const { return {batch, column, row, m_end}; }
  // The same place, as the stores count.
  Corner stored(const Orientation& result) const {
    return {batch, floor_div(row, result.row_span()), floor_div(column, result.column_span()), m_end};
  }
  // Whether the tile has anything to compute from this row or column on. Null is true.
  Term has_work(const Orientation& result, Term rows = 0, Term columns = 0) const;
};

// Tiles that run at the same time go some way down before going across, and so share operands in the L2 cache.
//
// Where the rows are sorted into groups, each group's tiles start at its own first row. The numbers of tiles are known
// only on the device, so there are positions for the most that there can be, and some have no work.
struct TileOrder {
  TileOrder(const Orientation& result, int64_t tile_rows, int64_t tile_columns);

  Dim count() const { return batch * down * across; }
  // About how many of them have work.
  Dim busy_count() const;
  Corner corner(Frame& frame, Term position) const;

  int64_t tile_rows, tile_columns;
  Dim batch, down, across;

 private:
  bool sorts_rows() const;
  int64_t tile_m() const { return result_.is_transposed ? tile_columns : tile_rows; }
  Corner in_group(Frame& frame, Term m_tile, Term first_n) const;

  Orientation result_;
};

}  // namespace heddle::gpu
