#include "runtime/emulator/machine/tensor_core.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "runtime/emulator/machine/fault.h"
#include "runtime/emulator/machine/float_format.h"
#include "runtime/emulator/machine/warp.h"
#include "runtime/tensor/half.h"

// Vectors run along the rows, in an inner loop that is unrolled. Clang would rather gather along the loop outside it.
#ifdef __clang__
#define HEDDLE_OUTER_LOOP _Pragma("clang loop vectorize(disable) interleave(disable)")
#else
#define HEDDLE_OUTER_LOOP
#endif

namespace heddle::emulator {
namespace {

struct SumRule {
  int group_bytes;    // How much of K is added at once.
  int fraction_bits;  // What each term keeps, below the largest exponent.
  int result_bits;    // The fraction bits that an f32 result keeps.
};

struct Generation {
  int capability;        // The first that the row applies to.
  SumRule wide, float8;  // The first is for f16, bf16 and tf32.
  int least_exponent;    // Terms are never lined up under a lower one.
  bool has_float8_mma;
};

// The rows of 75 and 90 reproduce results captured on an A100 and an H100. docs/emulator.md has the others' sources.
constexpr Generation kGenerations[] = {
    {75, {16, 24, 23}, {}, -132, false},
    {89, {16, 24, 23}, {16, 13, 13}, -132, true},
    {90, {32, 25, 23}, {32, 13, 13}, -133, false},
    {120, {32, 25, 23}, {32, 25, 23}, -133, true},
};
constexpr int kLeastF16Exponent = -21;  // The same limit where the sums are f16.

const Generation& generation_of(int capability) {
  return std::ranges::upper_bound(kGenerations, capability, {}, &Generation::capability)[-1];
}

struct FactorType {
  int bits;
  FloatFormat format{};
  bool is_signed = false;  // Of an integer.
};

// In the order of Factor.
constexpr FactorType kFactorTypes[] = {{16, kF16},    {16, kBf16}, {32, kTf32},   {8, kE4m3}, {8, kE5m2},
                                       {8, {}, true}, {8},         {4, {}, true}, {4}};

const FactorType& type_of(Factor factor) { return kFactorTypes[static_cast<int>(factor)]; }

constexpr int kBlock = 8;  // Rows or columns are unpacked this many at a time.
constexpr int kMaxIntegerDepth = 64, kMaxFloatDepth = 32;
constexpr int16_t kZeroExponent = -1000;  // A product with a zero is never the largest term.

template <class T>
using PerRow = std::array<T, kProductRows>;

// Eight rows of A or columns of B. Each element is in the highest bits of a word.
struct Lines {
  int size, line_step, k_step;
  alignas(32) std::array<uint32_t, kBlock * kMaxIntegerDepth> words;

  [[gnu::always_inline]] Lines(ProductForm form, const std::byte* operand, int index, bool is_transposed)
      : size(kBlock * form.depth), line_step(is_transposed ? 1 : form.depth), k_step(is_transposed ? kBlock : 1) {
    const int bits = type_of(form.a).bits;
    const std::byte* from = operand + index * size * bits / 8;
    if (bits == 32) unpack<uint32_t>(from);
    if (bits == 16) unpack<uint16_t>(from);
    if (bits == 8) unpack<uint8_t>(from);
    for (int i = 0; bits == 4 && i < size; ++i) words[i] = static_cast<uint32_t>(from[i / 2]) >> i % 2 * 4 << 28;
  }
  int at(int line, int k) const { return line * line_step + k * k_step; }

