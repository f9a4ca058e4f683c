// Ops that cut tensors, join them, or add borders to them.
#include <algorithm>
#include <optional>
#include <vector>

#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/formulas.h"
#include "compiler/ops/builtin/shape_operands.h"
#include "compiler/ops/builtin/statements.h"
#include "compiler/terms/linear.h"
#include "compiler/terms/sizes.h"

namespace heddle::builtin {
namespace {

// The axes that an optional operand lists, or else the first few. If only a run knows the operand, any axis may be
// among them, so they are all taken, and each picks its entries from the op's other lists.
class ListedAxes {
 public:
  ListedAxes(Expansion& e, size_t input, size_t fallback_count) {
    const int rank = e.input(0)->rank();
    if (e.input(input) == nullptr) {
      axes_ = axis_range(0, in_range("the number of axes", fallback_count, 0, rank));
      return;
    }
    const Terms listed = integer_list(e, input);
    if (std::ranges::all_of(listed, [](Term axis) { return axis.as_int().has_value(); })) {
      Integers numbers;
      for (const Term axis : listed) numbers.push_back(*axis.as_int());
      axes_ = resolve_axes(numbers, rank);
      return;
    }
    in_range("the number of axes", listed.size(), 0, rank);
    axes_ = axis_range(0, rank);
    for (const Term axis : listed) unknown_.push_back(user_index(axis, rank));
  }

  const Axes& axes() const { return axes_; }
  bool are_known() const { return unknown_.empty(); }
  size_t listed_count() const { return are_known() ? axes_.size() : unknown_.size(); }

  // From an entry for each axis that is listed, to one for each of `axes()`.
  Terms spread(const Terms& entries, Term otherwise) const {
    if (are_known()) return entries;
    Terms each(axes_.size(), otherwise);
    for (const int axis : axes_) {
      for (size_t n = 0; n < entries.size(); ++n) each[axis] = select(eq(unknown_[n], axis), entries[n], each[axis]);
    }
    return each;
  }

