// Tensor cores, through mma.sync.
#include "codegen/gpu/parts/fragments.h"
#include "codegen/gpu/parts/multiplier.h"
#include "codegen/gpu/parts/tensor_cores.h"

namespace heddle::gpu {
namespace {

using namespace loop;

class MmaMultiplier final : public Multiplier, InFrame {
 public:
  MmaMultiplier(Frame& frame, const WarpOperand& a, const WarpOperand& b, Term lane)
      : InFrame{frame}, a_(a), b_(b), lane_(lane), dtype_(a.tile.array.dtype) {
    for (int64_t i = 0; i < a.count / kFragmentRows * across(); ++i) {
      sums_.push_back(builder_.variable(constant(0, {tensor_core_shape(dtype_).sums, 4})));
    }
  }

  int64_t depth() const override { return tensor_core_shape(dtype_).depth; }

  Exprs load(Term stage, int64_t k) override {
    Exprs fragments;
    for (const WarpOperand* operand : {&a_, &b_}) {
      for (int64_t outer = 0; outer < operand->count; outer += kFragmentRows) {
        const Expr fragment =
            load_fragment(lowering_, *operand, operand == &a_ ? Factor::A : Factor::B, lane_, outer, k, stage);
        fragments.push_back(builder_.let(fragment, operand == &a_ ? "a" : "b"));
      }
    }
    return fragments;
  }

  void multiply(const Exprs& loaded) override {
    Exprs fragments;
    for (const Expr& fragment : loaded) fragments.push_back(builder_.let(round_fragment(dtype_, fragment)));
    for (int64_t i = 0; i < sums_.size(); ++i) {
      const int column = static_cast<int>(i % across());
      const Expr b = slice(fragments[a_.count / kFragmentRows + column / 2], column % 2 * 2, 2);
      builder_.assign(sums_[i],
                      multiply_fragments({dtype_, b_.tile.array.dtype}, fragments[i / across()], b, sums_[i]));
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
  int64_t across() const { return b_.count / kMatrixRows; }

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
