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

}  // namespace

Orientation::Orientation(const Kernel& kernel)
    : kernel(&kernel),
      form(&std::get<ContractionKernel>(kernel.form)),
      is_transposed(bytes_written_along(kernel, form->stores, index(Axis::kM, form->m)) >
                    bytes_written_along(kernel, form->stores, index(Axis::kN, form->stored_n()))),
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

Term Orientation::row_index() const { return index(is_transposed ? Axis::kN : Axis::kM, stored_rows()); }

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

}  // namespace heddle::gpu
