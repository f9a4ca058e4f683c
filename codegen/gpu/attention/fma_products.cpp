// In register tiles of f32, a chunk of the summed axis at a time. A thread needs all of its rows' weights, so the warp
// passes them through shared memory. A piece of the second product is a whole chunk of the values.
#include "codegen/gpu/attention/products.h"
#include "codegen/gpu/attention/softmax.h"

namespace heddle::gpu {
namespace {

using namespace loop;

constexpr int kChunk = 4, kKeyPair = 2;

class FmaProducts final : public Products, InFrame {
 public:
  FmaProducts(Frame& frame, const WarpTiles& tiles)
      : InFrame{frame}, tiles_(tiles), rows_(tiles.q.count / kQuads), place_(floor_mod(tiles.lane, kQuad)) {}

  int piece_lanes() const override { return kChunk; }

  Exprs score() override {
    Exprs sums(rows_ * tiles_.k.count / (kQuad * kKeyPair));
    for (Expr& sum : sums) sum = builder_.variable(constant(0, {DType::F32, kKeyPair}));
    lowering_.loop(tiles_.depth / kChunk, [&](Term chunk) {
      const Exprs queries = load_rows(tiles_.q.tile, chunk);
      for (int64_t block = 0; block < std::ssize(sums) / rows_; ++block) {
        const Term key = (block * kQuad + place_) * kKeyPair;
        const Exprs keys{load(tiles_.k.tile, key, chunk, tiles_.stage),
                         load(tiles_.k.tile, key + 1, chunk, tiles_.stage)};
        for (int i = 0; i < kChunk; ++i) add(sums, block, queries, i, shuffle(keys, {i, kChunk + i}));
      }
    });
    return sums;
  }

  // The block has passed a barrier since the warp last read its weights.
  Exprs add_values(Exprs sums, const Exprs& weights) override {
    const int64_t rows = tiles_.warps * tiles_.q.count;
    weights_ = {builder_.allocate(DType::F32, rows * tiles_.k.count, 128), rows, tiles_.k.count, Swizzle::Columns};
    for (int64_t i = 0; i < weights.size(); ++i) {
      const Term key = (i / rows_ * kQuad + place_) * kKeyPair + lowering_.lane(kKeyPair);
      lowering_.write(weights_.array, weights_.offset(stored_row(i % rows_), key), weights[i]);
    }
    builder_.run(Intrinsic::SyncWarp);
    for (Expr& sum : sums) sum = builder_.variable(sum);
    lowering_.loop(tiles_.k.count / kChunk, [&](Term chunk) {
      Exprs own;
      for (int64_t row = 0; row < rows_; ++row) own.push_back(load(weights_, stored_row(row), chunk));
      for (int i = 0; i < kChunk; ++i) {
        for (int64_t block = 0; block < std::ssize(sums) / rows_; ++block) {
          add(sums, block, own, i, load(tiles_.v.tile, chunk * kChunk + i, block * kQuad + place_, tiles_.stage));
        }
      }
    });
    return sums;
  }

 private:
  Expr load(const SharedTile& tile, Term row, Term chunk, Term stage = 0) {
    return builder_.let(lowering_.load(tile.array, tile.offset(row, chunk * kChunk + lowering_.lane(kChunk), stage)));
  }

  Exprs load_rows(const SharedTile& tile, Term chunk) {
    Exprs rows;
    for (int64_t row = 0; row < rows_; ++row) {
      rows.push_back(load(tile, tiles_.q.first + row * kQuads + floor_div(tiles_.lane, kQuad), chunk));
    }
    return rows;
  }

  // Four quads write at once, two chunks each. On rows two apart, the swizzle gives those different banks.
  Term stored_row(int64_t row) const {
    const Term quad = floor_div(tiles_.lane, kQuad);
    return tiles_.q.first + row * kQuads + floor_mod(quad, 4) * 2 + floor_div(quad, 4);
  }

  // Adds lane `i` of each row's `left`, times `right`, to the row's piece in that block.
  void add(const Exprs& sums, int64_t block, const Exprs& left, int i, const Expr& right) {
    for (int64_t row = 0; row < rows_; ++row) {
      const Expr& sum = sums[block * rows_ + row];
      builder_.assign(sum, fma(slice(left[row], i), right, sum));
    }
  }

  const WarpTiles tiles_;
  const int64_t rows_;  // Of a thread.
  const Term place_;    // In its quad.
  SharedTile weights_{};
};

}  // namespace

std::unique_ptr<Products> make_fma_products(Frame& frame, const WarpTiles& tiles) {
  return std::make_unique<FmaProducts>(frame, tiles);
}

}  // namespace heddle::gpu
