// Ops that cut tensors, join them, or add borders to them.
#include <algorithm>

#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/statements.h"
#include "runtime/support/arithmetic.h"

namespace heddle::builtin {
namespace {

// The axes that an optional operand lists, or the first few.
Axes listed_axes(Expansion& e, size_t input, size_t fallback_count) {
  const int rank = e.input(0)->rank();
  if (e.input(input) != nullptr) return resolve_axes(known_integers(e, input), rank);
  return axis_range(0, in_range("the number of axes", fallback_count, 0, rank));
}

struct Stride {
  int64_t start, step, length;
};

Stride clamp_slice(int64_t start, int64_t end, int64_t step, int64_t dim) {
  if (step == 0) fail_input("expected a step other than 0");
  if (dim == 0) return {0, 1, 0};
  step = std::clamp(step, -dim, dim);
  const int64_t last = step > 0 ? dim : dim - 1;
  start = std::clamp<int64_t>(start < 0 ? start + dim : start, 0, last);
  end = std::clamp<int64_t>(end < 0 ? end + dim : end, step > 0 ? 0 : -1, last);
  return {start, step, std::max<int64_t>(ceil_div(end - start, step), 0)};
}

void slice(Expansion& e) {
  const Value* x = e.input(0);
  const Integers starts = known_integers(e, 1), ends = known_integers(e, 2);
  const Axes axes = listed_axes(e, 3, starts.size());
  const Integers steps = e.input(4) != nullptr ? known_integers(e, 4) : Integers(starts.size(), 1);
  check_length("'ends'", ends.size(), starts.size());
  check_length("'axes'", axes.size(), starts.size());
  check_length("'steps'", steps.size(), starts.size());
  Shape shape = x->shape();
  std::vector<Stride> strides;
  for (size_t n = 0; n < axes.size(); ++n) {
    strides.push_back(clamp_slice(starts[n], ends[n], steps[n], shape[axes[n]]));
    shape[axes[n]] = strides[n].length;
  }
  e.set_output(0, e.map({x->dtype(), shape}, [&](Terms i) {
    for (size_t n = 0; n < axes.size(); ++n) i[axes[n]] = i[axes[n]] * strides[n].step + strides[n].start;
    return read(x, i);
  }));
}

Integers split_lengths(Expansion& e, int64_t dim) {
  const int parts = in_range("the number of outputs", e.output_count(0), 1);
  if (e.has("num_outputs") && integer(e, "num_outputs") != parts) {
    fail_input("expected {} outputs, as 'num_outputs' says, found {}", integer(e, "num_outputs"), parts);
  }
  Integers lengths;
  if (e.input(1) == nullptr) {
    const int64_t length = ceil_div(dim, parts);
    for (int n = 0; n < parts; ++n) lengths.push_back(std::clamp<int64_t>(dim - n * length, 0, length));
    return lengths;
  }
  lengths = known_integers(e, 1);
  check_length("'split'", lengths.size(), parts);
  int64_t total = 0;
  for (const int64_t length : lengths)
    total = in_range("the sum of 'split'", total + in_range("'split'", length, 0), 0);
  if (total != dim) fail_input("expected 'split' to add up to {}, found {}", dim, to_string(lengths));
  return lengths;
}

void split(Expansion& e) {
  const Value* x = e.input(0);
  const int axis = axis_of(e);
  Values pieces;
  int64_t start = 0;
  for (const int64_t length : split_lengths(e, x->shape()[axis])) {
    pieces.push_back(e.map({x->dtype(), with(x->shape(), axis, length)},
                           [&](const Terms& i) { return read(x, with(i, axis, i[axis] + start)); }));
    start += length;
  }
  e.set_outputs(0, pieces);
}

void concat(Expansion& e) {
  const Values& pieces = e.list(0);
  if (pieces.empty()) fail_input("expected at least one operand");
  const Shape& first = pieces[0]->shape();
  const int axis = resolve_axis(integer(e, "axis"), pieces[0]->rank());
  for (const Value* piece : pieces) {
    if (piece->shape().size() != first.size() || with(piece->shape(), axis, first[axis]) != first) {
      fail_input("expected shapes that differ only on axis {}, found {} and {}", axis, to_string(first),
                 to_string(piece->shape()));
    }
  }
  e.set_output(0, concatenated(e, pieces, axis));
}

enum class Border : uint8_t { Constant, Reflect, Edge, Wrap };

// What an axis gains at each end. A negative amount crops, and that happens first.
struct Margin {
  int64_t before = 0, after = 0;
};

Term fold_into(Term position, int64_t extent, Border border) {
  const int64_t period = 2 * (extent - 1);
  switch (border) {
    case Border::Constant: return position;
    case Border::Edge: return clamp(position, 0, extent - 1);
    case Border::Wrap: return floor_mod(position, extent);
    case Border::Reflect:
      return extent == 1 ? Term(0) : minimum(floor_mod(position, period), period - floor_mod(position, period));
  }
  HEDDLE_UNREACHABLE();
}

Value* padded(Builder& b, const Value* x, const std::vector<Margin>& margins, Border border, Term fill) {
  Shape shape, kept;
  for (int axis = 0; axis < x->rank(); ++axis) {
    const auto [before, after] = margins[axis];
    shape.push_back(in_range("a padded dim", x->shape()[axis] + before + after, 0));
    kept.push_back(std::max<int64_t>(x->shape()[axis] + std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0), 0));
  }
  return b.map({x->dtype(), shape}, [&](Terms i) {
    if (element_count(kept) == 0) {
      if (border != Border::Constant) fail_input("an empty tensor can only be padded with a constant");
      return fill;
    }
    Term is_data = always();
    for (int axis = 0; axis < x->rank(); ++axis) {
      const auto [before, after] = margins[axis];
      const Term position = i[axis] - std::max<int64_t>(before, 0);
      if (border == Border::Constant) is_data = is_data & inside(position, kept[axis]);
      i[axis] =
          (before > 0 || after > 0 ? fold_into(position, kept[axis], border) : position) - std::min<int64_t>(before, 0);
    }
    return select(is_data, read(x, i), fill);
  });
}

void pad(Expansion& e) {
  const Value* x = e.input(0);
  const Integers pads = known_integers(e, 1);
  const Axes axes = listed_axes(e, 3, x->rank());
  check_length("'pads'", pads.size(), 2 * axes.size());
  for (const int64_t amount : pads) in_range("'pads'", amount, -kMaxElements);
  std::vector<Margin> margins(x->rank());
  for (size_t n = 0; n < axes.size(); ++n) margins[axes[n]] = {pads[n], pads[n + axes.size()]};
  const auto border = option<Border>(e, "mode", {"constant", "reflect", "edge", "wrap"});
  const bool has_fill = e.input(2) != nullptr && e.input(2)->type.size() != 0;
  e.set_output(0, padded(e, x, margins, border, has_fill ? read_scalar(e, 2) : real(0, x->dtype())));
}

void center_crop_pad(Expansion& e) {
  const Value* x = e.input(0);
  const Integers dims = known_integers(e, 1);
  const Axes axes = e.has("axes") ? resolve_axes(e.get<Integers>("axes"), x->rank()) : axis_range(0, x->rank());
  check_length("'shape'", dims.size(), axes.size());
  std::vector<Margin> margins(x->rank());
  for (size_t n = 0; n < axes.size(); ++n) {
    const int64_t growth = in_range("'shape'", dims[n], 0) - x->shape()[axes[n]];
    margins[axes[n]] = {growth / 2, growth - growth / 2};
  }
  e.set_output(0, padded(e, x, margins, Border::Constant, real(0, x->dtype())));
}

void trilu(Expansion& e) {
  const Value* x = of_rank_at_least(e, 0, 2);
  const Term diagonal = e.input(1) != nullptr ? read_scalar(e, 1) : Term(0);
  e.set_output(0, e.map(x->type, [&](const Terms& i) {
    const Term offset = i.back() - i[i.size() - 2];
    return zero_unless(flag(e, "upper") ? ge(offset, diagonal) : le(offset, diagonal), read(x, i));
  }));
}

constexpr Definition kOps[] = {
    {"Slice", "data starts:index ends:index axes?:index steps?:index -> output", "A strided part, as in Python.",
     slice},
    {"Split", "input split?:i64 -> outputs*; axis=0 num_outputs:i64", "Cuts an axis into given or equal lengths.",
     split},
    {"Concat", "inputs*:any -> concat_result; axis!:i64", "Joins tensors along an axis.", concat},
    {"Pad", "data:any pads:i64 constant_value?:=data axes?:index -> output; mode=constant",
     "Adds a constant, reflect, edge or wrap border. Negative pads crop first.", pad},
    {"CenterCropPad", "input_data shape:index -> output_data; axes:i64[]", "Crops or pads with zeros about the centre.",
     center_crop_pad},
    {"Trilu", "input k?:i64 -> output; upper=1", "Keeps the upper or lower triangle, from diagonal k.", trilu},
};

}  // namespace

void add_slices(Registry& registry) { add_all(registry, kOps); }

}  // namespace heddle::builtin
