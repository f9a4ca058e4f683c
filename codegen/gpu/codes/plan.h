// Products whose weights are codes: integers of 2, 4 or 8 bits with a scale for each block of k. family.cpp decides on
// a plan, and emit.cpp draws and emits it.
#pragma once

#include "codegen/gpu/parts/product.h"
#include "compiler/ir/codes.h"

namespace heddle::gpu {

// The codes lie in tiles of one strip of columns by one slab of k. A warp takes a slab in steps, and in each step a
// thread has one run of k in each of two columns.
inline constexpr int64_t kStripColumns = 16, kSlabDepth = 64, kStepDepth = 16, kRunDepth = 4;

// The layout that the pass pack-codes is asked for, given how many bits the codes need.
CodeLayout fragment_layout(int bits);

// What the codes become in registers, and so what multiplies them.
enum class CodeUnit : uint8_t { Halves, Tf32, Bytes, Fma };

struct CodesConfig {
  bool uses_tensor_cores;
  int64_t tile_m, tile_n;
  int64_t warps_m, warps_n, warps_k;

  int64_t tile_k() const { return warps_k * kSlabDepth; }
  int64_t threads() const { return warps_m * warps_n * warps_k * kWarpSize; }
};

struct CodesPlan {
  CodesConfig config;  // Its tile has no more rows than the product needs.
  Orientation result;
  CodeUnit unit;
  Operand a;
  Term a_scale;  // Only for Bytes, where `a` is codes too.
  Codes b;
  CodeLayout layout;
  Term words;    // The Read of the codes.
  int64_t span;  // No scale or zero changes within this many k. It divides the tile's.
  int64_t stages = 2;

  TileOrder order() const;
};

// The Read that a scale or a zero is, or widens. It is null for a constant.
Term table_of(Term term);

void emit_codes(Frame& frame, const CodesPlan& plan);

}  // namespace heddle::gpu
