// Attention's operands as sides of contractions, which is how loaders take them.
#pragma once

#include <string>

#include "codegen/gpu/parts/tile.h"

namespace heddle::gpu {

// Heads are padded with zeros to a multiple of this.
inline constexpr int64_t kHeadStep = 16;
// A ranged head is padded to its capacity, and so Answer::choices must tell its sizes apart.
int64_t padded_head(Dim size);
std::string head_choices(const Kernel& kernel);
// Why tensor cores would do little but multiply padding, or empty.
std::string padding_objection(const AttentionKernel& form);

// A term of attention's as one side of a contraction: two of its indices become ContractionKernel::kM and kK.
Operand as_operand(const Kernel& kernel, Term term, const Dims& extents, int outer, int summed, DType dtype);

// An operand and the size of its tile, which has the operand's own layout if the products can read that.
struct HeadTile {
  HeadTile(const Operand& given, bool sums_head, int64_t tile_rows);

  Operand operand;
  int64_t rows, columns;
};

// The outer axis of q is m, that of k the key, and that of v n. Its index is ContractionKernel::kM.
struct AttentionOperands {
  AttentionOperands(const Kernel& kernel, DType dtype);

  Operand q, k, v;
};

}  // namespace heddle::gpu
