// Tensor cores. A fragment is 16 rows or columns by two chunks of k: four 8 x 16-byte matrices, a register each. One of
// A and half of one of B make an mma, whose sums a warp holds like this:
//
//     A        k        B        k              sums   0 1  2 3  4 5  6 7
//   m 0-7    0   2    n 0-7    0   1            row 0  t0   t1   t2   t3     registers 0 and 1
//   m 8-15   1   3    n 8-15   2   3            row 1  t4   t5   t6   t7
//                                               row 8  t0   t1   t2   t3     registers 2 and 3
#include "codegen/gpu/access.h"
#include "codegen/gpu/multiplier.h"

namespace heddle::gpu {
namespace {

using namespace loop;

constexpr int64_t kFragmentRows = 16, kMatrixRows = 8;

class MmaMultiplier final : public Multiplier {
 public:
  MmaMultiplier(Frame& frame, const WarpOperand& a, const WarpOperand& b, Term lane)
      : builder_(frame.builder), lowering_(frame.lowering), a_(a), b_(b), lane_(lane), dtype_(a.tile.array.dtype) {
    for (int64_t i = 0; i < a.count / kFragmentRows * across(); ++i) {
      sums_.push_back(builder_.variable(constant(0, {DType::F32, 4})));
    }
  }

  int64_t depth() const override { return 2 * chunk(); }

  Exprs load(Term stage, int64_t k) override {
    Exprs fragments;
    for (const WarpOperand* operand : {&a_, &b_}) {
      for (int64_t outer = 0; outer < operand->count; outer += kFragmentRows) {
        fragments.push_back(builder_.let(load_fragment(*operand, outer, k, stage), operand == &a_ ? "a" : "b"));
      }
    }
    return fragments;
  }

  void multiply(const Exprs& loaded) override {
    const Intrinsic mma = dtype_ == DType::F32   ? Intrinsic::MmaTf32
                          : dtype_ == DType::F16 ? Intrinsic::MmaF16
                                                 : Intrinsic::MmaBf16;
    Exprs fragments = loaded;
    if (dtype_ == DType::F32) {  // Tensor cores would truncate.
      for (Expr& fragment : fragments) {
        fragment = builder_.let(bitcast(call(Intrinsic::RoundToTf32, {bitcast(fragment, DType::F32)}), DType::U32));
      }
    }
    for (int64_t i = 0; i < sums_.size(); ++i) {
      const int column = static_cast<int>(i % across());
      const Expr b = slice(fragments[a_.count / kFragmentRows + column / 2], column % 2 * 2, 2);
      builder_.assign(sums_[i], call(mma, {fragments[i / across()], b, sums_[i]}));
    }
  }

  void write(const SharedTile& sums) override {
    for (int64_t i = 0; i < sums_.size(); ++i) {
      const Term column = b_.first + i % across() * kMatrixRows + floor_mod(lane_, 4) * 2 + lowering_.lane(2);
      for (const int half : {0, 1}) {
        const Term row = a_.first + i / across() * kFragmentRows + half * kMatrixRows + floor_div(lane_, 4);
        lowering_.write(sums.array, sums.offset(row, column), slice(sums_[i], 2 * half, 2));
      }
    }
  }

 private:
  int64_t chunk() const { return kChunkBytes / size_of(dtype_); }
  int64_t across() const { return b_.count / kMatrixRows; }

  Expr load_fragment(const WarpOperand& operand, int64_t outer, int64_t k, Term stage) {
    const auto offset = [&](Term matrix, Term outer_within, Term k_within) {
      const Term low = floor_mod(matrix, 2), high = floor_div(matrix, 2);
      return operand.offset(outer + (&operand == &a_ ? low : high) * kMatrixRows + outer_within,
                            k + (&operand == &a_ ? high : low) * chunk() + k_within, stage);
    };
    const Array& array = operand.tile.array;
    // For ldmatrix, each 8 threads give the rows of one matrix.
    const Term matrix = floor_div(lane_, kMatrixRows), row = floor_mod(lane_, kMatrixRows);
    if (operand.is_k_major) return call(Intrinsic::LoadMatrices, {lowering_.address(array, offset(matrix, row, 0))});
    if (is_half(dtype_))
      return call(Intrinsic::LoadMatricesTransposed, {lowering_.address(array, offset(matrix, 0, row))});
    // It transposes 16-bit elements only.
    Exprs registers;
    for (int i = 0; i < 4; ++i)
      registers.push_back(lowering_.load(array, offset(i, floor_div(lane_, 4), floor_mod(lane_, 4))));
    return bitcast(concat(registers), DType::U32);
  }

  Builder& builder_;
  Lowering& lowering_;
  const WarpOperand a_, b_;
  const Term lane_;
  const DType dtype_;
  Exprs sums_;  // Row-major, one for each 16 x 8.
};

}  // namespace

std::unique_ptr<Multiplier> make_mma_multiplier(Frame& frame, const WarpOperand& a, const WarpOperand& b, Term lane) {
  return std::make_unique<MmaMultiplier>(frame, a, b, lane);
}

}  // namespace heddle::gpu
