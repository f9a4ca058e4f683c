#include "codegen/gpu/hopper/boxes.h"

#include <algorithm>

#include "codegen/gpu/parts/extents.h"
#include "compiler/terms/bounds.h"
#include "compiler/terms/linear.h"
#include "runtime/program/tensor_map.h"
#include "runtime/support/arithmetic.h"

namespace heddle::gpu {
namespace {

using namespace loop;

struct ViewAxis {
  Term coordinate;
  Dim extent, stride;
  int64_t box;
};

bool runs_along(Term atom, const TileSide& side) { return !side.axis.as_int() && uses_index(atom, side.axis.id()); }

// How many values an atom takes within one box, if it is fit to be an axis. A side's lowest digit spans the box, and
// the others are constant in it. Only a whole axis may end within a box: the map has no other way to know its end.
std::optional<int64_t> box_along(Term atom, const TileSide& side) {
  const std::optional<Digit> digit = as_digit(atom);
  if (!digit) return std::nullopt;
  if (atom == side.axis) return side.length;
  if (!divides(side.length, side.axis.extent())) return std::nullopt;
  if (digit->below == 1 && divides(side.length, digit->extent)) return side.length;
  return divides(side.length, digit->below) ? std::optional<int64_t>(1) : std::nullopt;
}

// How many values the atom takes. Sizes that cancel do so only outside a narrowed dim, which leaves a smaller capacity.
Dim extent_along(Term atom) {
  const Dim extent = upper_bound(atom) + 1, plain = unnarrowed(extent);
  return plain.high() <= extent.high() ? plain : extent;
}

// Whether the stride is positive wherever the kernel runs. A factor of the buffer's size is, as the buffer is in use.
bool is_positive(Dim stride, const Buffer& buffer) {
  if (stride.low() != 0 || stride.is_fixed()) return stride.low() > 0;
  const Dim plain = unnarrowed(stride);
  return is_multiple(unnarrowed(buffer.size), floor_div(plain, known_divisor(plain)));
}

// The offset at the first or the last point of the kernel's domain.
Dim at_end(Term offset, bool is_last) {
  const Term value = transform(offset, [&](Term term) {
    if (term.kind() != TermKind::Index) return term;
    return is_last ? Term(term.extent() - 1) : Term(0);
  });
  return unnarrowed(Dim(value));
}

// Whether what find_flaw checks at the capacity holds at every other size too. The map lies within the buffer if its
// ends are elements that the kernel accesses, and otherwise that needs a proof.
bool suits_every_size(const BoxView& view, const Buffer& buffer, Term offset) {
  const int64_t granule = kMapGranule / size_of(buffer.dtype);
  Dim last = view.offset;
  for (size_t i = 0; i < view.strides.size(); ++i) {
    if (!is_positive(view.strides[i], buffer) || (i > 0 && !divides(granule, view.strides[i]))) return false;
    last += (view.extents[i] - 1) * view.strides[i];
  }
  if (view.strides.front() != 1 || !divides(granule, view.offset)) return false;
  const Dim first = unnarrowed(view.offset);
  last = unnarrowed(last);
  return (same(first, at_end(offset, false)) || is_never_negative(first)) &&
         (same(last, at_end(offset, true)) || is_certain(lt(last, unnarrowed(buffer.size))));
}

MapParameter as_parameter(const Array& global, const BoxView& view) {
  if (is_fixed(view.extents) && is_fixed(view.strides) && view.offset.is_fixed()) {
    return {.array = global.id, .map = view.map, .offset = view.offset};
  }
  return {global.id, view.map, view.extents, view.strides, view.offset};
}

}  // namespace

std::optional<BoxView> find_view(const Buffer& buffer, Term offset, TileSide rows, TileSide columns) {
  if (offset.has(TermKind::Read) || offset.has(TermKind::Checked) || !is_bounded(offset)) return std::nullopt;
  columns.length = PanelTile::panel_columns(buffer.dtype, columns.length);
  std::vector<ViewAxis> axes;  // Innermost first.
  for (const auto& [atom, stride] : strided_parts(offset)) {
    const TileSide* side = runs_along(atom, rows) ? &rows : runs_along(atom, columns) ? &columns : nullptr;
    const std::optional<int64_t> box = side ? box_along(atom, *side) : 1;
    if (!box || atom.range().low < 0) return std::nullopt;
    const auto stride_of = [](const ViewAxis& each) { return each.stride.high(); };
    axes.insert(std::ranges::lower_bound(axes, stride.high(), {}, stride_of), {atom, extent_along(atom), stride, *box});
  }
  if (rows.axis.as_int()) axes.push_back({0, 1, round_up(buffer.size.high(), kMapGranule), rows.length});

  const auto spans_columns = [&](const ViewAxis& each) { return each.box > 1 && runs_along(each.coordinate, columns); };
  const auto spanned = std::ranges::count_if(axes, [](const ViewAxis& each) { return each.box > 1; });
  if (spanned != 2 || !spans_columns(axes.front()) || std::ranges::count_if(axes, spans_columns) != 1) {
    return std::nullopt;
  }
  BoxView view{.map = {.dtype = buffer.dtype}, .offset = fixed_part(offset), .rows = rows.axis};
  view.map.offset = view.offset.high();
  view.map.swizzle_bytes = columns.length * size_of(buffer.dtype);
  for (const auto& [coordinate, extent, stride, box] : axes) {
    view.map.axes.push_back({.extent = extent.high(), .stride = stride.high(), .box = box});
    view.extents.push_back(extent);
    view.strides.push_back(stride);
    view.corner.push_back(coordinate);
  }
  if (find_flaw(view.map, buffer.bytes().high())) return std::nullopt;
  if ((offset.is_ranged() || !buffer.size.is_fixed()) && !suits_every_size(view, buffer, offset)) return std::nullopt;
  return view;
}

BoxCopier::BoxCopier(Frame& frame, const Array& global, const BoxView& view, const PanelTile& tile)
    : frame_(frame),
      tile_(tile),
      corner_(view.corner),
      rows_(view.rows),
      columns_(as_digit(view.corner.front())->index),
      map_(frame.builder.tensor_map(as_parameter(global, view))) {}

void BoxCopier::prefetch() const { frame_.builder.run(Intrinsic::PrefetchMap, {map_}); }

void BoxCopier::load(const Point& first, Term stage, const Expr& mbarrier) const {
  for (int64_t column = 0; column < tile_.columns; column += tile_.panel) {
    const Expr to = frame_.lowering.address(tile_.array, tile_.start(0, column, stage));
    frame_.builder.run(Intrinsic::LoadBox, {to, map_, corner(first, column), mbarrier, i32(1)});
  }
}

void BoxCopier::load_half(const Point& first, Term stage, const Expr& mbarrier, Term rank) const {
  const Term row = rank * (tile_.rows / 2);
  Point own = first;
  own.indices[rows_.id()] = first(rows_) + row;
  for (int64_t column = 0; column < tile_.columns; column += tile_.panel) {
    const Expr to = frame_.lowering.address(tile_.array, tile_.start(row, column, stage));
    frame_.builder.run(Intrinsic::LoadBox, {to, map_, corner(own, column), mbarrier, i32(2)});
  }
}

void BoxCopier::warm(const Point& first) const {
  for (int64_t column = 0; column < tile_.columns; column += tile_.panel) {
    frame_.builder.run(Intrinsic::PrefetchBox, {map_, corner(first, column)});
  }
}

void BoxCopier::store(const Point& first, Term stage) const {
  for (int64_t column = 0; column < tile_.columns; column += tile_.panel) {
    const Expr from = frame_.lowering.address(tile_.array, tile_.start(0, column, stage));
    frame_.builder.run(Intrinsic::StoreBox, {from, map_, corner(first, column)});
  }
}

Expr BoxCopier::corner(const Point& first, int64_t column) const {
  Point point = first;
  point.indices[columns_.id()] = point(columns_) + column;
  Exprs coordinates;
  for (const Term each : corner_) coordinates.push_back(cast(frame_.lowering.offset(point(each)), DType::I32));
  return concat(coordinates);
}

}  // namespace heddle::gpu
