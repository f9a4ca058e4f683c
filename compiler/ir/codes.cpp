#include "compiler/ir/codes.h"

#include <algorithm>
#include <bit>
#include <ranges>

#include "compiler/terms/integers.h"
#include "compiler/terms/linear.h"
#include "runtime/support/arithmetic.h"

namespace heddle {
namespace {

using Axis = ContractionKernel::Axis;

// Indices that no contraction has, for a place within a block or a tile.
constexpr int kInnerK = Axis::kK + 1, kInnerN = Axis::kK + 2;
// What changes more often than this along k is a part of the code.
constexpr int64_t kShortestBlock = 4;

// An index as a tile's start plus a place in that tile.
Term in_tiles(int id, int64_t extent, int64_t tile, Term inner) {
  return index(id, ceil_div(extent, tile)) * tile + inner;
}

// The longest blocks of k along which all of the terms stay the same.
int64_t block_of(const Terms& terms, int64_t k) {
  const auto holds = [&](int64_t block) {
    const Terms at = {Term(), Term(), Term(), in_tiles(Axis::kK, k, block, index(kInnerK, block))};
    return std::ranges::none_of(terms, [&](Term term) { return uses_index(substitute(term, at), kInnerK); });
  };
  if (holds(k)) return k;
  int64_t longest = 1;
  for (const Term term : subterms(terms)) {
    // A piece of k may start in the middle of a block, and then only a part of that length holds.
    int64_t block = divisor_of(term, ScalarOp::FloorDiv).value_or(1).as_int().value_or(1);
    while (block > longest && !(block < k && holds(block))) block = block % 2 == 0 ? block / 2 : 1;
    longest = std::max(longest, block);
  }
  return longest;
}

bool is_short(Term term) { return fits_in(term, DType::I16); }

// Sorts the parts of a sum of short integers into the code and the zero.
void add_summands(Term term, int64_t sign, int64_t k, Codes& codes) {
  // A wider dtype can't have wrapped around, if its operands are short.
  const bool is_exact =
      size_of(term.dtype()) >= 4 && is_signed_integer(term.dtype()) && std::ranges::all_of(term.operands(), is_short);
  if (is_exact && term.kind() == TermKind::Cast) return add_summands(term.operand(0), sign, k, codes);
  if (is_exact && (term.is(ScalarOp::Add) || term.is(ScalarOp::Sub))) {
    add_summands(term.operand(0), sign, k, codes);
    return add_summands(term.operand(1), term.is(ScalarOp::Add) ? sign : -sign, k, codes);
  }
  if (is_exact && term.is(ScalarOp::Mul) && term.operand(1).as_int() == -1)
    return add_summands(term.operand(0), -sign, k, codes);
  const bool is_zero = block_of({term}, k) >= std::min(kShortestBlock, k);
  Term& sum = is_zero ? codes.zero : codes.code;
  sum = (sign > 0) != is_zero ? sum + cast(term, DType::I32) : sum - cast(term, DType::I32);
}

// The integer that a term converts to f32, or null.
Term converted_integer(Term term) {
  return term.kind() == TermKind::Cast && is_short(term.operand(0)) ? term.operand(0) : Term();
}

// From the two factors of an operand. The first is f32(code - zero), or f32(code) - zero.
std::optional<Codes> from_factors(Term centred, Term scale, int64_t k) {
  const Term none = Scalar::from_int(0, DType::I32);
  Codes codes{none, none, scale};
  if (const Term whole = converted_integer(centred)) {
    add_summands(whole, 1, k, codes);
    if (!is_short(codes.zero)) return std::nullopt;
  } else if (centred.is(ScalarOp::Sub) && converted_integer(centred.operand(0))) {
    codes.code = cast(converted_integer(centred.operand(0)), DType::I32);
    codes.zero = centred.operand(1);
    // Moving the codes to start at 0 would round such a zero.
    if (codes.code.range().low != 0) return std::nullopt;
  }
  if (!uses_index(codes.code, Axis::kK) || codes.bits() > 8) return std::nullopt;
  codes.block = block_of({codes.zero, codes.scale}, k);
  return codes.block >= kShortestBlock ? std::optional(codes) : std::nullopt;
}

}  // namespace

int Codes::bits() const { return std::bit_width<uint64_t>(code.range().high - code.range().low); }

Term Codes::value() const {
  const Term centred = is_float(zero.dtype()) ? cast(code, DType::F32) - zero : cast(code - zero, DType::F32);
  return cast(centred * scale, rounding.value_or(DType::F32));
}

std::optional<Codes> as_codes(Term operand, int64_t k) {
  if (operand.dtype() != DType::F32 || k < kShortestBlock) return std::nullopt;
  std::optional<DType> rounding;
  if (operand.kind() == TermKind::Cast && is_half(operand.operand(0).dtype())) {
    if (operand.operand(0).kind() != TermKind::Cast) return std::nullopt;
    rounding = operand.operand(0).dtype();
    operand = cast(operand.operand(0).operand(0), DType::F32);
  }
  std::optional<Codes> codes = from_factors(operand, constant_like(operand, 1), k);
  for (int side = 0; side < 2 && !codes && operand.is(ScalarOp::Mul); ++side)
    codes = from_factors(operand.operand(side), operand.operand(1 - side), k);
  if (codes) codes->rounding = rounding;
  return codes;
}

std::optional<CodedProduct> as_coded_product(const ContractionKernel& kernel) {
  if (!kernel.n.is_fixed() || !kernel.k.is_fixed()) return std::nullopt;
  const std::optional<Codes> b = as_codes(kernel.b, kernel.k.fixed());
  if (!b) return std::nullopt;
  return CodedProduct{kernel.batch, kernel.m, kernel.n.fixed(), kernel.k.fixed(), kernel.a, *b};
}

int64_t CodeLayout::extent(Axis axis) const {
  int64_t product = 1;
  for (const Digit& digit : tile) product *= digit.axis == axis ? digit.extent : 1;
  return product;
}

Term position_of(const CodeLayout::Digits& digits, Term n, Term k) {
  Term position = 0;
  for (const auto& [axis, below, extent] : digits)
    position = position * extent + floor_mod(floor_div(axis == Axis::kN ? n : k, below), extent);
  return position;
}

Term index_at(const CodeLayout::Digits& digits, Axis axis, Term position) {
  Term result = 0;
  for (const CodeLayout::Digit& digit : std::views::reverse(digits)) {
    if (digit.axis == axis) result = result + floor_mod(position, digit.extent) * digit.below;
    position = floor_div(position, digit.extent);
  }
  return result;
}

Term code_in(const CodeLayout& layout, Term word, Term position) {
  const Term shift = cast(floor_mod(position, layout.codes_per_word()) * layout.bits, DType::U32);
  return cast(apply(ScalarOp::Shr, word, shift) & ((1 << layout.bits) - 1), DType::I32);
}

Term words_of(const CodedProduct& product, const CodeLayout& layout) {
  const Terms parts = subterms(product.b.code);
  const auto word = std::ranges::find(parts, TermKind::Read, &Term::kind);
  if (word == parts.end() || word->dtype() != DType::U32) return {};
  const int64_t columns = layout.extent(Axis::kN), steps = layout.extent(Axis::kK);
  const Term n = index(kInnerN, std::min(columns, product.n)), k = index(kInnerK, std::min(steps, product.k));
  const Terms at = {Term(), Term(), in_tiles(Axis::kN, product.n, columns, n), in_tiles(Axis::kK, product.k, steps, k)};
  const Term position = position_of(layout.tile, n, k), moved = substitute(*word, at);
  const Term start = moved.operand(0) - floor_div(position, layout.codes_per_word());
  const bool matches = !uses_index(start, kInnerN) && !uses_index(start, kInnerK) &&
                       substitute(product.b.code, at) == code_in(layout, moved, position);
  return matches ? *word : Term();
}

}  // namespace heddle
