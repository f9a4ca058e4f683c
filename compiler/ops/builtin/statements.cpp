#include "compiler/ops/builtin/statements.h"

#include <algorithm>
#include <span>
#include <utility>

#include "compiler/ops/control/loops.h"

namespace heddle::builtin {
namespace {

struct Piece {
  const Value* value;
  Dim start;
};

// A binary search, so that a long list makes a shallow term.
Term read_pieces(std::span<const Piece> pieces, int axis, const Terms& i) {
  if (pieces.size() == 1) return read(pieces[0].value, with(i, axis, i[axis] - pieces[0].start));
  const size_t half = pieces.size() / 2;
  const Term low = read_pieces(pieces.first(half), axis, i);
  return select(lt(i[axis], pieces[half].start), low, read_pieces(pieces.subspan(half), axis, i));
}

// With the first piece's length along the axis.
Dims common_shape(Builder& b, const Values& pieces, int axis) {
  Dims shape = pieces[0]->shape();
  for (const Value* piece : pieces) {
    shape = agree(b, shape, piece->rank() > axis ? with(piece->shape(), axis, shape[axis]) : piece->shape(), [&] {
      return fmt::format("expected shapes that differ only on axis {}, found {} and {}", axis,
                         to_string(pieces[0]->shape()), to_string(piece->shape()));
    });
  }
  return shape;
}

}  // namespace

Value* without_gradient(Builder& b, Value* value) { return call_builtin(b, "heddle.StopGradient", {value}); }

Value* respelled(Builder& b, Value* value, const Dims& shape) {
  return shape == value->shape() ? value : b.map({value->dtype(), shape}, elements_of(value));
}

Value* stored(Builder& b, const ValueType& type, const Element& element) {
  check_shape(type.shape);
  if (type.size() == 0) return b.map(type, element);
  return b.statement(type, {.body = element(indices(type.shape)), .is_staged = true});
}

Value* concatenated(Builder& b, const Values& pieces, int axis) {
  if (pieces.size() == 1) return pieces[0];
  const Dims shape = common_shape(b, pieces, axis);
  // In rounds, since a kernel tries every piece for each element, and takes only so many operands.
  if (constexpr size_t kMostPieces = 32; pieces.size() > kMostPieces) {
    Values groups;
    for (size_t first = 0; first < pieces.size(); first += kMostPieces) {
      groups.push_back(concatenated(b, part(pieces, first, std::min(first + kMostPieces, pieces.size())), axis));
    }
    return concatenated(b, groups, axis);
  }
  std::vector<Piece> present;
  Dim length = 0;
  for (const Value* piece : pieces) {
    if (piece->shape()[axis] != 0) present.push_back({piece, length});
    length = in_range(b, "the joined axis", length + piece->shape()[axis], 0);
  }
  return b.map({pieces[0]->dtype(), with(shape, axis, length)},
               [&](const Terms& i) { return read_pieces(present, axis, i); });
}

Value* reduce_axes(Builder& b, ReduceOp op, const ValueType& type, const Axes& axes, const Element& element,
                   bool keep_dims) {
  const auto is_reduced = [&](int axis) { return std::ranges::count(axes, axis) != 0; };
  Dims shape, extents;
  for (int axis = 0; axis < type.rank(); ++axis) {
    (is_reduced(axis) ? extents : shape).push_back(type.shape[axis]);
    if (is_reduced(axis) && keep_dims) shape.push_back(1);
  }
  if (axes.empty()) return b.map(type, element);
  return b.reduce({type.dtype, shape}, op, extents, [&](const Terms& i, const Terms& k) {
    Terms whole;
    size_t reduced = 0;
    for (int axis = 0; axis < type.rank(); ++axis) {
      whole.push_back(is_reduced(axis) ? k[reduced++] : i[keep_dims ? axis : axis - reduced]);
    }
    return element(whole);
  });
}

Dim reduced_count(const Dims& shape, const Axes& axes) {
  Dim total = 1;
  for (const int axis : axes) total *= shape[axis];
  return total;
}

Value* extreme_position(Builder& b, ReduceOp op, const Value* value, int axis, bool last, bool keep_dims) {
  const Dim extent = value->shape()[axis];
  const Value* best = reduce_axes(b, op, value->type, {axis}, elements_of(value));
  const auto position = [&](const Terms& i) {
    const Term x = read(value, i);
    return select(eq(x, read_broadcast(best, i)) | is_nan(x), i[axis], last ? Term(0) : Term(extent - 1));
  };
  return reduce_axes(b, last ? ReduceOp::Max : ReduceOp::Min, {DType::I64, value->shape()}, {axis}, position,
                     keep_dims);
}

Exponentials exponentials(Builder& b, const Value* x, const Axes& axes) {
  const ValueType wide{widened(x->dtype()), x->shape()};
  // Any shift would give the same results, so its share of a gradient would be only rounding noise.
  Value* max = without_gradient(b, reduce_axes(b, ReduceOp::Max, wide, axes, elements_of(x)));
  Value* values =
      b.map(wide, [&](const Terms& i) { return apply(ScalarOp::Exp, read(x, i) - read_broadcast(max, i)); });
  return {max, values, reduce_axes(b, ReduceOp::Sum, wide, axes, elements_of(values))};
}

Value* softmax(Builder& b, const Value* x, const Axes& axes, DType dtype) {
  const Exponentials exp = exponentials(b, x, axes);
  return b.map({dtype, x->shape()}, [&](const Terms& i) { return read(exp.values, i) / read_broadcast(exp.sum, i); });
}

// The maximum's 1 stays out of the sum, which would round the rest away and so turn a small loss into 0.
Value* log_softmax(Builder& b, const Value* x, const Axes& axes, DType dtype) {
  const Exponentials exp = exponentials(b, x, axes);
  const ValueType& wide = exp.values->type;
  const Element is_one = [&](const Terms& i) { return cast(eq(read(exp.values, i), 1), wide.dtype); };
  const Value* ones = reduce_axes(b, ReduceOp::Sum, wide, axes, is_one);
  const Value* rest =
      reduce_axes(b, ReduceOp::Sum, wide, axes, [&](const Terms& i) { return read(exp.values, i) - is_one(i); });
  const Value* log_sum =
      b.map(rest->type, [&](const Terms& i) { return apply(ScalarOp::Log1p, read(ones, i) - 1 + read(rest, i)); });
  return b.map({dtype, x->shape()},
               [&](const Terms& i) { return read(x, i) - read_broadcast(exp.max, i) - read_broadcast(log_sum, i); });
}

Term user_index(Term index, Dim extent) {
  if (extent == 0) return 0;  // The result is required to be empty.
  const Term wide = cast(index, DType::I64);
  return checked(select(lt(wide, 0), wide + extent, wide), extent);
}

void check_indexable(Builder& b, Dim extent, const Dims& result) {
  if (extent.low() > 0 || std::ranges::count(result, extent) > 0) return;
  check_shape(result);
  b.require(gt(extent, 0) | eq(element_count(result), 0), [] { return "an empty axis can't be indexed"; });
}

}  // namespace heddle::builtin
