// Turns the codes in a thread's registers into operands, with no conversion instruction, since those are slow.
//
// A float whose exponent makes its last bit worth 1 is a power of two plus whatever its fraction holds. So a code is
// masked into the fraction of such a float, and that power of two is subtracted along with the zero:
//
//     word            7 3 9 5 | 2 8 1 6
//     & 0x000f000f    0 0 0 5 | 0 0 0 6
//     | 0x64006400    6 4 0 5 | 6 4 0 6    the f16s 1029 and 1030
//     - (1024 + 8)         -3 |      -2
#pragma once

#include <map>

#include "codegen/gpu/codes/ring.h"

namespace heddle::gpu {

// What one thread has of one tile of codes. Below, a column is 0 or 1, for the thread's two. A k counts from the slab's
// start, as for the first thread of a quad.
class OwnCodes {
 public:
  OwnCodes(const CodesPlan& plan, const CodeRing& ring, Term strip, Term slab, Term lane, Term stage);

  // The codes at an even k and the next, less their zero, as two half floats in a u32.
  loop::Expr halves(int column, int64_t k, const loop::Expr& zero) const;
  // A code less its zero, as an f32.
  loop::Expr single(int column, int64_t k, const loop::Expr& zero) const;
  // The run of codes at k, as four u8s in a u32, with the middle two exchanged.
  loop::Expr bytes(int column, int64_t k) const;

 private:
  struct Place {
    loop::Expr word;
    int shift;
  };

  Place place_of(int column, int64_t k) const;
  // Some bits of the code at an even k, and of the next, in the halves of a u32.
  loop::Expr pair(int column, int64_t k, uint32_t bits) const;

  const CodesPlan& plan_;
  uint32_t mask_;
  std::map<int64_t, loop::Expr> words_;  // By the place in the tile of the first thread's.
};

}  // namespace heddle::gpu
