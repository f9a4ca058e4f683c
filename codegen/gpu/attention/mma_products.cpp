// On tensor cores. The first product's sums are laid out as the second wants its A, so the weights stay in registers.
#include "codegen/gpu/attention/products.h"
#include "codegen/gpu/attention/softmax.h"
#include "codegen/gpu/parts/fragments.h"
#include "codegen/gpu/parts/tensor_cores.h"

namespace heddle::gpu {
namespace {

using namespace loop;

class MmaProducts final : public Products, InFrame {
 public:
  MmaProducts(Frame& frame, const WarpTiles& tiles)
      : InFrame{frame},
        tiles_(tiles),
        dtype_(tiles.q.tile.array.dtype),
        slabs_(tiles.q.count / kFragmentRows),
        step_(tensor_core_shape(dtype_).depth) {}

  int piece_lanes() const override { return 2; }

  Exprs score() override {
    Exprs sums(slabs_ * tiles_.k.count / kMatrixRows, constant(0, {DType::F32, 4}));
    for (int64_t depth = 0; depth < tiles_.depth; depth += step_) {
      Exprs queries;
      for (int64_t slab = 0; slab < slabs_; ++slab)
        queries.push_back(load(tiles_.q, Factor::A, slab * kFragmentRows, depth));
      for (int64_t key = 0; key < tiles_.k.count; key += kFragmentRows) {
        multiply(sums, key, queries, load(tiles_.k, Factor::B, key, depth));
      }
    }
    return as_pieces(sums);
  }

  Exprs add_values(Exprs pieces, const Exprs& weights) override {
    Exprs sums;
    for (size_t i = 0; i < pieces.size(); i += 2) sums.push_back(concat({pieces[i], pieces[i + 1]}));
    for (int64_t key = 0; key < tiles_.k.count; key += step_) {
      Exprs fragments;
      for (int64_t slab = 0; slab < slabs_; ++slab) fragments.push_back(weight_fragment(weights, slab, key));
      for (int64_t n = 0; n < tiles_.v.count; n += kFragmentRows) {
        multiply(sums, n, fragments, is_half(dtype_) ? load(tiles_.v, Factor::B, n, key) : load_tf32_values(n, key));
      }
    }
    return as_pieces(sums);
  }

 private:
  Expr rounded(const Expr& fragment) { return builder_.let(round_fragment(dtype_, fragment), "fragment"); }

  Expr load(const WarpOperand& operand, Factor factor, int64_t outer, int64_t k) {
    return rounded(
        load_fragment(lowering_, operand, factor, tiles_.lane, outer, k, factor == Factor::B ? tiles_.stage : 0));
  }

  // Adds to the 16 columns from this one on.
  void multiply(Exprs& sums, int64_t column, const Exprs& a, const Expr& b) {
    for (const int half : {0, 1}) {
      for (int64_t slab = 0; slab < slabs_; ++slab) {
        Expr& sum = sums[(column / kMatrixRows + half) * slabs_ + slab];
        sum = builder_.let(multiply_fragments({dtype_, dtype_}, a[slab], slice(b, 2 * half, 2), sum), "sum");
      }
    }
  }

  Expr weight_fragment(const Exprs& weights, int64_t slab, int64_t key) {
    const auto rows_at = [&](int64_t block) {
      const int64_t first = ((key / kMatrixRows + block) * slabs_ + slab) * 2;
      return concat({weights[first], weights[first + 1]});
    };
    if (is_half(dtype_)) return builder_.let(bitcast(cast(concat({rows_at(0), rows_at(1)}), dtype_), DType::U32));
    return rounded(bitcast(shuffle({rows_at(0)}, {0, 2, 1, 3}), DType::U32));
  }

  // A thread has the weights of keys 2t and 2t + 1, where tf32 wants t and t + 4. The values are permuted to match.
  Expr load_tf32_values(int64_t n, int64_t key) {
    Exprs registers;
    for (int i = 0; i < 4; ++i) {
      const Term column = n + i / 2 * kMatrixRows + floor_div(tiles_.lane, kQuad);
      registers.push_back(lowering_.load(
          tiles_.v.tile.array, tiles_.v.offset(column, key + floor_mod(tiles_.lane, kQuad) * 2 + i % 2, tiles_.stage)));
    }
    return rounded(bitcast(concat(registers), DType::U32));
  }

  static Exprs as_pieces(const Exprs& sums) {
    Exprs pieces;
    for (const Expr& sum : sums) pieces.insert(pieces.end(), {slice(sum, 0, 2), slice(sum, 2, 2)});
    return pieces;
  }

  const WarpTiles tiles_;
  const DType dtype_;
  const int64_t slabs_;  // Of 16 queries.
  const int64_t step_;
};

}  // namespace

std::unique_ptr<Products> make_mma_products(Frame& frame, const WarpTiles& tiles) {
  return std::make_unique<MmaProducts>(frame, tiles);
}

}  // namespace heddle::gpu
