// Codes without tensor cores. A thread makes each of its own weights just as the graph says, and multiplies it by the
// activations of all of the warp's rows. So each thread of a quad sums a quarter of k, and they add up at the end.
#include <algorithm>

#include "codegen/gpu/codes/multiplier.h"
#include "codegen/gpu/codes/unpack.h"
#include "codegen/gpu/parts/fragments.h"

namespace heddle::gpu {
namespace {

using namespace loop;

class PlainMultiplier final : public CodeMultiplier, InFrame {
 public:
  PlainMultiplier(Frame& frame, const CodesPlan& plan, const CodeRing& ring, const CodesWarp& warp)
      : InFrame{frame}, plan_(plan), ring_(ring), warp_(warp) {
    for (int64_t row = 0; row < std::min(warp.rows, plan.result.form->m.high()); ++row)
      sums_.push_back(builder_.variable(f32(0, 2 * static_cast<int>(warp.strips))));
  }

  void multiply(Term stage) override {
    std::vector<OwnCodes> codes;
    for (int64_t strip = 0; strip < warp_.strips; ++strip)
      codes.emplace_back(plan_, ring_, warp_.first_strip + strip, warp_.slab, warp_.lane, stage);
    for (int64_t step = 0; step < kSlabDepth; step += kStepDepth) {
      const Exprs weights = weights_at(codes, step, stage);
      const Term k = warp_.slab * kSlabDepth + step + warp_.in_quad() * kRunDepth;
      for (int64_t row = 0; row < std::ssize(sums_); ++row) {
        const Expr run = ring_.activations(warp_.first_row + row, k, stage);
        for (int i = 0; i < kRunDepth; ++i) builder_.assign(sums_[row], fma(slice(run, i), weights[i], sums_[row]));
      }
    }
  }

  Expr sums(int64_t strip, int64_t row) override {
    Expr own = f32(0, 4);
    for (int64_t pair = 0; pair < kMatrixRows / 2; ++pair) {
      const Expr both = shuffle({total(strip, row + 2 * pair), total(strip, row + 2 * pair + 1)}, {0, 2, 1, 3});
      own = builder_.let(select(lowering_.value(eq(warp_.in_quad(), pair)), both, own));
    }
    return own;
  }

 private:
  // For each k of the thread's run, its weights in all of its columns.
  Exprs weights_at(const std::vector<OwnCodes>& codes, int64_t step, Term stage) {
    const Term k = warp_.slab * kSlabDepth + step;
    std::vector<Exprs> parts(kRunDepth);
    for (int64_t strip = 0; strip < warp_.strips; ++strip) {
      const Expr zeros = ring_.zeros(warp_.first_strip + strip, warp_.quad(), k, stage);
      const Expr scales = ring_.scales(warp_.first_strip + strip, warp_.quad(), k, stage);
      for (int i = 0; i < kRunDepth; ++i) {
        const auto centred = [&](int column) { return codes[strip].single(column, step + i, slice(zeros, column)); };
        parts[i].push_back(concat({centred(0), centred(1)}) * scales);
      }
    }
    Exprs weights;
    for (const Exprs& each : parts)
      weights.push_back(builder_.let(cast(cast(concat(each), plan_.b.rounding.value_or(DType::F32)), DType::F32), "b"));
    return weights;
  }

  // The whole quad's sums for its two columns.
  Expr total(int64_t strip, int64_t row) {
    if (row >= std::ssize(sums_)) return f32(0, 2);
    Expr sum = builder_.let(slice(sums_[row], 2 * static_cast<int>(strip), 2));
    for (const int mask : {1, 2}) sum = builder_.let(sum + call(Intrinsic::ShuffleXor, {sum, i32(mask)}));
    return sum;
  }

  const CodesPlan& plan_;
  const CodeRing& ring_;
  const CodesWarp warp_;
  Exprs sums_;  // A vector of columns for each row that the product may have.
};

}  // namespace

std::unique_ptr<CodeMultiplier> make_plain_multiplier(Frame& frame, const CodesPlan& plan, const CodeRing& ring,
                                                      const CodesWarp& warp) {
  return std::make_unique<PlainMultiplier>(frame, plan, ring, warp);
}

}  // namespace heddle::gpu
