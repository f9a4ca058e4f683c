#include "passes/convolution/convolution.h"

#include <algorithm>
#include <numeric>

#include "compiler/builder/builder.h"
#include "compiler/builder/idioms.h"
#include "compiler/terms/linear.h"

namespace heddle {
namespace {

std::optional<Convolution> match(const Graph& graph, Term pixel, Term weight, int rank) {
  Term condition = Scalar::from_bool(true);
  if (pixel.is(ScalarOp::Select) && pixel.operand(2) == constant_like(pixel, 0)) {
    condition = pixel.operand(0);
    pixel = pixel.operand(1);
  }
  pixel = read_behind(pixel);
  if (!pixel || !read_behind(weight) || condition.has(TermKind::Read)) return std::nullopt;
  const auto is_arithmetic = [](Term term) { return is_bounded(term) && !term.has(TermKind::Read); };
  if (!std::ranges::all_of(pixel.operands(), is_arithmetic)) return std::nullopt;

  const IndexSet results = only(rank) - 1, in_weight = indices_in(weight);
  Convolution found{.image = graph.source_of(pixel),
                    .subscripts = subscripts_of(pixel),
                    .condition = condition,
                    .weight = weight,
                    .filters = in_weight & results,
                    .groups = in_weight & results & indices_in(pixel)};
  for (int axis = 0; axis < found.image->rank(); ++axis) {
    const IndexSet used = indices_in(found.subscripts[axis]);
    const IndexSet places = used & results & ~in_weight, taps = used & ~results & in_weight;
    if (used != 0 && (used & ~in_weight) == 0) found.channels |= only(axis);
    if (places == 0 || taps == 0) continue;
    found.places |= places;
    found.taps |= taps;
  }
  const bool has_more_than_taps = (in_weight & ~found.taps) != 0;
  return found.taps != 0 && has_more_than_taps ? std::optional(found) : std::nullopt;
}

}  // namespace

bool Convolution::is_zero_padded() const {
  const Terms given = conjuncts_of(condition), wanted = conjuncts_of(inside(subscripts, image->shape()));
  return std::ranges::is_permutation(given, wanted);
}

std::optional<Convolution> as_convolution(const Graph& graph, const Node& node) {
  if (!is_sum_of_products(node) || node.outputs[0]->is_const) return std::nullopt;
  const Term body = body_of(node);
  if (body.has(TermKind::Checked)) return std::nullopt;
  const int rank = node.outputs[0]->rank();
  const auto found = match(graph, body.operand(0), body.operand(1), rank);
  return found ? found : match(graph, body.operand(1), body.operand(0), rank);
}

Term read_behind(Term operand) {
  const bool widens_integer = operand.kind() == TermKind::Cast && is_integer(operand.dtype()) &&
                              is_integer(operand.operand(0).dtype()) &&
                              size_of(operand.operand(0).dtype()) < size_of(operand.dtype());
  return as_read(widens_integer ? operand.operand(0) : operand);
}

Term read_padded(const Value* value, const Terms& subscripts) {
  return zero_unless(inside(subscripts, value->shape()), read(value, subscripts));
}

std::vector<int> order_with_last(int rank, IndexSet last) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int axis) { return std::pair((last & only(axis)) != 0, axis); });
  return order;
}

bool are_last(const Dims& shape, IndexSet axes) {
  std::vector<int> order = order_with_last(static_cast<int>(shape.size()), axes);
  std::erase_if(order, [&](int axis) { return shape[axis] == 1; });
  return std::ranges::is_sorted(order);
}

Dim extent_of(const Dims& shape, IndexSet axes) {
  Dim extent = 1;
  for (int axis = 0; axis < std::ssize(shape); ++axis) extent *= (axes & only(axis)) != 0 ? shape[axis] : 1;
  return extent;
}

}  // namespace heddle
