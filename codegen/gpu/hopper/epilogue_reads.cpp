#include "codegen/gpu/hopper/epilogue_reads.h"

namespace heddle::gpu {

using namespace loop;

EpilogueReads::EpilogueReads(Frame& frame, const Orientation& result, const std::optional<BoxEpilogue>& plan,
                             const PanelTile& a, int64_t tile_columns)
    : frame_(frame), result_(result), pieces_(tile_columns / result.column_span() / kPieceColumns) {
  if (!plan) return;
  vectors_ = plan->vectors;
  for (const auto& [read, view] : plan->matrices) {
    tile_ = a.reshaped(a.rows * a.columns / kPieceColumns, kPieceColumns);
    matrices_.push_back(read);
    copiers_.emplace_back(frame, frame.lowering.input(read.id()), view, *tile_);
  }
}

void EpilogueReads::prefetch() const {
  for (const BoxCopier& copier : copiers_) copier.prefetch();
}

void EpilogueReads::load_matrices(const Corner& corner, const std::function<void(Term, const Load&)>& fill) const {
  if (copiers_.empty()) return;
  frame_.lowering.loop(pieces_, [&](Term piece) {
    const Point first = result_.point(corner.batch, corner.row, corner.stored(result_).column + piece * kPieceColumns);
    for (int64_t i = 0; i < std::ssize(copiers_); ++i) {
      fill(piece * std::ssize(copiers_) + i,
           [&](Term stage, const Expr& mbarrier) { copiers_[i].load(first, stage, mbarrier); });
    }
  });
}

Exprs EpilogueReads::load_vectors(const Consumer& consumer, const Corner& corner) const {
  Lowering& lowering = frame_.lowering;
  Exprs vectors;
  for (const Term read : vectors_) {
    Exprs words;
    for (int i = 0; i < pieces_ * kPieceColumns / 2; i += 4) {
      const Term column = corner.stored(result_).column + consumer.column(i);
      const Point point = result_.point(corner.batch, 0, column + lowering.lane(2));
      words.push_back(
          bitcast(broadcast(lowering.value(point(read), lt(column, result_.stored_columns())), 2), DType::U32));
    }
    vectors.push_back(frame_.builder.let(concat(words), "vector"));
  }
  return vectors;
}

WarpEpilogue::Fetch EpilogueReads::fetcher(const Consumer& consumer, const Exprs& vectors, const Place& place) const {
  return [=, this](Term piece, const std::function<void(const std::vector<HeldRead>&)>& store) {
    std::vector<HeldRead> held;
    for (size_t i = 0; i < vectors.size(); ++i) {
      held.push_back({vectors_[i], piece_of(frame_, vectors[i], piece, pieces_), false});
    }
    Terms uses;
    for (const Term read : matrices_) {
      uses.push_back(frame_.opaque(place.first_use + piece * std::ssize(matrices_) + std::ssize(uses)));
      const Term stage = frame_.opaque(place.ring.stage(uses.back()));
      place.ring.await(uses.back());
      Exprs words;
      for (int64_t column = 0; column < kPieceColumns; column += kFragmentColumns) {
        const Term offset =
            tile_->offset(place.first_row + consumer.fragment_row(), column + consumer.fragment_column(), stage);
        words.push_back(
            frame_.builder.let(call(Intrinsic::LoadMatrices, {frame_.lowering.address(tile_->array, offset)})));
      }
      held.push_back({read, concat(words), true});
    }
    // Its fence also puts these reads before the copy engine's next write to their stage.
    store(held);
    if (!place.releases) return;
    for (const Term use : uses) place.ring.release(use);
  };
}

}  // namespace heddle::gpu
