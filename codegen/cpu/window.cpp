// A register tile of neighbouring places, with a vector of channels for each. It loops over the window's lines, and
// unrolls the taps of a line, so a pixel is loaded once for all the places that see it, and a weight once a tile.
//
//     pixels  │ 0 │ 1 │ 2 │ 3 │ 4 │ 5 │     A line that lies in the padding is tested for once. Within a line, ranges
//     places    └── 0 ──┘                   leave a test only on the pixels at the ends of the tile.
//                   └── 1 ──┘ ...
#include "codegen/cpu/window.h"

#include <algorithm>
#include <array>
#include <bit>

#include "codegen/cpu/cost.h"
#include "codegen/cpu/math.h"

namespace heddle::cpu {
namespace {

using loop::Expr;
using loop::Point;

constexpr int64_t kMostPlaces = 8, kMostTaps = 8, kMostLines = 32;

int lanes_for(const RowKernel& kernel, const Target& target) {
  const int lanes = target.vector_bytes / std::max(size_of(kernel.reductions[0].body.dtype()), size_of(DType::F32));
  return static_cast<int>(std::min<uint64_t>(lanes, std::bit_ceil<uint64_t>(kernel.rows.back())));
}

bool takes(const RowKernel& kernel, const Target& target) {
  if (kernel.reductions.size() != 1 || !kernel.element_stores.empty()) return false;
  if (kernel.rows.size() < 2 || kernel.columns.empty() || kernel.columns.back() > kMostTaps) return false;
  const int across = static_cast<int>(kernel.rows.size()) - 1;
  return element_count(kernel.columns) <= kMostLines * kernel.columns.back() &&
         count_gathers({{kernel.reductions[0].body}}, across, kernel.rows.back(), lanes_for(kernel, target)) == 0;
}

// Whether each tensor has elements that are read more than once.
bool overlaps(Nest& nest, const RowKernel& kernel) {
  const int64_t steps = element_count(kernel.rows) * element_count(kernel.columns);
  return std::ranges::all_of(subterms(kernel.reductions[0].body), [&](Term term) {
    return term.kind() != TermKind::Read || nest.lowering.input(term.id()).size < steps;
  });
}

// A body for the lines that hold pixels, and one for those that are padding throughout.
struct Lines {
  Term has_pixels, pixels, padding;
};

Lines split_lines(Term body, std::span<const int> within_line) {
  const Terms terms = subterms(body);
  const auto is_padding = [](Term term) { return term.is(ScalarOp::Select) && !term.operand(0).has(TermKind::Read); };
  Lines lines{Scalar::from_bool(true), body, body};
  if (std::ranges::count_if(terms, is_padding) != 1) return lines;
  const Term padded = *std::ranges::find_if(terms, is_padding);
  Term rest = lines.has_pixels;
  for (const Term test : conjuncts_of(padded.operand(0))) {
    Term& side =
        std::ranges::any_of(within_line, [&](int id) { return uses_index(test, id); }) ? rest : lines.has_pixels;
    side = side & test;
  }
  const auto with = [&](Term condition) {
    return transform(body, [&](Term term) { return term == padded.operand(0) ? condition : term; });
  };
  lines.pixels = with(rest);
  lines.padding = with(Scalar::from_bool(false));
  return lines;
}

class Windows {
 public:
  Windows(Nest& nest, const RowKernel& kernel)
      : nest_(nest),
        kernel_(kernel),
        reduction_(kernel.reductions[0]),
        place_(static_cast<int>(kernel.rows.size()) - 2),
        tap_(static_cast<int>(kernel.rows.size() + kernel.columns.size()) - 1),
        lines_(split_lines(reduction_.body, std::array{place_, place_ + 1, tap_})) {}

  Choice build() {
    const Shape outer(kernel_.rows.begin(), kernel_.rows.begin() + place_);
    const int64_t width = kernel_.rows[place_], channels = kernel_.rows.back(), places = cut(width, kMostPlaces).size;
    const int lanes = lanes_for(kernel_, nest_.target);
    const int64_t work = work_of({{reduction_.body}}) * element_count(kernel_.columns) / 2;
    const int64_t points = points_per_task(element_count(kernel_.rows), work);
    const Patch task{cut(element_count(outer), points / (width * channels)),
                     cut(width, ceil_div(points, channels), places)};
    nest_.tasks(task.counts(), [&](const Terms& numbers) {
      const Patch patch = task.at(numbers);
      nest_.elements(patch.down, [&](Term down) {
        nest_.steps(patch.across, places, [&](Term first, int count) {
          nest_.vectors({channels}, lanes, [&](Term across, int present) {
            Terms corner = unflatten(down, outer);
            corner.insert(corner.end(), {first, across});
            build_tile(corner, count, present);
          });
        });
      });
    });
    return {Config::RowWindow, fmt::format("{} places of {} lanes", places, lanes)};
  }

 private:
  Point at_place(Terms corner, int place) const {
    corner[place_] = corner[place_] + place;
    return {std::move(corner)};
  }

  void build_tile(const Terms& corner, int places, int lanes) {
    const Expr start = loop::constant(identity(reduction_.op, reduction_.body.dtype()), lanes);
    loop::Exprs results;
    for (int place = 0; place < places; ++place) results.push_back(nest_.builder.variable(start));
    nest_.grid({kernel_.columns.begin(), kernel_.columns.end() - 1}, [&](const Terms& line) {
      Terms at = corner;
      at.insert(at.end(), line.begin(), line.end());
      nest_.builder.when(
          nest_.lowering.value(Point{at}(lines_.has_pixels)), [&] { add_line(lines_.pixels, at, results); },
          [&] { add_line(lines_.padding, at, results); });
    });
    for (int place = 0; place < places; ++place) {
      Point point = at_place(corner, place);
      point.locals = {nest_.lowering.local(results[place])};
      for (const Store& store : kernel_.row_stores) nest_.lowering.store(store, point);
    }
  }

  // Place by place, so that only the weights and a few pixels are live beside the results.
  void add_line(Term body, const Terms& line, const loop::Exprs& results) {
    for (int place = 0; const Expr& result : results) {
      Point point = at_place(line, place++);
      point.indices.emplace_back();
      const auto value = [&](Term term) { return nest_.vector(point(term), result.lanes()); };
      for (int64_t tap = 0; tap < kernel_.columns.back(); ++tap) {
        point.indices.back() = tap;
        const bool fuses = reduction_.op == ReduceOp::Sum && body.is(ScalarOp::Mul);
        nest_.builder.assign(result,
                             fuses ? multiply_add(nest_.target, value(body.operand(0)), value(body.operand(1)), result)
                                   : loop::apply(combiner(reduction_.op), {result, value(body)}));
      }
    }
  }

  Nest& nest_;
  const RowKernel& kernel_;
  const Reduction& reduction_;
  int place_, tap_;  // The indices that a tile unrolls. The channel follows the place.
  Lines lines_;
};

}  // namespace

std::optional<Choice> build_windows(Nest& nest, const RowKernel& kernel, std::optional<Config> forced) {
  if (forced == Config::RowAlong || forced == Config::RowAcross || !takes(kernel, nest.target)) return std::nullopt;
  if (forced != Config::RowWindow && (kernel.rows.back() < kSquare || !overlaps(nest, kernel))) return std::nullopt;
  return Windows(nest, kernel).build();
}

}  // namespace heddle::cpu
