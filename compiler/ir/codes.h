// Operands of products that are small integers with a scale for each block of k, and how constant ones lie in memory.
//
// The pass pack-codes finds such weights, asks the target's Advice for a layout, and repacks them. It leaves `b` as an
// ordinary term over the packed words, so any schedule is still right. One that knows the layout calls
// `as_coded_product` and `words_of` on its kernel, and unpacks the words in its own way.
#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/kernel.h"

namespace heddle {

// An f32 operand that is (code - zero) * scale. The terms use the indices of a contraction.
struct Codes {
  Term code;   // An i32 whose range spans at most 256 values. Once packed, that range is [0, 2^CodeLayout::bits).
  Term zero;   // An i32 that fits 16 bits, or an f32. It is often a constant.
  Term scale;  // An f32.
  // The zero and the scale depend on k only through k // block. If they don't depend on it at all, this is k's extent.
  int64_t block = 0;
  std::optional<DType> rounding;  // The half float to which the operand is rounded, if any.

  int bits() const;  // The fewest that tell the codes apart.
  Term value() const;
};

// Nothing unless the operand has that form. `k` is the extent of the index kK.
std::optional<Codes> as_codes(Term operand, int64_t k);

// A product whose right operand is codes.
struct CodedProduct {
  Dim batch, m;
  int64_t n, k;
  Term a;
  Codes b;
};

std::optional<CodedProduct> as_coded_product(const ContractionKernel& kernel);

// The matrix of codes is cut into tiles, and padded to whole ones with the code 0. In memory it is u32 words,
//
//     [matrix][n // tile's n][k // tile's k][words of a tile]
//
// which the codes of a tile fill from the lowest bit up. Their order is that of a number whose digits are digits of k
// and n. For example, with 4 bits, {{kK, 8, 4}, {kN, 1, 16}, {kK, 1, 8}} is a tile of 32 steps and 16 columns, in which
// a word has 8 steps of one column, and 16 neighbouring words have the same steps of 16 columns.
//
// Scales, and zeros, are tensors of their own unless they are constants. They are padded with 0, and lie as
//
//     [matrix][n // tile's n][k // block][columns of a tile]
//
// Half floats stay half floats, and integer zeros are u8 if they fit, and else i16.
struct CodeLayout {
  // (index // below) % extent. An axis's digits must cover it from 1 up, with no gaps.
  struct Digit {
    ContractionKernel::Axis axis;
    int64_t below, extent;
  };
  using Digits = std::vector<Digit>;  // From the outermost to the innermost.

  int bits = 4;  // For each code: 1, 2, 4 or 8, and at least Codes::bits().
  Digits tile;
  Digits columns;               // The order of a tile's scales and zeros. If it is empty, they are in the order of n.
  bool narrows_scales = false;  // f32 scales should be stored as bf16, if that changes none of them.

  int codes_per_word() const { return 32 / bits; }
  int64_t extent(ContractionKernel::Axis axis) const;  // Of a tile.
};

// The number that has these digits of n and k.
Term position_of(const CodeLayout::Digits& digits, Term n, Term k);
// The reverse: the part of n, or of k, that the digits of a position stand for.
Term index_at(const CodeLayout::Digits& digits, ContractionKernel::Axis axis, Term position);
// The code in a word, given its position in its tile.
Term code_in(const CodeLayout& layout, Term word, Term position);

// If a kernel's codes lie in this layout: the Read of the u32 that holds each. Else null. The kernel's k may be a piece
// of the matrix's that starts at a whole tile, as split-products leaves it.
Term words_of(const CodedProduct& product, const CodeLayout& layout);

}  // namespace heddle
