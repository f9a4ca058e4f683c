// A warp takes its sums a piece at a time, 16 rows by up to 64 columns, in one of two ways:
//
//     sums -> epilogue -> stmatrix -> box -> copy engine      for a BoxEpilogue
//     sums -> shared memory -> epilogue -> 16-byte stores     for anything
#include "codegen/gpu/hopper/epilogue.h"

#include <algorithm>
#include <numeric>

#include "codegen/gpu/parts/access.h"
#include "codegen/gpu/parts/extents.h"
#include "runtime/cuda/architectures.h"
#include "runtime/program/tensor_map.h"

namespace heddle::gpu {
namespace {

using namespace loop;

// A warp fills one box while the copy engine reads the other.
constexpr int64_t kBoxes = 2;
// The swizzles for sums need rows that span the banks.
constexpr int64_t kBankWords = 32;
// An epilogue with this many instructions is not repeated for each piece.
constexpr int64_t kShortEpilogue = 4;
// How many registers a thread may fill with vectors before it starts on a tile. With this many sums, a long epilogue
// has none to spare.
constexpr int64_t kVectorRegisters = 32, kManySums = 128;

bool is_short(const Orientation& result) { return epilogue_instructions(*result.form) < kShortEpilogue; }

std::optional<BoxView> output_view(const Orientation& result, int64_t columns) {
  const std::vector<Store>& stores = result.form->stores;
  if (stores.size() != 1 || columns % kPieceColumns != 0 || !divides(2, result.columns)) return std::nullopt;
  if (result.row_span() > 1) return std::nullopt;
  // The view of one row has no coordinate that would clip the warps below it.
  if (result.rows == 1) return std::nullopt;
  // Nothing clips a box at the end of a group.
  if (result.form->segments) return std::nullopt;
  const Buffer& output = result.kernel->outputs[stores[0].output];
  if (!is_half(output.dtype)) return std::nullopt;
  auto view =
      find_view(output, stores[0].offset, {result.row_index(), kWarpRows}, {result.column_index(), kPieceColumns});
  // A store is clipped only to whole chunks.
  if (view && !divides(kMapGranule / size_of(output.dtype), view->extents.front())) return std::nullopt;
  return view;
}

// Of a thread's sums in 16 columns, the first four are one side of its pairs and the next four the other. Each side's
// sums then lie as those of a tile of half the width.
Exprs sides_of(const Expr& sums, int count) {
  if (count == 1) return {sums};
  std::array<Exprs, 2> sides;
  for (int i = 0; i < sums.lanes(); i += 4) sides[i / 4 % 2].push_back(slice(sums, i, 4));
  return {concat(sides[0]), concat(sides[1])};
}

Term warp_of(const Consumer& consumer) { return consumer.group * kGroupWarps + consumer.warp; }

}  // namespace

// In the layout of the sums, a plain read of a whole matrix would touch 8 rows with each instruction.
std::optional<BoxEpilogue> plan_boxes(const Orientation& result, DType operands, const TileShape& tile,
                                      int64_t most_matrices) {
  const int64_t width = tile.columns / result.column_span();
  const std::optional<BoxView> output = output_view(result, width);
  if (!output) return std::nullopt;
  BoxEpilogue plan{*output};
  const Term rows = result.row_index(), columns = result.column_index();
  int64_t spare = tile.sums < kManySums || is_short(result) ? kVectorRegisters : 0;
  for (const Term read : subterms(result.form->stores[0].value)) {
    if (read.kind() != TermKind::Read || !uses_index(read, columns.id())) continue;
    const bool is_safe = is_always_safe(*result.kernel, read);
    if (!uses_index(read, rows.id())) {
      const int64_t wanted = width / 16 * size_of(read.dtype());
      if (!is_safe || size_of(read.dtype()) < 2 || wanted > spare) continue;
      spare -= wanted;
      plan.vectors.push_back(read);
      continue;
    }
    if (!is_safe || !is_half(operands) || read.dtype() != operands || std::ssize(plan.matrices) >= most_matrices)
      return std::nullopt;
    const auto view =
        find_view(result.kernel->inputs[read.id()], read.operand(0), {rows, tile.rows}, {columns, kPieceColumns});
    if (!view) return std::nullopt;
    plan.matrices.emplace_back(read, *view);
  }
  return plan;
}

// A register's number can't be a variable.
Expr piece_of(Frame& frame, const Expr& vector, Term piece, int64_t pieces) {
  const int lanes = vector.lanes() / static_cast<int>(pieces);
  const auto piece_at = [&](int64_t known) { return slice(vector, static_cast<int>(known) * lanes, lanes); };
  if (const auto known = piece.as_int()) return frame.builder.let(piece_at(*known));
  const Expr chosen = frame.builder.variable(piece_at(0), "piece");
  for (int64_t other = 1; other < pieces; ++other) {
    frame.lowering.when(eq(piece, other), [&] { frame.builder.assign(chosen, piece_at(other)); });
  }
  return chosen;
}

WarpEpilogue::WarpEpilogue(Frame& frame, const Orientation& result, int64_t warps, int64_t columns,
                           const std::optional<BoxEpilogue>& plan)
    : frame_(frame), result_(result), width_(std::gcd(columns, kPieceColumns)) {
  if (plan) {
    boxes_.emplace(frame.builder, plan->output.map.dtype, kWarpRows, width_, kBoxes * warps);
    copier_.emplace(frame, frame.lowering.output(result.form->stores[0].output), plan->output, *boxes_);
    return;
  }
  const bool is_flipped = result.is_transposed != Orientation(frame.kernel).is_transposed;
  const int64_t size = kWarpRows * width_, row = is_flipped ? kBankWords : std::max(width_, kBankWords);
  staging_ = {frame.builder.allocate(result.form->a.dtype(), warps * size, 128), size / row, row,
              swizzle_for_sums(Orientation(frame.kernel), size / kWarpSize)};
}

void WarpEpilogue::prefetch() const {
  if (copier_) copier_->prefetch();
}

void WarpEpilogue::store(const Consumer& consumer, const Sums& sums, const Corner& corner, Term count,
                         const Fetch& fetch) const {
  const int64_t columns = width_ * (copier_ ? result_.column_span() : 1),
                pieces = sums.values().lanes() / (columns / 2);
  const auto store_piece = [&](Term piece) {
    const Expr values = piece_of(frame_, sums.values(), piece, pieces);
    const Corner first = corner.moved(0, piece * columns);
    if (!copier_) return store_staged(consumer, values, first);
    fetch(piece, [&](const std::vector<HeldRead>& held) {
      store_box(consumer, values, held, first.stored(result_), count * pieces + piece);
    });
  };
  if (!copier_ || !is_short(result_)) return frame_.lowering.loop(pieces, store_piece);
  for (int64_t piece = 0; piece < pieces; ++piece) store_piece(piece);
}

void WarpEpilogue::store_box(const Consumer& consumer, const Expr& values, const std::vector<HeldRead>& held,
                             const Corner& corner, Term count) const {
  Builder& builder = frame_.builder;
  Lowering& lowering = frame_.lowering;
  Exprs words;
  const Exprs sides = sides_of(values, result_.column_span());
  Terms reads;
  for (const HeldRead& each : held) reads.push_back(each.read);
  const Term value = with_locals_for(result_.form->stores, reads, result_.column_span())[0].value;
  for (int i = 0; i < sides[0].lanes(); i += 2) {
    const Term row = corner.row + consumer.row(i), column = corner.column + consumer.column(i);
    Point point = result_.point(corner.batch, row, column + lowering.lane(2));
    for (const Expr& side : sides) point.locals.push_back(lowering.local(slice(side, i, 2)));
    for (const auto& [read, held_words, has_rows] : held) {
      const int length = size_of(read.dtype()) / 2;
      const Expr both = bitcast(slice(held_words, (has_rows ? i / 2 : i / 4) * length, length), read.dtype());
      point.locals.push_back(lowering.local(both));
    }
    const Expr pair = lowering.value_as(boxes_->array.dtype, point(value),
                                        lt(row, result_.rows) & lt(column, result_.stored_columns()));
    words.push_back(builder.let(bitcast(broadcast(pair, 2), DType::U32)));
  }

  const Term box = frame_.opaque(warp_of(consumer) * kBoxes + floor_mod(count, kBoxes));
  builder.when(call(Intrinsic::Elect), [&] { builder.run(Intrinsic::WaitBoxes, {i32(kBoxes - 1)}); });
  builder.run(Intrinsic::SyncWarp);
  for (int64_t column = 0; column < width_; column += kFragmentColumns) {
    const auto first = words.begin() + column / 4;
    builder.run(Intrinsic::StoreMatrices,
                {lowering.address(boxes_->array,
                                  boxes_->offset(consumer.fragment_row(), column + consumer.fragment_column(), box)),
                 concat({first, first + 4})});
  }
  builder.run(Intrinsic::FenceAsyncProxy);
  builder.run(Intrinsic::SyncWarp);
  builder.when(call(Intrinsic::Elect), [&] {
    copier_->store(result_.point(corner.batch, corner.row, corner.column), box);
    builder.run(Intrinsic::CommitBoxes);
  });
}

// Where the stores run along the sums' rows, the piece is transposed on its way in.
void WarpEpilogue::store_staged(const Consumer& consumer, const Expr& values, const Corner& corner) const {
  Lowering& lowering = frame_.lowering;
  const Orientation stored(frame_.kernel);
  const bool is_flipped = stored.is_transposed != result_.is_transposed;
  const StagedSums staged{staging_, warp_of(consumer), is_flipped ? width_ : kWarpRows,
                          is_flipped ? kWarpRows : width_};
  const int run = is_flipped ? 1 : 2;
  frame_.builder.run(Intrinsic::SyncWarp);
  for (int i = 0; i < values.lanes(); i += run) {
    const Term row = consumer.row(i), column = consumer.column(i) + lowering.lane(run);
    lowering.write(staging_.array, is_flipped ? staged.offset(column, row) : staged.offset(row, column),
                   slice(values, i, run));
  }
  frame_.builder.run(Intrinsic::SyncWarp);
  run_epilogue(frame_, stored, staged, is_flipped ? corner.flipped() : corner, consumer.lane, kWarpSize);
}

void WarpEpilogue::finish() const {
  if (!copier_) return;
  frame_.builder.when(call(Intrinsic::Elect), [&] { frame_.builder.run(Intrinsic::WaitBoxes, {i32(0)}); });
}

}  // namespace heddle::gpu
