// Codes on tensor cores. A strip of weights is mma.sync's 16 rows, and 8 rows of activations are its 8 columns.
//
// The instruction pairs a register of one operand with a register of the other, and doesn't care which k they hold.
// So a thread takes four consecutive k of both, wherever the manual puts them.
//
// The scales never reach the tensor cores, which multiply whole numbers that are exact in their dtype. Each group of k
// that shares its scales is summed from zero, and one FMA then scales that sum and adds it to the total.
#include <algorithm>

#include "codegen/gpu/codes/multiplier.h"
#include "codegen/gpu/codes/unpack.h"
#include "codegen/gpu/parts/fragments.h"

namespace heddle::gpu {
namespace {

using namespace loop;

// For each of a thread's four sums, its column's value or its row's.
Expr along_columns(const Expr& pair) { return shuffle({pair}, {0, 0, 1, 1}); }
Expr along_rows(const Expr& pair) { return shuffle({pair}, {0, 1, 0, 1}); }

class TensorMultiplier final : public CodeMultiplier, InFrame {
 public:
  TensorMultiplier(Frame& frame, const CodesPlan& plan, const CodeRing& ring, const CodesWarp& warp)
      : InFrame{frame}, plan_(plan), ring_(ring), warp_(warp) {
    for (int64_t i = 0; i < warp.strips * warp.rows / kMatrixRows; ++i) sums_.push_back(builder_.variable(f32(0, 4)));
  }

  void multiply(Term stage) override {
    std::vector<OwnCodes> codes;
    for (int64_t strip = 0; strip < warp_.strips; ++strip)
      codes.emplace_back(plan_, ring_, warp_.first_strip + strip, warp_.slab, warp_.lane, stage);
    for (int64_t first = 0; first < kSlabDepth; first += group_) {
      const Term k = warp_.slab * kSlabDepth + first;
      std::vector<Weights> strips;
      for (int64_t strip = 0; strip < warp_.strips; ++strip) {
        const Expr zeros = ring_.zeros(warp_.first_strip + strip, warp_.quad(), k, stage);
        strips.push_back({unpack(codes[strip], first, zeros),
                          ring_.scales(warp_.first_strip + strip, warp_.quad(), k, stage), zeros});
      }
      for (int64_t row = 0; row < warp_.rows; row += kMatrixRows) add_group(strips, row, k, stage);
    }
  }

  Expr sums(int64_t strip, int64_t row) override { return sums_[row / kMatrixRows * warp_.strips + strip]; }

 private:
  // One strip's part of a group.
  struct Weights {
    Exprs fragments;
    Expr scales, zeros;
  };

  Exprs unpack(const OwnCodes& codes, int64_t first, const Expr& zeros) {
    Exprs registers;
    const int64_t per_register = kRunDepth / size_of(plan_.a.dtype);
    for (int64_t step = first; step < first + group_; step += kStepDepth) {
      for (int64_t k = step; k < step + kRunDepth; k += per_register) {
        for (const int column : {0, 1}) {
          const Expr zero = slice(zeros, column);
          registers.push_back(plan_.unit == CodeUnit::Bytes    ? codes.bytes(column, k)
                              : plan_.unit == CodeUnit::Halves ? codes.halves(column, k, zero)
                                                               : bitcast(codes.single(column, k, zero), DType::U32));
        }
      }
    }
    return as_fragments(registers, 4);
  }

  Exprs load_rows(int64_t row, Term k, Term stage) {
    constexpr int kMiddleExchanged = 0x3120;
    Exprs registers;
    for (int64_t step = 0; step < group_; step += kStepDepth) {
      const Expr run =
          ring_.activations(warp_.first_row + row + warp_.quad(), k + step + warp_.in_quad() * kRunDepth, stage);
      Expr words = builder_.let(round_fragment(plan_.a.dtype, bitcast(run, DType::U32)));
      if (plan_.unit == CodeUnit::Bytes) words = call(Intrinsic::PermuteBytes, {words, words, i32(kMiddleExchanged)});
      for (int i = 0; i < words.lanes(); ++i) registers.push_back(slice(words, i));
    }
    return as_fragments(registers, 2);
  }

  // A group of 16 bytes fills only half of an instruction, whose other half is zeros.
  Exprs as_fragments(Exprs registers, int each) {
    while (registers.size() % each != 0) registers.push_back(constant(0, {DType::U32}));
    Exprs fragments;
    for (auto first = registers.begin(); first != registers.end(); first += each)
      fragments.push_back(builder_.let(concat({first, first + each})));
    return fragments;
  }

  Expr product(const Exprs& weights, const Exprs& rows, Expr sum) {
    const Factors factors{plan_.unit == CodeUnit::Bytes ? DType::U8 : plan_.a.dtype, plan_.a.dtype};
    for (size_t i = 0; i < rows.size(); ++i) sum = builder_.let(multiply_fragments(factors, weights[i], rows[i], sum));
    return sum;
  }

  void add_group(const std::vector<Weights>& strips, int64_t row, Term k, Term stage) {
    const Exprs rows = load_rows(row, k, stage);
    const auto add = [&](int64_t strip, const Expr& sum, const Expr& scales) {
      builder_.assign(sums(strip, row), fma(sum, scales, sums(strip, row)));
    };
    if (plan_.unit != CodeUnit::Bytes) {
      for (int64_t strip = 0; strip < warp_.strips; ++strip)
        add(strip, product(strips[strip].fragments, rows, f32(0, 4)), along_columns(strips[strip].scales));
      return;
    }
    // A code less its zero may not fit a byte. So the sum starts from minus the zero times the sum of the activations.
    const Exprs ones(rows.size(), constant(0x01010101, {DType::U32, 4}));
    const Expr totals = product(ones, rows, constant(0, {DType::I32, 4}));
    const Expr row_scales = ring_.row_scales(warp_.first_row + row + warp_.in_quad() * 2, k, stage);
    for (int64_t strip = 0; strip < warp_.strips; ++strip) {
      const auto& [fragments, scales, zeros] = strips[strip];
      const Expr sum = product(fragments, rows, totals * along_columns(zeros * -1));
      add(strip, cast(sum, DType::F32), along_columns(scales) * along_rows(row_scales));
    }
  }

  const CodesPlan& plan_;
  const CodeRing& ring_;
  const CodesWarp warp_;
  const int64_t group_ = std::min(plan_.span, kSlabDepth);
  Exprs sums_;  // For each 8 rows, each strip's.
};

}  // namespace

std::unique_ptr<CodeMultiplier> make_tensor_multiplier(Frame& frame, const CodesPlan& plan, const CodeRing& ring,
                                                       const CodesWarp& warp) {
  return std::make_unique<TensorMultiplier>(frame, plan, ring, warp);
}

}  // namespace heddle::gpu
