#include "codegen/gpu/parts/staged_epilogue.h"

#include <algorithm>
#include <numeric>

#include "codegen/gpu/parts/access.h"
#include "codegen/gpu/parts/extents.h"
#include "runtime/support/arithmetic.h"

namespace heddle::gpu {
namespace {

using namespace loop;

// How many of its vectors a thread takes in one trip of the epilogue's loop.
constexpr int64_t kEpilogueTurns = 4;

// The sums of one side of the pairs, if there are pairs, at some points of the stores.
Expr load_sums(Lowering& lowering, const Orientation& result, const StagedSums& sums, std::array<Term, 2> place,
               int side, int lanes) {
  const int piece = std::min(lanes, kChunkBytes / size_of(sums.tile.array.dtype));
  const auto widened = [&](Term at, int span) { return span > 1 ? column_of_pair(at, side) : at; };
  Exprs pieces;
  for (int first = 0; first < lanes; first += piece) {
    const Term row = widened(place[0], result.row_span()), column = widened(place[1] + first, result.column_span());
    const auto load_part = [&](int64_t part) {
      return lowering.load(sums.tile.array, sums.offset(row, column + lowering.lane(piece), part));
    };
    Expr sum = load_part(0);
    for (int64_t part = 1; part < sums.parts; ++part) sum = sum + load_part(part);
    pieces.push_back(sum);
  }
  return concat(pieces);
}

// Division and math functions call slow paths, and what lives across a call has fewer registers to lie in.
bool has_calls(const std::vector<Store>& stores) {
  const auto is_call = [](Term term) {
    return term.kind() == TermKind::Apply && (term.op() == ScalarOp::Div || is_float_only(term.op())) &&
           is_float(term.dtype());
  };
  return std::ranges::any_of(stores,
                             [&](const Store& store) { return std::ranges::any_of(subterms(store.value), is_call); });
}

}  // namespace

Term StagedSums::offset(Term row, Term column, int64_t part) const {
  const Terms place = unflatten(row * columns + column, {tile.rows, tile.columns});
  return tile.offset(place[0], place[1], stage + part);
}

// A thread that stores 16 bytes of 8-bit results, or a run of pairs, reads four chunks of sums in a row.
Swizzle swizzle_for_sums(const Orientation& result, int64_t each) {
  const auto is_byte = [](const Buffer& output) { return size_of(output.dtype) == 1 && output.dtype != DType::Bool; };
  const bool stores_bytes = std::ranges::all_of(result.kernel->outputs, is_byte);
  return (stores_bytes || result.column_span() > 1) && each >= kChunkBytes && divides(kChunkBytes, result.columns)
             ? Swizzle::Quads
             : Swizzle::Pairs;
}

void run_epilogue(Frame& frame, const Orientation& result, const StagedSums& sums, const Corner& corner, Term thread,
                  int64_t threads) {
  Lowering& lowering = frame.lowering;
  const int sum_bytes = size_of(sums.tile.array.dtype), chunk = kChunkBytes / sum_bytes;
  const bool has_narrow_output = std::ranges::any_of(
      frame.kernel.outputs, [&](const Buffer& output) { return size_of(output.dtype) < sum_bytes; });
  const bool takes_quads = sums.tile.swizzle == Swizzle::Quads;
  const int64_t chunks = takes_quads ? 4 : has_narrow_output || result.column_span() > 1 ? 2 : 1;
  const int64_t height = sums.rows / result.row_span(), width = sums.columns / result.column_span();
  const int64_t wanted = std::min(chunk * chunks / result.column_span(), height * width / threads);
  // Ragged rows are not aligned, and neighbouring threads had then better store neighbouring elements.
  const int lanes =
      corner.m_end && result.is_transposed ? 1 : static_cast<int>(common_factor(wanted, result.stored_columns()));
  const int64_t row_threads = std::min(width / lanes, threads), rows = threads / row_threads;
  // A result with fewer rows than a tile takes fewer turns.
  const Dim turns_down = minimum(ceil_div(result.stored_rows(), rows), height / rows);
  const int64_t turns_across = width / lanes / row_threads;
  const Corner first = corner.stored(result);
  const int64_t most_turns = kEpilogueTurns / (has_calls(result.form->stores) ? 2 : 1) / (takes_quads ? 2 : 1);
  const int64_t trip = std::gcd(turns_down.high() * turns_across, most_turns);
  lowering.loop(ceil_div(turns_down * turns_across, trip), [&](Term i) {
    std::vector<Visit> visits;
    for (int64_t j = 0; j < trip; ++j) {
      const Terms turn = unflatten(i * trip + j, {turns_down.high(), turns_across});
      const Term row = turn[0] * rows + floor_div(thread, row_threads);
      const Term column = (turn[1] * row_threads + floor_mod(thread, row_threads)) * lanes;
      Point point = result.point(corner.batch, first.row + row, first.column + column + lowering.lane(lanes));
      for (int side = 0; side < result.form->sums_per_point(); ++side)
        point.locals.push_back(lowering.local(load_sums(lowering, result, sums, {row, column}, side, lanes)));
      const Term is_inside =
          lt(first.row + row, result.stored_rows()) & lt(first.column + column, result.stored_columns());
      visits.push_back({point, both(is_inside, corner.has_work(result, row, column))});
    }
    frame.store(result.form->stores, visits);
  });
}

void prefetch_epilogue(Frame& frame, const Orientation& result, const Corner& corner, std::array<int64_t, 2> tile,
                       Term thread, int64_t threads) {
  constexpr int64_t kLineBytes = 128;
  const Kernel& kernel = frame.kernel;
  const int64_t height = tile[0] / result.row_span(), width = tile[1] / result.column_span();
  const Corner first = corner.stored(result);
  Terms values;
  for (const Store& store : result.form->stores) values.push_back(store.value);
  for (const Term read : unconditional_reads(values)) {
    const Term offset = read.operand(0);
    if (result.rows == 1 || !uses_index(offset, result.row_index().id()) || offset.has(TermKind::Read)) continue;
    if (!is_always_safe(kernel, read) || !is_contiguous(offset, result.column_index())) continue;
    const int64_t line = kLineBytes / size_of(read.dtype()), across = ceil_div(width, line);
    frame.lowering.loop(ceil_div(height * across, threads), [&](Term turn) {
      const Term down = floor_div(turn * threads + thread, across);
      const Term row = first.row + down, column = first.column + floor_mod(turn * threads + thread, across) * line;
      const Term is_inside = lt(down, height) & lt(row, result.stored_rows()) & lt(column, result.stored_columns());
      frame.lowering.when(is_inside, [&] {
        const Term own = result.point(corner.batch, row, column)(offset);
        frame.builder.run(Intrinsic::Prefetch, {frame.lowering.address(frame.lowering.input(read.id()), own)});
      });
    });
  }
}

int64_t epilogue_instructions(const ContractionKernel& form) {
  constexpr int64_t kFunctionInstructions = 8;
  Terms values;
  for (const Store& store : form.stores) values.push_back(store.value);
  int64_t count = 0;
  for (const Term term : subterms(values)) {
    if (term.kind() != TermKind::Apply || !is_float(term.dtype())) continue;
    count += is_float_only(term.op()) ? kFunctionInstructions : 1;
  }
  return count;
}

}  // namespace heddle::gpu