 private:
  Axes axes_;
  Terms unknown_;
};

// The elements first, first + step and so on.
struct Stride {
  Term first, step, length;
};

Stride stride_of(Term start, Term end, Term step, Dim dim) {
  if (step.as_int() == 0) fail_input("expected a step other than 0");
  if (dim == 0) return {0, 1, 0};
  // Exporters write "to the end" as the largest i64, which would overflow, and would keep sums from simplifying.
  const auto tamed = [&](Term number, int64_t least) {
    return is_of_sizes(number) && is_bounded(number) ? number : clamp(number, least, dim.high());
  };
  const auto from_front = [&](Term bound) { return select(lt(bound, 0), bound + dim, bound); };
  start = from_front(tamed(start, -dim.high() - 1));
  end = from_front(tamed(end, -dim.high() - 1));
  step = tamed(step, -dim.high());
  const Term is_forward = ge(step, 0), pace = select(is_forward, step, -step);
  const Term first = select(is_forward, maximum(start, 0), minimum(maximum(start, 0), dim - 1));
  // This is min(end, dim) - max(start, 0), spelled so that what the two share cancels: x[-3:] has min(3, dim) elements.
  const Term ahead = minimum(minimum(end - start, end), minimum(dim - start, dim));
  const Term span = maximum(select(is_forward, ahead, first - maximum(end, -1)), 0);
  return {first, step, select(eq(step, 0), -1, floor_div(span + pace - 1, pace))};
}

// Cut n of a Slice whose bounds are data, if its length is the same for any data.
std::optional<Stride> sliding_stride(Expansion& e, size_t n, const Stride& stride, Dim dim) {
  if (!is_data(stride.length) || stride.step.as_int().value_or(0) <= 0) return std::nullopt;
  const std::vector<Terms> bounds = formulas_of(e, {1, 2});
  const std::optional<Dim> length = as_dim(stride_of(bounds[0][n], bounds[1][n], stride.step, dim).length);
  if (!length) return std::nullopt;
  return Stride{minimum(stride.first, dim - 1 - (*length - 1) * stride.step), stride.step, *length};
}

void slice(Expansion& e) {
  const Value* x = e.input(0);
  Terms starts = integer_list(e, 1), ends = integer_list(e, 2);
  const ListedAxes listed(e, 3, starts.size());
  Terms steps = e.input(4) != nullptr ? integer_list(e, 4) : Terms(starts.size(), 1);
  check_length("'ends'", ends.size(), starts.size());
  check_length("'axes'", listed.listed_count(), starts.size());
  check_length("'steps'", steps.size(), starts.size());
  starts = listed.spread(starts, 0);
  ends = listed.spread(ends, kMaxElements);
  steps = listed.spread(steps, 1);
  const Axes& axes = listed.axes();
  Dims shape = x->shape();
  std::vector<Stride> strides;
  for (size_t n = 0; n < axes.size(); ++n) {
    const Dim dim = shape[axes[n]];
    const Stride stride = stride_of(starts[n], ends[n], steps[n], dim);
    strides.push_back(listed.are_known() ? sliding_stride(e, n, stride, dim).value_or(stride) : stride);
    shape[axes[n]] = to_length(e, "a slice's length", strides[n].length, dim);
  }
  e.set_output(0, e.map({x->dtype(), shape}, [&](Terms i) {
    for (size_t n = 0; n < axes.size(); ++n) i[axes[n]] = i[axes[n]] * strides[n].step + strides[n].first;
    return read(x, i);
  }));
}

Dims split_lengths(Expansion& e, Dim dim) {
  const int parts = in_range("the number of outputs", e.output_count(0), 1);
  if (e.has("num_outputs") && integer(e, "num_outputs") != parts) {
    fail_input("expected {} outputs, as 'num_outputs' says, found {}", integer(e, "num_outputs"), parts);
  }
  Dims lengths;
  if (e.input(1) == nullptr) {
    const Dim length = ceil_div(dim, parts);
    for (int n = 0; n < parts; ++n) lengths.push_back(to_length(e, "a part", clamp(dim - n * length, 0, length)));
    return lengths;
  }
  const Terms given = integer_list(e, 1);
  check_length("'split'", given.size(), parts);
  Dim total = 0;
  for (const Term length : given) {
    // A piece may be cut before the later ones are measured, so it can't rely on the check of the whole sum.
    if (std::ranges::any_of(sizes_in(total), is_measured)) {
      e.require(le(total, dim),
                [&] { return fmt::format("expected 'split' to add up to {}, found at least {}", dim, total); });
    }
    lengths.push_back(in_range(e, "'split'", to_length(e, "'split'", length, dim), 0));
    total = in_range(e, "the sum of 'split'", total + lengths.back(), 0);
  }
  e.agree(total, dim,
          [&] { return fmt::format("expected 'split' to add up to {}, found {}", dim, to_string(lengths)); });
  return lengths;
}

void split(Expansion& e) {
  const Value* x = e.input(0);
  const int axis = axis_of(e);
  Values pieces;
  Dim start = 0;
  for (const Dim length : split_lengths(e, x->shape()[axis])) {
    pieces.push_back(e.map({x->dtype(), with(x->shape(), axis, length)},
                           [&](const Terms& i) { return read(x, with(i, axis, i[axis] + start)); }));
    start += length;
  }
  e.set_outputs(0, pieces);
}

void concat(Expansion& e) {
  const Values& pieces = e.list(0);
  if (pieces.empty()) fail_input("expected at least one operand");
  e.set_output(0, concatenated(e, pieces, resolve_axis(integer(e, "axis"), pieces[0]->rank())));
}

enum class Border : uint8_t { Constant, Reflect, Edge, Wrap };

// What an axis gains at each end. A negative amount crops, and that happens first.
struct Margin {
  Term before = 0, after = 0;

