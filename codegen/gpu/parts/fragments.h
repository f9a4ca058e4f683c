// The operands of mma.sync. A fragment is 16 rows or columns by two chunks of k: four 8 x 16-byte matrices, a register
// each. One of A and half of one of B make an mma, whose sums a warp holds like this:
//
//     A        k        B        k              sums   0 1  2 3  4 5  6 7
//   m 0-7    0   2    n 0-7    0   1            row 0  t0   t1   t2   t3     registers 0 and 1
//   m 8-15   1   3    n 8-15   2   3            row 1  t4   t5   t6   t7
//                                               row 8  t0   t1   t2   t3     registers 2 and 3
//
// A dtype of F32 means tf32.
#pragma once

#include "codegen/gpu/parts/multiplier.h"
#include "codegen/gpu/parts/tensor_cores.h"

namespace heddle::gpu {

inline constexpr int64_t kFragmentRows = 16, kMatrixRows = 8;

enum class Factor : uint8_t { A, B };

// `lane` is the thread's place in its warp.
loop::Expr load_fragment(loop::Lowering& lowering, const WarpOperand& operand, Factor factor, Term lane, int64_t outer,
                         int64_t k, Term stage);
// Rounds tf32 to nearest, which tensor cores would truncate.
loop::Expr round_fragment(DType dtype, const loop::Expr& fragment);
loop::Expr multiply_fragments(Factors factors, const loop::Expr& a, const loop::Expr& half_of_b,
                              const loop::Expr& sums);

}  // namespace heddle::gpu
