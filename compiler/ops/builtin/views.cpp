// Ops that present the same elements in another arrangement.
#include <algorithm>
#include <cmath>
#include <optional>

#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/shape_operands.h"
#include "compiler/ops/builtin/statements.h"

namespace heddle::builtin {
namespace {

// Fills in the axes of a Reshape's result whose lengths are data, and are 1 so far. Any of those may be 0 or -1.
void measure_axes(Expansion& e, const Terms& asked, const Axes& axes, Dims& shape, const Message& misfit) {
  const Value* x = e.input(0);
  const Dim size = x->type.size(), known = element_count(shape), share = known == 0 ? 0 : floor_div(size, known);
  Terms given;
  Term rest = known;
  for (const int axis : axes) {
    const bool copies = !flag(e, "allowzero") && axis < x->rank();
    given.push_back(copies ? select(eq(asked[axis], 0), x->shape()[axis], asked[axis]) : asked[axis]);
    rest = rest * select(eq(given.back(), -1), 1, given.back());
  }
  // Each open axis might hold all the elements, and memory is planned for all doing so at once. Where that is too much
  // to reserve, the user is asked for a bound.
  constexpr double kMostReserved = 1 << 28;
  const int64_t open = std::ssize(axes) + std::ranges::count(asked, Term(-1));
  const bool is_limited = share.high() > 0 && (open == 1 || std::pow(share.high(), open) <= kMostReserved);
  for (size_t n = 0; n < axes.size(); ++n) {
    const Term length = select(eq(given[n], -1), floor_div(Term(size), rest), given[n]);
    shape[axes[n]] = to_length(e, "'shape'", length, is_limited ? std::optional(share) : std::nullopt);
  }
  if (open > 1 || known.low() == 0) return;
  // Only one length fits, so the data are merely checked.
  e.require(eq(shape[axes[0]], share), misfit);
  shape[axes[0]] = share;
}

// A ranged dim in the shape is taken as it is, even in a step where it is 0.
void reshape(Expansion& e) {
  Value* x = e.input(0);
  const Dim size = x->type.size();
  const Terms asked = integer_list(e, 1);
  const auto misfit = [&] {
    return fmt::format("the {} elements of {} don't fit the shape {}", size, to_string(x->shape()), list_text(asked));
  };
  Dims shape(asked.size(), 1);
  Axes from_data;
  int inferred = -1;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (asked[axis].as_int() == 0 && !flag(e, "allowzero")) {
      if (axis >= x->rank()) fail_input("the 0 in {} copies axis {}, which the data lacks", list_text(asked), axis);
      shape[axis] = x->shape()[axis];
    } else if (asked[axis].as_int() == -1) {
      if (inferred >= 0) fail_input("expected at most one -1 in the shape, found {}", list_text(asked));
      inferred = axis;
    } else if (is_data(asked[axis])) {
      from_data.push_back(axis);
    } else {
      shape[axis] = to_length(e, "'shape'", asked[axis]);
    }
  }
  check_shape(shape);
  if (!from_data.empty()) measure_axes(e, asked, from_data, shape, misfit);
  if (inferred >= 0) {
    if (element_count(shape) == 0) throw InputError(misfit());
    shape[inferred] = not_below(e, floor_div(size, element_count(shape)), 0, misfit);
  }
  e.require(eq(element_count(shape), size), misfit);
  e.set_output(0, reshaped(e, x, shape));
}

void flatten_at_axis(Expansion& e) {
  Value* x = e.input(0);
  const int64_t given = in_range("'axis'", integer(e, "axis"), -x->rank(), x->rank());
  const int64_t axis = given < 0 ? given + x->rank() : given;
  e.set_output(0, reshaped(e, x, {element_count(part(x->shape(), 0, axis)), element_count(from(x->shape(), axis))}));
}

void squeeze(Expansion& e) {
  Value* x = e.input(0);
  const Axes axes = e.input(1) != nullptr ? resolve_axes(known_integers(e, 1), x->rank()) : Axes{};
  Dims whole = x->shape(), shape;
  for (int axis = 0; axis < x->rank(); ++axis) {
    const Dim dim = whole[axis];
    if (e.input(1) == nullptr && !is_certain(ne(dim, 1))) require_fixed(dim, "with no 'axes', a dim that may be 1");
    if (e.input(1) != nullptr ? std::ranges::count(axes, axis) != 0 : dim == 1) {
      whole[axis] =
          e.agree(dim, 1, [&] { return fmt::format("expected axis {} to have size 1, found {}", axis, dim); });
    } else {
      shape.push_back(dim);
    }
  }
  e.set_output(0, reshaped(e, respelled(e, x, whole), shape));
}

void unsqueeze(Expansion& e) {
  Value* x = e.input(0);
  const Integers given = known_integers(e, 1);
  Axes axes = resolve_axes(given, in_range("the result's rank", x->rank() + std::ssize(given), 0, kMaxRank));
  std::ranges::sort(axes);
  Dims shape = x->shape();
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  e.set_output(0, reshaped(e, x, shape));
}

void transpose(Expansion& e) {
  const Value* x = e.input(0);
  Axes order = axis_range(0, x->rank());
  std::ranges::reverse(order);
  if (e.has("perm")) order = resolve_axes(e.get<Integers>("perm"), x->rank());
  check_length("'perm'", order.size(), x->rank());
  Dims shape;
  for (const int axis : order) shape.push_back(x->shape()[axis]);
  e.set_output(0, e.map({x->dtype(), shape}, [&](const Terms& i) {
    Terms at(i.size());
    for (size_t axis = 0; axis < i.size(); ++axis) at[order[axis]] = i[axis];
    return read(x, at);
  }));
}

void expand(Expansion& e) {
  const Value* x = e.input(0);
  const Terms asked = integer_list(e, 1);
  Dims shape;
  for (int64_t axis = x->rank() - std::ssize(asked); const Term length : asked) {
    const Dim own = axis >= 0 ? x->shape()[axis] : 1;
    const bool is_settled = is_data(length) && own.high() != 1;
    // Beside an axis that doesn't stretch, data can only be 1 or that axis's length, so they are merely checked.
    if (is_settled) {
      e.require(eq(to_length(e, "'shape'", select(eq(length, 1), own, length), own), own),
                [&] { return fmt::format("expected 'shape' to keep axis {} at {}", axis, own); });
    }
    shape.push_back(is_settled ? own : to_length(e, "'shape'", length));
    ++axis;
  }
  e.set_output(
      0, e.map({x->dtype(), e.broadcast(x->shape(), shape)}, [&](const Terms& i) { return read_broadcast(x, i); }));
}

// It is the length that is measured, and not the count, since a bound is on lengths.
Dim tiled_length(Builder& b, Term repeats, Dim dim) {
  if (!is_data(repeats)) return multiply(length_in_range(b, "'repeats'", repeats, 0), dim);
  return to_length(b, "'repeats'", clamp(repeats, -1, kMaxElements / std::max<int64_t>(dim.high(), 1)) * dim);
}

void tile(Expansion& e) {
  const Value* x = e.input(0);
  const Terms repeats = integer_list(e, 1);
  check_length("'repeats'", repeats.size(), x->rank());
  Dims shape;
  for (int axis = 0; axis < x->rank(); ++axis) shape.push_back(tiled_length(e, repeats[axis], x->shape()[axis]));
  e.set_output(0, e.map({x->dtype(), shape}, [&](Terms i) {
    for (int axis = 0; axis < x->rank(); ++axis) i[axis] = floor_mod(i[axis], x->shape()[axis]);
    return read(x, i);
  }));
}

void depth_to_space(Expansion& e) {
  const Value* x = of_rank(e, 0, 4);
  const Dims& in = x->shape();
  const int64_t block = count(e, "blocksize"), area = multiply(block, block);
  const Dim depth = divide_evenly(e, "the number of channels", in[1], area);
  const bool depth_last = option(e, "mode", {"DCR", "CRD"}) == 0;
  const Dims shape = {in[0], depth, multiply(in[2], block), multiply(in[3], block)};
  e.set_output(0, e.map({x->dtype(), shape}, [&](const Terms& i) {
    const Term cell = floor_mod(i[2], block) * block + floor_mod(i[3], block);
    const Term channel = depth_last ? cell * depth + i[1] : i[1] * area + cell;
    return read(x, {i[0], channel, floor_div(i[2], block), floor_div(i[3], block)});
  }));
}

void space_to_depth(Expansion& e) {
  const Value* x = of_rank(e, 0, 4);
  const Dims& in = x->shape();
  const int64_t block = count(e, "blocksize");
  const Dims shape = {in[0], multiply(in[1], multiply(block, block)), divide_evenly(e, "the height", in[2], block),
                      divide_evenly(e, "the width", in[3], block)};
  const bool depth_last = option(e, "mode", {"DCR", "CRD"}) == 0;
  e.set_output(0, e.map({x->dtype(), shape}, [&](const Terms& i) {
    const Term channel = depth_last ? floor_mod(i[1], in[1]) : floor_div(i[1], block * block);
    const Term cell = depth_last ? floor_div(i[1], in[1]) : floor_mod(i[1], block * block);
    return read(x, {i[0], channel, i[2] * block + floor_div(cell, block), i[3] * block + floor_mod(cell, block)});
  }));
}

constexpr Definition kViewOps[] = {
    {"Reshape", "data shape:i64 -> reshaped; allowzero=0", "Another shape, in which -1 is inferred and 0 is copied.",
     reshape},
    {"Flatten", "input -> output; axis=1", "A matrix of the axes before `axis` by the rest.", flatten_at_axis},
    {"Squeeze", "data axes?:i64 -> squeezed",
     "Removes axes of size 1. With no `axes`, a dim that may be 1 must be fixed.", squeeze},
    {"Unsqueeze", "data axes:i64 -> expanded", "Inserts axes of size 1.", unsqueeze},
    {"Transpose", "data -> transposed; perm:i64[]", "Permutes the axes, by default reversing them.", transpose},
    {"Expand", "input shape:i64 -> output", "Broadcasts with a shape.", expand},
    {"Tile", "input repeats:i64 -> output", "Repeats along each axis.", tile},
    {"DepthToSpace", "input -> output; blocksize!:i64 mode=DCR", "Moves channels into blocks of pixels.",
     depth_to_space},
    {"SpaceToDepth", "input -> output; blocksize!:i64 mode=DCR", "Moves blocks of pixels into channels.",
     space_to_depth},
};

}  // namespace

void add_views(Registry& registry) { add_all(registry, kViewOps); }

}  // namespace heddle::builtin