  Term widest() const { return maximum(before, after); }
};

Term mirrored(Term position, Dim extent, const Margin& margin) {
  const Dim period = maximum(2 * (extent - 1), 1);
  const Term repeated = minimum(floor_mod(position, period), period - floor_mod(position, period));
  if (extent.is_fixed()) return repeated;
  // A border that is shorter than its axis needs no remainder, which is slow for a ranged divisor.
  const Term distance = maximum(position, -position);
  return select(lt(margin.widest(), extent), minimum(distance, 2 * (extent - 1) - distance), repeated);
}

Term fold_into(Term position, Dim extent, Border border, const Margin& margin) {
  switch (border) {
    case Border::Constant: return position;
    case Border::Edge: return clamp(position, 0, extent - 1);
    case Border::Wrap: return floor_mod(position, extent);
    case Border::Reflect: return mirrored(position, extent, margin);
  }
  HEDDLE_UNREACHABLE();
}

// A border that repeats the data needs some to repeat. This gives the length that cropping leaves.
Dim repeated_length(Builder& b, Term kept, Dim dim, const Dims& result) {
  const Dim length = to_length(b, "a cropped dim", kept, dim);
  b.require(gt(length, 0) | eq(element_count(result), 0),
            [] { return "an empty tensor can only be padded with a constant"; });
  return length;
}

Value* padded(Builder& b, const Value* x, const std::vector<Margin>& margins, Border border, Term fill) {
  Dims shape, repeated;
  Terms kept;
  for (int axis = 0; axis < x->rank(); ++axis) {
    const auto [before, after] = margins[axis];
    shape.push_back(length_in_range(b, "a padded dim", x->shape()[axis] + before + after, 0));
    kept.push_back(maximum(x->shape()[axis] + minimum(before, 0) + minimum(after, 0), 0));
  }
  check_shape(shape);
  for (int axis = 0; border != Border::Constant && axis < x->rank(); ++axis) {
    repeated.push_back(repeated_length(b, kept[axis], x->shape()[axis], shape));
  }
  return b.map({x->dtype(), shape}, [&](Terms i) {
    if (std::ranges::count(kept, Term(0)) > 0) return fill;
    Term is_kept = always();
    for (int axis = 0; axis < x->rank(); ++axis) {
      const Margin& margin = margins[axis];
      Term position = i[axis] - maximum(margin.before, 0);
      if (border == Border::Constant) {
        is_kept = is_kept & (ge(position, 0) & lt(position, kept[axis]));
      } else if (!is_certain(le(margin.widest(), 0))) {
        position = fold_into(position, repeated[axis], border, margin);
      }
      i[axis] = position - minimum(margin.before, 0);
    }
    return select(is_kept, read(x, i), fill);
  });
}

void pad(Expansion& e) {
  const Value* x = e.input(0);
  Terms pads = integer_list(e, 1);
  const ListedAxes listed(e, 3, x->rank());
  check_length("'pads'", pads.size(), 2 * listed.listed_count());
  for (Term& amount : pads) {
    if (const std::optional<int64_t> number = amount.as_int()) in_range("'pads'", *number, -kMaxElements);
    amount = clamp(amount, -kMaxElements, kMaxElements);
  }
  std::vector<Margin> margins(x->rank());
  const Terms before = listed.spread(part(pads, 0, pads.size() / 2), 0),
              after = listed.spread(from(pads, pads.size() / 2), 0);
  for (size_t n = 0; n < before.size(); ++n) margins[listed.axes()[n]] = {before[n], after[n]};
  const auto border = option<Border>(e, "mode", {"constant", "reflect", "edge", "wrap"});
  e.set_output(0, padded(e, x, margins, border, is_given(e.input(2)) ? read_scalar(e, 2) : real(0, x->dtype())));
}

void center_crop_pad(Expansion& e) {
  const Value* x = e.input(0);
  const Terms dims = integer_list(e, 1);
  const Axes axes = e.has("axes") ? resolve_axes(e.get<Integers>("axes"), x->rank()) : axis_range(0, x->rank());
  check_length("'shape'", dims.size(), axes.size());
  std::vector<Margin> margins(x->rank());
  for (size_t n = 0; n < axes.size(); ++n) {
    const Term growth = length_in_range(e, "'shape'", dims[n], 0) - x->shape()[axes[n]];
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

constexpr Definition kSliceOps[] = {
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

void add_slices(Registry& registry) { add_all(registry, kSliceOps); }

}  // namespace heddle::builtin
