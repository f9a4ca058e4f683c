#include "passes/common/axes.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

#include "passes/common/numbering.h"

namespace heddle {
namespace {

// Multiplying back makes sure that it is right at the sizes where the divisor is 0, too.
std::optional<Dim> exact_quotient(Dim dim, Dim divisor) {
  if (!is_multiple(dim, divisor)) return std::nullopt;
  const Dim quotient = floor_div(dim, divisor);
  return quotient.low() >= 0 && same(quotient * divisor, dim) ? std::optional(quotient) : std::nullopt;
}

// Each cut must divide the next, so where two conflict the finer wins, and the other keeps its division.
Dims cut_into_axes(Dim extent, Dims cuts) {
  std::ranges::sort(cuts, {}, [](Dim cut) { return std::pair(cut.high(), cut.hash()); });
  Dims shape;
  Dim reached = 1, rest = extent;
  for (const Dim cut : cuts) {
    const std::optional<Dim> below = exact_quotient(cut, reached), above = exact_quotient(extent, cut);
    if (!below || !above || below == 1 || above == 1) continue;
    shape.push_back(*below);
    reached = cut;
    rest = *above;
  }
  shape.push_back(rest);
  std::ranges::reverse(shape);
  return shape;
}

}  // namespace

Axes split_axes(const Dims& extents, const Terms& roots) {
  std::vector<Dims> wanted(extents.size());
  for (const Term term : subterms(roots)) {
    const std::optional<Digit> digit = as_digit(term);
    if (!digit) continue;
    Dims& cuts = wanted[digit->index.id()];
    if (digit->below != 1) number(cuts, digit->below);
    if (term.is(ScalarOp::FloorMod)) number(cuts, digit->below * digit->extent);
  }
  Axes axes;
  int next_id = 0;
  for (size_t id = 0; id < extents.size(); ++id) {
    Dims shape = cut_into_axes(extents[id], wanted[id]);
    axes.replacements.push_back(flatten(indices(shape, next_id), shape));
    next_id += static_cast<int>(shape.size());
    axes.shapes.push_back(std::move(shape));
  }
  return axes;
}

Dim merge_axes(const Dims& shape, const std::vector<int>& axes, int id, Terms& at) {
  const Dims dims = pick(shape, axes);
  for (size_t i = 0; const Term digit : unflatten(index(id, element_count(dims)), dims)) at[axes[i++]] = digit;
  return element_count(dims);
}

std::vector<StridedPart> parts_by_stride(Term offset) {
  const auto length = [](const StridedPart& part) { return std::max(part.stride.high(), -part.stride.low()); };
  std::vector<StridedPart> parts;
  for (const StridedPart& part : strided_parts(offset))
    parts.insert(std::ranges::upper_bound(parts, length(part), std::greater(), length), part);
  return parts;
}

}  // namespace heddle
