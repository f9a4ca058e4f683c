// The online softmax and the epilogue of attention, on sums that a warp holds as tensor cores leave them. A thread has
// every eighth row, and the four threads of a quad share those rows' columns:
//
//     column    0 1  2 3  4 5  6 7  8 9 ...
//     row 0     t0   t1   t2   t3   t0          pieces 0, rows, 2 * rows ...
//     row 1     t4   t5   t6   t7   t4
//     row 8     t0   t1   t2   t3   t0          pieces 1, rows + 1 ...
//
// A piece is a vector of neighbouring columns, usually two.
#pragma once

#include "codegen/gpu/parts/frame.h"

namespace heddle::gpu {

inline constexpr int kQuad = 4, kQuads = 8;

// A block's queries.
struct QueryTile {
  Term batch, first;
  int64_t rows;
};

// What attention and a chain both have. The bounds are of the batch and the query.
struct BandedForm {
  BandedForm(const AttentionKernel& form) : BandedForm(form.batch, form.m, form.keys, form.begin, form.end) {}
  BandedForm(const ChainKernel& form) : BandedForm(form.batch, form.m, form.keys, form.begin, form.end) {}
  BandedForm(Dim batch, Dim m, Dim keys, Term begin, Term end)
      : batch(batch), m(m), keys(keys), begin(begin), end(end) {}

  Dim batch, m, keys;
  Term begin, end;
};

Dim count_query_tiles(const BandedForm& form, int64_t rows);
// Neighbours share keys in the L2 cache, and the queries that a causal mask leaves the most work go first.
QueryTile query_tile(Frame& frame, const BandedForm& form, int64_t rows, Term position);

// The tiles of keys that the band of some query in the block touches. `first` is a tile even if there are none.
struct KeyTiles {
  KeyTiles(Frame& frame, const BandedForm& form, const QueryTile& queries, int64_t tile_keys);

  Dim all;          // How many the kernel has.
  Term first, end;  // `end` may be anywhere.
};

// One of a thread's rows.
struct BandRow {
  Term m, is_real;  // Past the last query, `m` repeats it.
  Term begin, end;
};

// For a warp's queries, a multiple of 16. `lane` is the thread's place in the warp.
std::vector<BandRow> rows_of_thread(Frame& frame, const BandedForm& form, const QueryTile& queries, Term lane);
// Gives the variables of a tile's pieces this value outside the band. Only the tiles on its edges pay for that.
// `place` is the thread's in its quad.
void mask_band(Frame& frame, std::span<const BandRow> rows, const loop::Exprs& pieces, Term first_key, Term place,
               double value);

class Softmax : InFrame {
 public:
  // For a warp's queries, a multiple of 16. `lane` is the thread's place in the warp.
  Softmax(Frame& frame, const QueryTile& queries, Term lane);

  struct Step {
    loop::Exprs weights;   // In place of the products.
    loop::Exprs rescales;  // For each of the thread's rows: what to multiply its sums by, before adding to them.
  };
  // Takes the next tile's products.
  Step absorb(const loop::Exprs& products, Term first_key);
  // Makes the kernel's stores.
  void finish(const loop::Exprs& sums);

 private:
  struct Row {
    Term m, is_real;
    loop::Expr top;    // In units of `scale_`.
    loop::Expr total;  // Of this thread's columns.
  };

  loop::Exprs scores_of(const loop::Exprs& products, Term first_key);
  void drop_nan(Step& step);
  loop::Expr across_quad(ReduceOp op, loop::Expr value);
  void store_row(const Row& row, loop::Exprs pieces);

  const AttentionKernel& form_;
  Term batch_, place_;  // The thread's, in its quad.
  // If the score only scales the product, the scale joins the one that exp2 needs.
  Term score_;
  double scale_ = 1;
  std::vector<BandRow> bands_;
  std::vector<Row> rows_;
};

}  // namespace heddle::gpu