  template <class Bits>
  [[gnu::always_inline]] void unpack(const std::byte* __restrict from) {
    for (int i = 0, count = size; i < count; ++i) {
      Bits bits;
      std::memcpy(&bits, from + i * sizeof(Bits), sizeof(Bits));
      words[i] = uint32_t{bits} << (32 - 8 * sizeof(Bits));
    }
  }
};

// A's elements with the rows innermost, so that a vector holds several rows.
using Columns = std::array<uint32_t, kProductRows * kMaxIntegerDepth>;

[[gnu::always_inline]] inline void unpack_a(ProductForm form, const std::byte* a, Columns& __restrict to) {
  const uint32_t sign = uint32_t{form.negates} << 31;
  for (int index = 0; index < kProductRows / kBlock; ++index) {
    const Lines block(form, a, index, form.transposes_a);
    for (int k = 0; k < form.depth; ++k) {
      for (int row = 0; row < kBlock; ++row) {
        to[k * kProductRows + index * kBlock + row] = block.words[block.at(row, k)] ^ sign;
      }
    }
  }
}

[[gnu::always_inline]] inline void widen_integers(const FactorType& type, std::span<uint32_t> words) {
  const int spare = 32 - type.bits;
  const uint32_t kept = type.is_signed ? UINT32_MAX : UINT32_MAX >> spare;
  for (uint32_t& word : words) word = static_cast<int32_t>(word) >> spare & kept;
}

// A double holds any product exactly, and the sum of a group's cut terms too. Infinities and NaNs need no special case.
template <int kSize>
struct Floats {
  alignas(32) std::array<double, kSize> values;
  alignas(32) std::array<int16_t, kSize> exponents;  // A subnormal has its type's lowest.

  // The count is a multiple of 16, which vectors of every element's width divide.
  [[gnu::always_inline]] Floats(const FloatFormat format, const uint32_t* __restrict words, int count) {
    HEDDLE_OUTER_LOOP
    for (int first = 0; first < count; first += kProductRows) {
      PerRow<float> floats;
      for (int i = 0; i < kProductRows; ++i) floats[i] = format.widen(words[first + i]);
      for (int i = 0; i < kProductRows; ++i) {
        const int exponent = (std::bit_cast<int32_t>(floats[i]) >> 23 & 0xFF) - kF32.bias();
        exponents[first + i] =
            static_cast<int16_t>(floats[i] == 0 ? kZeroExponent : std::max(exponent, format.least_exponent()));
      }
      for (int i = 0; i < kProductRows; ++i) values[first + i] = floats[i];
    }
  }
};

[[gnu::always_inline]] inline double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

// A group of products for one column of D: A's elements, and B's, which lie `step` apart.
struct Group {
  int size, step;
  const double *left, *right;
  const int16_t *left_exponents, *right_exponents;
};

// Counts of units. A row's unit is 2 to the power of its exponent.
struct Totals {
  PerRow<double> counts;
  PerRow<int> exponents;
};

[[gnu::always_inline]] inline Totals add_terms(const Group& group, const Floats<kProductRows>& running,
                                               int16_t least_exponent, int fraction_bits) {
  PerRow<int16_t> largest;
  for (int row = 0; row < kProductRows; ++row) largest[row] = std::max(running.exponents[row], least_exponent);
  HEDDLE_OUTER_LOOP
  for (ptrdiff_t k = 0; k < group.size; ++k) {
#pragma GCC unroll 16
    for (int row = 0; row < kProductRows; ++row) {
      const int exponent = group.left_exponents[k * kProductRows + row] + group.right_exponents[k * group.step];
      largest[row] = std::max(largest[row], static_cast<int16_t>(exponent));
    }
  }
  Totals totals;
  PerRow<double> scales;
  for (int row = 0; row < kProductRows; ++row) {
    totals.exponents[row] = largest[row] - fraction_bits;
    scales[row] = power_of_two(-totals.exponents[row]);
    totals.counts[row] = std::trunc(running.values[row] * scales[row]) + 0.0;  // The adder has no negative zero.
  }
  HEDDLE_OUTER_LOOP
  for (ptrdiff_t k = 0; k < group.size; ++k) {
#pragma GCC unroll 16
    for (int row = 0; row < kProductRows; ++row) {
      totals.counts[row] += std::trunc(group.left[k * kProductRows + row] * group.right[k * group.step] * scales[row]);
    }
  }
  return totals;
}

// Cuts towards zero, though an overflow gives infinity. A GPU makes only one NaN.
[[gnu::always_inline]] inline void cut_to_f32(const Totals& totals, int fraction_bits, SumColumn& __restrict to) {
  constexpr int kLeastBit = kF32.least_exponent() - kF32.fraction_bits;
  const uint64_t kept = UINT64_MAX << (52 - fraction_bits);
  for (int row = 0; row < kProductRows; ++row) {
    const auto count = std::bit_cast<double>(std::bit_cast<uint64_t>(totals.counts[row]) & kept);
    const double least_bits = std::trunc(count * power_of_two(totals.exponents[row] - kLeastBit));
    const auto value = static_cast<float>(least_bits * power_of_two(kLeastBit));
    to[row] = std::isnan(value) ? INT32_MAX : std::bit_cast<uint32_t>(value);
  }
}

// An f16 sum is rounded to the nearest.
void round_to_f16(const Totals& totals, SumColumn& to) {
  for (int row = 0; row < kProductRows; ++row) {
    const double value = totals.counts[row] * power_of_two(totals.exponents[row]);
    to[row] = std::isnan(value) ? INT16_MAX : to_f16(value);
  }
}

template <Sum kType>
[[gnu::always_inline]] inline void add_group(const Group& group, const SumRule& rule, int least_exponent,
                                             SumColumn& sums) {
  if constexpr (kType == Sum::F32) {
    const Totals totals = add_terms(group, {kF32, sums.data(), kProductRows}, least_exponent, rule.fraction_bits);
    cut_to_f32(totals, rule.result_bits, sums);
  } else {
    for (uint32_t& sum : sums) sum <<= 16;
    round_to_f16(add_terms(group, {kF16, sums.data(), kProductRows}, kLeastF16Exponent, rule.fraction_bits), sums);
  }
}

// A register of f32s has four columns, every other one from `first`, of eight rows from `top`. One of f16s has what two
// of those would.
struct SumPlace {
  size_t first, top;

