// Tiles in shared memory, and how a contraction's operands get into them.
#pragma once

#include <optional>
#include <tuple>

#include "codegen/gpu/parts/frame.h"

namespace heddle::gpu {

// The 32 banks hold 8 chunks side by side. A swizzle permutes the chunks of each row, by XOR, so that those which a
// warp reads together lie in different banks.
enum class Swizzle : uint8_t {
  None,
  Columns,  // For reading one chunk of each of 8 consecutive rows.
  Pairs,    // For two chunks of each of 4 rows, consecutive or 4 apart; and for every other chunk of a run of 16.
  Quads,    // For two chunks of each of 4 consecutive rows, and for every fourth chunk of a run of 32.
  Halves,   // For four chunks of each of 2 consecutive rows.
};

// Row-major, and as many of them as the pipeline has stages.
struct SharedTile {
  loop::Array array;
  int64_t rows, columns;
  Swizzle swizzle;

  // Lanes in `column` must stay within a chunk.
  Term offset(Term row, Term column, Term stage = 0) const;
};

// One side of a product. Its outer axis is M or N.
struct Operand {
  // The term is this input at `offset` where `condition` holds, else padding, and whole chunks of it can be copied.
  struct Copy {
    int input;
    Term offset, condition;
    Term padding;  // Null for zeros. A quantised image is padded with its zero point, which is the same everywhere.
  };

  Operand(const Kernel& kernel, Term term, Term outer, Term k, DType dtype, bool must_be_k_major = false);

  Term term;
  Term outer, k;    // The kernel's Index terms, or 0 where the extent is 1.
  DType dtype;      // In shared memory.
  bool is_k_major;  // Bytes always are, since no instruction transposes them.
  std::optional<Copy> copy;

  bool has_padding() const { return copy && copy->padding; }
};

// Moves an operand's tiles into shared memory, in the layout that the Operand has.
class TileLoader {
 public:
  struct Place {
    Term batch, first_outer;  // Of the block.
    Term thread;
    int64_t threads;
    Term k_end;  // If the block sums only a part of k.
  };

  TileLoader(Frame& frame, const Operand& operand, const SharedTile& tile, const Place& place)
      : frame_(frame), operand_(operand), tile_(tile), place_(place) {}

  // Starts on the tile that begins at this k. What lies outside the operand becomes zero.
  void fetch(Term first_k, Term stage);
  // Stores what `fetch` had to compute. Until then the loads are in flight.
  void finish();

 private:
  void copy_chunk(const loop::Point& point, Term inside, Term destination);

  Frame& frame_;
  const Operand& operand_;
  const SharedTile& tile_;
  Place place_;
  std::vector<std::tuple<Term, loop::Expr, Term>> computed_;  // Offsets in the tile, chunks, and guards.
};

}  // namespace heddle::gpu
