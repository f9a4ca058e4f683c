#include "codegen/loop/window.h"

#include <algorithm>

#include "compiler/terms/linear.h"
#include "compiler/terms/sizes.h"

namespace heddle::loop {
namespace {

constexpr int64_t kMostTaps = 8, kMostLines = 32;

// The condition of a body's only Select on indices; else null.
Term padding_test(Term body) {
  Terms selects = subterms(body);
  std::erase_if(selects, [](Term term) { return !term.is(ScalarOp::Select) || term.operand(0).has(TermKind::Read); });
  return selects.size() == 1 ? selects[0].operand(0) : Term();
}

Term at_usual_sizes(Term term) {
  return replace_sizes(term, [](Term size) { return Dim(size).usual(); });
}

}  // namespace

bool fits_window_tile(const RowKernel& kernel) {
  return kernel.reductions.size() == 1 && kernel.element_stores.empty() && kernel.rows.size() >= 2 &&
         !kernel.columns.empty() && kernel.columns.back().is_fixed() && kernel.columns.back().fixed() <= kMostTaps &&
         element_count(kernel.columns).high() <= kMostLines * kernel.columns.back().fixed() &&
         !kernel.reductions[0].body.has(TermKind::Checked);
}

bool windows_overlap(const RowKernel& kernel) {
  const int64_t steps = Dim(at_usual_sizes(element_count(kernel.rows) * element_count(kernel.columns))).fixed();
  return std::ranges::all_of(subterms(kernel.reductions[0].body), [&](Term term) {
    if (term.kind() != TermKind::Read) return true;
    const Term offset = at_usual_sizes(term.operand(0));
    return is_bounded(offset) && offset.range().high - offset.range().low + 1 < steps;
  });
}

WindowTile::WindowTile(Builder& builder, Lowering& lowering, const RowKernel& kernel, bool has_fma)
    : builder_(builder),
      lowering_(lowering),
      kernel_(kernel),
      reduction_(kernel.reductions[0]),
      has_fma_(has_fma),
      place_(static_cast<int>(kernel.rows.size()) - 2),
      has_pixels_(Scalar::from_bool(true)),
      pixels_(reduction_.body),
      padding_(reduction_.body) {
  const Term test = padding_test(reduction_.body);
  if (!test) return;
  const int tap = static_cast<int>(kernel.rows.size() + kernel.columns.size()) - 1;
  Term within_line = has_pixels_;
  for (const Term part : conjuncts_of(test)) {
    const bool varies = uses_index(part, place_) || uses_index(part, place_ + 1) || uses_index(part, tap);
    Term& side = varies ? within_line : has_pixels_;
    side = side & part;
  }
  const auto with_test = [&](Term other) {
    return transform(reduction_.body, [&](Term term) { return term == test ? other : term; });
  };
  pixels_ = with_test(within_line);
  padding_ = with_test(Scalar::from_bool(false));
}

std::vector<Point> WindowTile::reduce(const Terms& corner, int places, int lanes, Term guard) const {
  const Expr start = constant(identity(reduction_.op, reduction_.body.dtype()), lanes);
  Exprs results;
  for (int place = 0; place < places; ++place) results.push_back(builder_.variable(start));
  const Dims lines(kernel_.columns.begin(), kernel_.columns.end() - 1);
  lowering_.loop(element_count(lines), [&](Term line) {
    Terms at = corner;
    for (const Term digit : unflatten(line, lines)) at.push_back(digit);
    builder_.when(
        lowering_.value(Point{at}(has_pixels_)), [&] { add_line(pixels_, at, results, guard); },
        [&] { add_line(padding_, at, results, guard); });
  });
  std::vector<Point> points;
  for (int place = 0; place < places; ++place) {
    points.push_back({at_place(corner, place).indices, {lowering_.local(results[place])}});
  }
  return points;
}

Point WindowTile::at_place(Terms corner, int place) const {
  corner[place_] = corner[place_] + place;
  return {std::move(corner)};
}

// Place by place, so that only the weights and a few pixels are live beside the results.
void WindowTile::add_line(Term body, const Terms& line, const Exprs& results, Term guard) const {
  const bool fuses = has_fma_ && reduction_.op == ReduceOp::Sum && body.is(ScalarOp::Mul) && is_float(body.dtype());
  for (int place = 0; const Expr& result : results) {
    Point point = at_place(line, place++);
    point.indices.emplace_back();
    const auto value = [&](Term term) { return broadcast(lowering_.value(point(term), guard), result.lanes()); };
    for (int64_t tap = 0; tap < kernel_.columns.back().fixed(); ++tap) {
      point.indices.back() = tap;
      if (fuses) {
        const Expr pixel = value(body.operand(0));
        builder_.assign(result, fma(pixel, value(body.operand(1)), result));
      } else if (own_multiply_add && body.is(ScalarOp::Mul)) {
        const Expr pixel = value(body.operand(0));
        builder_.assign(result, own_multiply_add(body, pixel, value(body.operand(1)), result));
      } else {
        builder_.assign(result, apply(combiner(reduction_.op), {result, value(body)}));
      }
    }
  }
}

}  // namespace heddle::loop