  explicit SumPlace(size_t index) : first(index / 4 * 8 + index % 2), top(index / 2 % 2 * 8) {}
};

using Quad [[gnu::vector_size(16)]] = uint32_t;

// Transposes 4 × 4 words, whose lines lie the given numbers of words apart.
void transpose(const uint32_t* from, size_t from_step, uint32_t* to, size_t to_step) {
  Quad in[4];
  for (int i = 0; i < 4; ++i) std::memcpy(&in[i], from + i * from_step, sizeof(Quad));
  const Quad pairs[] = {
      __builtin_shufflevector(in[0], in[1], 0, 4, 1, 5), __builtin_shufflevector(in[2], in[3], 0, 4, 1, 5),
      __builtin_shufflevector(in[0], in[1], 2, 6, 3, 7), __builtin_shufflevector(in[2], in[3], 2, 6, 3, 7)};
  for (int i = 0; i < 4; i += 2) {
    const Quad even = __builtin_shufflevector(pairs[i], pairs[i + 1], 0, 1, 4, 5);
    const Quad odd = __builtin_shufflevector(pairs[i], pairs[i + 1], 2, 3, 6, 7);
    std::memcpy(to + i * to_step, &even, sizeof(Quad));
    std::memcpy(to + (i + 1) * to_step, &odd, sizeof(Quad));
  }
}

void to_columns(const uint32_t* lanes, SumPlace place, std::span<SumColumn> to) {
  for (size_t g = 0; g < 8; g += 4) transpose(lanes + 4 * g, 4, &to[place.first][place.top + g], 2 * kProductRows);
}

void to_lanes(std::span<const SumColumn> from, SumPlace place, uint32_t* lanes) {
  for (size_t g = 0; g < 8; g += 4) transpose(&from[place.first][place.top + g], 2 * kProductRows, lanes + 4 * g, 4);
}

}  // namespace

// These two have external linkage, or Clang would leave out the templates that only their clones use.
HEDDLE_VECTORISED void multiply_integers(ProductForm form, const std::byte* a, const std::byte* b,
                                         std::span<SumColumn> sums) {
  alignas(32) Columns left;
  unpack_a(form, a, left);
  widen_integers(type_of(form.a), std::span(left).first(kProductRows * form.depth));
  for (int index = 0; index < sums.size() / kBlock; ++index) {
    Lines right(form, b, index, form.transposes_b);
    widen_integers(type_of(form.b), std::span(right.words).first(right.size));
    for (int column = 0; column < kBlock; ++column) {
      PerRow<uint32_t> products{};
      HEDDLE_OUTER_LOOP
      for (int k = 0; k < form.depth; ++k) {
        const uint32_t factor = right.words[right.at(column, k)];
        for (int row = 0; row < kProductRows; ++row) products[row] += left[k * kProductRows + row] * factor;
      }
      SumColumn& sum = sums[index * kBlock + column];
      for (int row = 0; row < kProductRows; ++row) {
        const int64_t exact = int64_t{static_cast<int32_t>(sum[row])} + static_cast<int32_t>(products[row]);
        sum[row] = form.sum == Sum::SaturatedS32 ? std::clamp<int64_t>(exact, INT32_MIN, INT32_MAX) : exact;
      }
    }
  }
}

HEDDLE_VECTORISED void multiply_floats(ProductForm form, const std::byte* a, const std::byte* b,
                                       std::span<SumColumn> sums) {
  const Generation& generation = generation_of(form.capability);
  const int bits = type_of(form.a).bits, depth = form.depth;
  const SumRule rule = bits == 8 ? generation.float8 : generation.wide;
  const int size = std::min(depth, rule.group_bytes * 8 / bits);
  alignas(32) Columns words;
  unpack_a(form, a, words);
  const Floats<kProductRows * kMaxFloatDepth> left(type_of(form.a).format, words.data(), kProductRows * depth);
  for (int index = 0; index < sums.size() / kBlock; ++index) {
    const Lines block(form, b, index, form.transposes_b);
    const Floats<kBlock * kMaxFloatDepth> right(type_of(form.b).format, block.words.data(), block.size);
    for (int k = 0; k < depth; k += size) {
      for (int column = 0; column < kBlock; ++column) {
        const int in_a = k * kProductRows, in_b = block.at(column, k);
        const Group group{
            size, block.k_step, &left.values[in_a], &right.values[in_b], &left.exponents[in_a], &right.exponents[in_b]};
        SumColumn& sum = sums[index * kBlock + column];
        form.sum == Sum::F32 ? add_group<Sum::F32>(group, rule, generation.least_exponent, sum)
                             : add_group<Sum::F16>(group, rule, generation.least_exponent, sum);
      }
    }
  }
}

int bits_of(Factor type) { return type_of(type).bits; }

bool has_float8_mma(int capability) { return generation_of(capability).has_float8_mma; }

void multiply_add(ProductForm form, const std::byte* a, const std::byte* b, std::span<SumColumn> sums) {
  form.is_integer() ? multiply_integers(form, a, b, sums) : multiply_floats(form, a, b, sums);
}

void need_whole_warp(Mask lanes) {
  if (lanes == kAllLanes) return;
  fail_lane(first_lane(lanes), CUDA_ERROR_ILLEGAL_INSTRUCTION, "it needs all 32 lanes, found 0x{:08x}", lanes);
}

void read_factors(Warp& warp, std::span<const Row> registers, int count, std::byte* to) {
  constexpr size_t kChunkBytes = 16;
  const size_t blocks = count / kBlock, chunks = registers.size() / blocks;
  for (size_t i = 0; i < registers.size(); ++i) {
    const std::byte* from = warp.row<std::byte>(registers[i]);
    std::byte* first = to + (i % blocks * kBlock * chunks + i / blocks) * kChunkBytes;
    for (size_t g = 0; g < kBlock; ++g)
      std::memcpy(first + g * chunks * kChunkBytes, from + g * kChunkBytes, kChunkBytes);
  }
}

void read_sums(Warp& warp, std::span<const Row> registers, Sum type, std::span<SumColumn> to) {
  for (size_t i = 0; i < registers.size(); ++i) {
    const uint32_t* lanes = warp.row<uint32_t>(registers[i]);
    if (type != Sum::F16) {
      to_columns(lanes, SumPlace(i), to);
      continue;
    }
    for (const size_t half : {0, 1}) {
      PerLane<uint32_t> halves;
      for (int lane = 0; lane < kWarpSize; ++lane) halves[lane] = lanes[lane] >> 16 * half & 0xFFFF;
      to_columns(halves.data(), SumPlace(2 * i + half), to);
    }
  }
}

void write_sums(Warp& warp, std::span<const Row> registers, Sum type, std::span<const SumColumn> from) {
  for (size_t i = 0; i < registers.size(); ++i) {
    uint32_t* lanes = warp.row<uint32_t>(registers[i]);
    to_lanes(from, SumPlace(type == Sum::F16 ? 2 * i : i), lanes);
    if (type != Sum::F16) continue;
    PerLane<uint32_t> upper;
    to_lanes(from, SumPlace(2 * i + 1), upper.data());
    for (int lane = 0; lane < kWarpSize; ++lane) lanes[lane] |= upper[lane] << 16;
  }
}

}  // namespace heddle::emulator
