// Checks inverses of ranged reads against a plain enumeration of the steps, at every combination of live sizes.
#include "passes/autodiff/inversion.h"

#include <algorithm>
#include <functional>
#include <set>

#include <doctest/doctest.h>

#include "compiler/builder/idioms.h"
#include "compiler/terms/sizes.h"

namespace heddle::autodiff {
namespace {

const Dim kN = Dim::named("n", {0, 5}), kM = Dim::named("m", {0, 3});

// Each combination of subscripts within these extents.
std::vector<Terms> points_in(const Dims& extents, const LiveSizes& sizes) {
  const Dims shape = dims_of(live_shape(extents, sizes));
  std::vector<Terms> points;
  for (int64_t n = 0; n < element_count(shape).fixed(); ++n) points.push_back(unflatten(n, shape));
  return points;
}

Shape values_at(const Terms& terms, const Terms& point, const LiveSizes& sizes) {
  Shape values;
  for (const Term term : terms) values.push_back(live_value(substitute(term, point), sizes));
  return values;
}

void check_at(const Inverse& inverse, const Terms& subscripts, const Dims& shape, const Dims& extents,
              const LiveSizes& sizes) {
  std::multiset<std::pair<Shape, Shape>> expected, found;  // An element, and a step that reads it.
  const auto is_set = [](int64_t flag) { return flag != 0; };
  for (const Terms& step : points_in(extents, sizes)) {
    const Shape element = values_at(subscripts, step, sizes), dims = live_shape(shape, sizes);
    if (std::ranges::equal(element, dims, [](int64_t at, int64_t dim) { return at >= 0 && at < dim; }))
      expected.emplace(element, values_at(step, {}, sizes));
  }
  Terms steps;
  for (const Term each : indices(extents)) steps.push_back(inverse(each));
  for (const Terms& point : points_in(joined(shape, inverse.free), sizes)) {
    if (std::ranges::all_of(values_at(joined(inverse.in_range, inverse.matches), point, sizes), is_set))
      found.emplace(values_at(part(point, 0, shape.size()), {}, sizes), values_at(steps, point, sizes));
  }
  CHECK(found == expected);
}

// Gives the extents of the indices that stay free.
std::string checked_inverse(const Dims& shape, const Dims& extents, const std::function<Terms(const Terms&)>& read) {
  const Terms subscripts = read(indices(extents));
  const std::optional<Inverse> inverse = Inverse::of(subscripts, shape, extents);
  if (!inverse) return "none";
  for (int64_t n = kN.low(); n <= kN.high(); ++n) {
    for (int64_t m = kM.low(); m <= kM.high(); ++m) {
      INFO("n is ", n, " and m is ", m);
      check_at(*inverse, subscripts, shape, extents, {{kN, n}, {kM, m}});
    }
  }
  return to_string(inverse->free);
}

TEST_CASE("ranged reshapes and slices are inverted with nothing to sum") {
  CHECK(checked_inverse({kN * kM}, {kN, kM}, [](const Terms& i) { return Terms{i[0] * kM + i[1]}; }) == "[]");
  CHECK(checked_inverse({kN, kM}, {kN * kM}, [](const Terms& i) { return unflatten(i[0], {kN, kM}); }) == "[]");
  CHECK(checked_inverse({kN + kM}, {kM}, [](const Terms& i) { return Terms{i[0] + kN}; }) == "[]");
  CHECK(checked_inverse({kM}, {kN + kM}, [](const Terms& i) { return Terms{i[0] - kN}; }) == "[]");
  CHECK(checked_inverse({kN}, {kN}, [](const Terms& i) { return Terms{kN - 1 - i[0]}; }) == "[]");
  CHECK(checked_inverse({kN + 1, 2}, {2}, [](const Terms& i) { return Terms{kN, i[0]}; }) == "[]");
}

TEST_CASE("a stride that may be 0 leaves no steps in a tensor that still has elements") {
  CHECK(checked_inverse({16}, {kN, kM}, [](const Terms& i) { return Terms{i[0] * kM + i[1]}; }) == "[]");
  CHECK(checked_inverse({16}, {kN}, [](const Terms& i) { return Terms{i[0] * kM}; }) == "[n]");
}

TEST_CASE("ranged broadcasts, tiles and windows sum only over what repeats") {
  CHECK(checked_inverse({kM}, {kN, kM}, [](const Terms& i) { return Terms{i[1]}; }) == "[n]");
  CHECK(checked_inverse({kM}, {kM * 3}, [](const Terms& i) { return Terms{floor_mod(i[0], kM)}; }) == "[3]");
  CHECK(checked_inverse({kN * 2}, {kN, 3}, [](const Terms& i) { return Terms{i[0] * 2 + i[1] - 1}; }) == "[2]");
}

}  // namespace
}  // namespace heddle::autodiff
