// The stages of a product with coded weights. Each holds one tile's k of everything that the warps read:
//
//     activations   [row][k], swizzled
//     codes         [strip][slab][words], as they lie in global memory
//     scales, zeros [strip][span][16 columns], likewise, unless they are constants
//     row scales    [span][row], if the activations are codes too
#pragma once

#include <vector>

#include "codegen/gpu/codes/plan.h"

namespace heddle::gpu {

class CodeRing : InFrame {
 public:
  // Where the block's tile starts.
  struct Start {
    Term batch, m, n;
  };

  CodeRing(Frame& frame, const CodesPlan& plan, const Start& start, Term thread);
  static int64_t stage_bytes(const CodesPlan& plan);

  // Starts filling the stage. What lies outside the product becomes zero.
  void fetch(Term first_k, Term stage);
  // Stores the row scales that `fetch` has loaded. Until then those loads are in flight.
  void finish();

  // These load from a stage. Rows, strips and k count from the tile's start.
  loop::Expr activations(Term row, Term k, Term stage) const;  // A run of them.
  loop::Expr words(Term strip, Term slab, Term word, int count, Term stage) const;
  // For the columns `quad` and `quad + 8`.
  loop::Expr scales(Term strip, Term quad, Term k, Term stage) const;
  loop::Expr zeros(Term strip, Term quad, Term k, Term stage) const;
  loop::Expr row_scales(Term row, Term k, Term stage) const;  // For that row and the next.

 private:
  // A tensor that has `size` elements in a row for each strip and each `depth` of k.
  struct Table {
    Term read;
    int64_t depth, size;
    loop::Array array;
  };

  static std::vector<Table> tables_of(const CodesPlan& plan);
  Term offset_in(const Table& table, Term strip, Term place, Term stage) const;
  loop::Expr by_column(Term term, Term strip, Term quad, Term k, Term stage) const;
  void fetch_activations(Term first_k, Term stage);
  void fetch_table(const Table& table, Term first_k, Term stage);
  void fetch_row_scales(Term first_k, Term stage);

  const CodesPlan& plan_;
  const CodesConfig& config_ = plan_.config;
  Start start_;
  Term thread_;
  SharedTile activations_;
  std::vector<Table> tables_;  // The codes come first.
  loop::Array row_scales_;
  std::vector<std::function<void()>> stores_;
};

}  // namespace heddle::gpu
