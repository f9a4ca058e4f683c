#include "codegen/gpu/parts/product.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include <fmt/core.h>

#include "codegen/gpu/parts/access.h"
#include "codegen/gpu/parts/extents.h"
#include "runtime/support/arithmetic.h"
#include "runtime/support/text.h"

namespace heddle::gpu {
namespace {

using namespace loop;
using Axis = ContractionKernel::Axis;

// The tiles in flight then cover about a square.
constexpr int64_t kTileGroup = 16;
// How many of its vectors a thread takes in one trip of the epilogue's loop.
constexpr int64_t kEpilogueTurns = 4;

Expr load_sums(Lowering& lowering, const StagedSums& sums, Term row, Term column, int lanes) {
  const int piece = std::min(lanes, kChunkBytes / size_of(sums.tile.array.dtype));
  Exprs pieces;
  for (int first = 0; first < lanes; first += piece) {
    const auto load_part = [&](int64_t part) {
      return lowering.load(sums.tile.array, sums.offset(row, column + first + lowering.lane(piece), part));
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

Orientation::Orientation(const Kernel& kernel)
    : kernel(&kernel),
      form(&std::get<ContractionKernel>(kernel.form)),
      is_transposed(bytes_written_along(kernel, form->stores, index(Axis::kM, form->m)) >
                    bytes_written_along(kernel, form->stores, index(Axis::kN, form->n))),
      rows(is_transposed ? form->n : form->m),
      columns(is_transposed ? form->m : form->n) {}

Orientation Orientation::flipped() const {
  Orientation other = *this;
  other.is_transposed = !is_transposed;
  std::swap(other.rows, other.columns);
  return other;
}

Operand Orientation::operand(bool is_left, DType dtype) const {
  const Term outer = is_left ? index(Axis::kM, form->m) : index(Axis::kN, form->n);
  return {*kernel, is_left ? form->a : form->b, outer, index(Axis::kK, form->k), dtype};
}

Point Orientation::point(Term batch, Term row, Term column) const {
  return {is_transposed ? Terms{batch, column, row} : Terms{batch, row, column}};
}

std::string narrowness(const ContractionKernel& form, int64_t most) {
  const bool has_fewer_rows = form.m.high() <= form.n.high();
  const Dim few = has_fewer_rows ? form.m : form.n;
  if (few.high() > most || form.segments) return "";
  return fmt::format("with {} {}, its time goes to reading the other operand", few.is_fixed() ? "only" : "at most",
                     plural(few.high(), has_fewer_rows ? "row" : "column"));
}

TileOrder::TileOrder(const Orientation& result, int64_t tile_rows, int64_t tile_columns)
    : tile_rows(tile_rows),
      tile_columns(tile_columns),
      batch(result.form->batch),
      down(ceil_div(result.rows, tile_rows)),
      across(ceil_div(result.columns, tile_columns)),
      result_(result) {
  if (!sorts_rows()) return;
  Dim& along_m = result.is_transposed ? across : down;
  // With so few rows, each has a position, and the first of a tile takes it.
  const Dim m = result.form->m;
  along_m = m.high() <= along_m.high() + batch.fixed() ? m : along_m + batch;
  batch = 1;
}

bool TileOrder::sorts_rows() const {
  return result_.form->segments && result_.form->segments->axis == Segments::Axis::Rows;
}

// Each group leaves half a tile empty, on average.
Dim TileOrder::busy_count() const {
  if (!sorts_rows()) return count();
  const Dim m = result_.form->m;
  const Dim tiles = maximum(ceil_div(m, tile_m()) + floor_div(result_.form->batch, 2), result_.form->batch);
  return minimum(m, tiles) * (result_.is_transposed ? down : across);
}

// Group g has the positions from begin(g) // tile + g on, which are at least as many as it needs. So a binary search
// over the groups finds a position's own.
Corner TileOrder::in_group(Frame& frame, Term m_tile, Term first_n) const {
  const ContractionKernel& form = *result_.form;
  const int64_t groups = form.batch.fixed();
  const bool has_all_rows = (result_.is_transposed ? across : down) == form.m;
  const auto begin_of = [&](Term group) { return substitute(form.segments->begin, {group}); };
  const auto first_position = [&](Term group) {
    return has_all_rows ? begin_of(group) : floor_div(begin_of(group), tile_m()) + group;
  };
  Term group = 0;
  for (auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(groups - 1)); step > 0; step /= 2) {
    const Term other = minimum(group + step, groups - 1);
    group =
        frame.lowering.index(frame.lowering.offset(select(le(first_position(other), m_tile), other, group)), groups);
  }
  const Term begin = frame.opaque(begin_of(group)), end = frame.opaque(substitute(form.segments->end, {group}));
  const Term within = maximum(m_tile - first_position(group), 0);
  const Term m =
      frame.opaque(has_all_rows ? select(eq(floor_mod(within, tile_m()), 0), m_tile, end) : begin + within * tile_m());
  return result_.is_transposed ? Corner{group, first_n, m, end} : Corner{group, m, first_n, end};
}

Term Corner::has_work(const Orientation& result, Term rows, Term columns) const {
  return m_end ? lt(result.is_transposed ? column + columns : row + rows, m_end) : Term();
}

// The last group has the rows that are left.
Corner TileOrder::corner(Frame& frame, Term position) const {
  const int64_t group = std::min(down.high(), kTileGroup);
  const Term in_batch = floor_mod(position, down * across);
  const bool is_one_group = group == down.high();
  const Term top = is_one_group ? Term(0) : floor_div(in_batch, group * across) * group;
  const Term within = is_one_group ? in_batch : floor_mod(in_batch, group * across);
  const auto below = [&](Term term, Dim extent) { return frame.lowering.index(frame.lowering.offset(term), extent); };
  Term height;  // Of this group, if that is ranged.
  if (!down.is_fixed()) height = is_one_group ? Term(down) : below(minimum(down - top, group) - 1, group) + 1;
  const auto by_height = [&](Term (*divide)(Term, Term)) {
    if (height) return divide(within, height);
    const int64_t last = down.fixed() % group;
    return last == 0 ? divide(within, group)
                     : select(lt(top, down - last), divide(within, group), divide(within, last));
  };
  const Term own_batch = below(floor_div(position, down * across), batch);
  const Term row = below(top + by_height(floor_mod), down);
  const Term column = below(by_height(floor_div), across);
  if (!sorts_rows()) return {own_batch, row * tile_rows, column * tile_columns};
  return result_.is_transposed ? in_group(frame, column, row * tile_rows) : in_group(frame, row, column * tile_columns);
}

Term StagedSums::offset(Term row, Term column, int64_t part) const {
  const Terms place = unflatten(row * columns + column, {tile.rows, tile.columns});
  return tile.offset(place[0], place[1], stage + part);
}

// A thread that stores 16 bytes of 8-bit results reads four chunks of sums in a row.
Swizzle swizzle_for_sums(const Orientation& result, int64_t each) {
  const auto is_byte = [](const Buffer& output) { return size_of(output.dtype) == 1 && output.dtype != DType::Bool; };
  const bool stores_bytes = std::ranges::all_of(result.kernel->outputs, is_byte);
  return stores_bytes && each >= kChunkBytes && divides(kChunkBytes, result.columns) ? Swizzle::Quads : Swizzle::Pairs;
}

void run_epilogue(Frame& frame, const Orientation& result, const StagedSums& sums, const Corner& corner, Term thread,
                  int64_t threads) {
  Lowering& lowering = frame.lowering;
  const int sum_bytes = size_of(sums.tile.array.dtype), chunk = kChunkBytes / sum_bytes;
  const bool has_narrow_output = std::ranges::any_of(
      frame.kernel.outputs, [&](const Buffer& output) { return size_of(output.dtype) < sum_bytes; });
  // Ragged rows are not aligned, and neighbouring threads had then better store neighbouring elements.
  const bool takes_quads = sums.tile.swizzle == Swizzle::Quads;
  const int64_t wanted = std::min<int64_t>(chunk * (takes_quads         ? 4
                                                    : has_narrow_output ? 2
                                                                        : 1),
                                           sums.rows * sums.columns / threads);
  const int lanes = corner.m_end && result.is_transposed ? 1 : static_cast<int>(common_factor(wanted, result.columns));
  const int64_t row_threads = std::min(sums.columns / lanes, threads), rows = threads / row_threads;
  // A result with fewer rows than a tile takes fewer turns.
  const Dim turns_down = minimum(ceil_div(result.rows, rows), sums.rows / rows);
  const int64_t turns_across = sums.columns / lanes / row_threads;
  const int64_t most_turns = kEpilogueTurns / (has_calls(result.form->stores) ? 2 : 1) / (takes_quads ? 2 : 1);
  const int64_t trip = std::gcd(turns_down.high() * turns_across, most_turns);
  lowering.loop(ceil_div(turns_down * turns_across, trip), [&](Term i) {
    std::vector<Visit> visits;
    for (int64_t j = 0; j < trip; ++j) {
      const Terms turn = unflatten(i * trip + j, {turns_down.high(), turns_across});
      const Term row = turn[0] * rows + floor_div(thread, row_threads);
      const Term column = (turn[1] * row_threads + floor_mod(thread, row_threads)) * lanes;
      Point point = result.point(corner.batch, corner.row + row, corner.column + column + lowering.lane(lanes));
      point.locals = {lowering.local(load_sums(lowering, sums, row, column, lanes))};
      const Term is_inside = lt(corner.row + row, result.rows) & lt(corner.column + column, result.columns);
      visits.push_back({point, both(is_inside, corner.has_work(result, row, column))});
    }
    frame.store(result.form->stores, visits);
  });
}

}  // namespace heddle::gpu
