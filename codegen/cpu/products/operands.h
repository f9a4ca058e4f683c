// Where a product's tiles find their operands: in place, or in scratch to which each block is first copied.
//
// Along K everything here counts words. With bytes, a word of A is four neighbours in a row, and a word of B is four
// neighbours in a column:
//
//     a row of A   │k0 k1 k2 k3│k4 k5 k6 k7│…      a panel of B   │k0 k1 k2 k3│k0 k1 k2 k3│…   one word of K
//                   └─ broadcast to each lane                       column 0    column 1
//
// Where K doesn't fill its last word, B has zeros there. A is then copied, so that no word is read past its end.
#pragma once

#include "codegen/cpu/nest.h"
#include "codegen/cpu/products/tiling.h"
#include "codegen/cpu/tile.h"

namespace heddle::cpu {

class Operands {
 public:
  // The numbers of the tiling's blocks, and the batch, are to be those of the loops that are open.
  Operands(Nest& nest, const ContractionKernel& kernel, const Tiling& tiling, const Term& batch);

  // Copies the current blocks of the operands that need it.
  void copy_blocks() const;

  // A row of A, and what `left` needs of it that is best worked out only once.
  struct Row {
    Term m, a;
  };
  Row row_at(Term m) const;

  loop::Expr left(const Row& row, Term word) const;
  // The words of some columns of one panel.
  loop::Expr right(Term word, Term first_column, int columns) const;
  // The same for a tiling that folds: each column has a lane for each of several steps. Those past `count` are zero.
  loop::Expr folded_left(const Row& row, Term first_k, int count, int columns) const;
  loop::Expr folded_right(Term first_k, int count, Term first_column, int columns) const;

 private:
  Term a(Term m, Term k) const { return loop::Point{{batch_, m, Term(), k}}(kernel_.a); }
  Term b(Term k, Term n) const { return loop::Point{{batch_, Term(), n, k}}(kernel_.b); }
  Term word_of_b(Term word, Term n) const;
  int64_t a_stride() const;
  Term a_offset(Term m, Term k) const;
  Term b_offset(Term word, Term n) const;
  loop::Expr load_words(const loop::Array& array, Term offset, int count) const;
  void copy_a() const;
  void copy_b() const;

  Nest& nest_;
  const ContractionKernel& kernel_;
  const Tiling& tiling_;
  const Term& batch_;
  int steps_ = steps_of(tiling_.dot);
  loop::Array a_;
  Panels b_;
};

}  // namespace heddle::cpu
