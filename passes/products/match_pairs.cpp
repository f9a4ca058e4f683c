#include "passes/products/match_pairs.h"

#include <algorithm>
#include <numeric>

#include "compiler/ir/kernel.h"
#include "compiler/terms/linear.h"
#include "passes/common/statements.h"
#include "runtime/support/arithmetic.h"

namespace heddle {
namespace {

Terms reads_of_products(const ExpandedMap& expanded, const Terms& roots) {
  Terms reads = subterms(roots);
  std::erase_if(reads, [&](Term term) {
    return std::ranges::none_of(expanded.products, [&](const Value* product) { return is_read_of(term, product); });
  });
  return reads;
}

// `results` are the map's body for each result of a pair, at indices that tell the pairs apart. The reader's position
// is the first result's, at those indices.
std::optional<PairReader> fit_pairs(const Graph& graph, const ExpandedMap& expanded, const Terms& results) {
  Terms sides = reads_of_products(expanded, results);
  if (sides.size() != 2) return std::nullopt;
  const std::optional<int64_t> distance = (offset_of(graph, sides[1]) - offset_of(graph, sides[0])).as_int();
  if (!distance || (*distance == 0) != (expanded.products.size() == 2)) return std::nullopt;
  if (*distance < 0) std::swap(sides[0], sides[1]);

  const Dim m = expanded.products[0]->shape()[1];
  const int64_t n = expanded.products[0]->shape()[2].fixed(), run = *distance == 0 ? n : std::abs(*distance);
  const Term offset = offset_of(graph, sides[0]), row = floor_div(offset, n), column = floor_mod(offset, n);
  const auto [low, high] = column.range();
  const int64_t runs = ceil_div(high + 1 - low, 2 * run);
  if (run % kPairDistance != 0 || low % (2 * run) != 0 || (*distance != 0 && n % (2 * run) != 0)) return std::nullopt;

  const Dims pairs = {m, runs, run};
  const Term own_run = floor_div(column - low, 2 * run), own_pair = floor_mod(column, run);
  const Term place = flatten({row, own_run, own_pair}, pairs);
  const Dim count = element_count(pairs);
  if (!same(count * std::ssize(results), expanded.map->outputs[0]->type.size())) return std::nullopt;
  const Terms i = {index(PairReader::kRow, m), index(PairReader::kRun, runs), index(PairReader::kPair, run)};
  const std::optional<Terms> at = invert_permutation(place, count, flatten(i, pairs));
  if (!at || substitute(offset, *at) != i[0] * n + i[1] * (2 * run) + i[2] + low) return std::nullopt;

  PairReader reader{expanded.map, {graph.source_of(sides[0]), graph.source_of(sides[1])}, run, low / (2 * run), runs};
  for (const Term result : results) {
    const Term of_sides = transform_reads(result, [&](Term term) {
      return term == sides[0] || term == sides[1] ? local(term == sides[0] ? 0 : 1, term.dtype()) : term;
    });
    reader.results.push_back(substitute(of_sides, *at));
  }
  reader.position =
      flatten({row, own_run + reader.first_run, 0, own_pair}, {m, ceil_div(n, 2 * run), std::ssize(results), run});
  return reader;
}

// Takes one of the map's axes as [runs, 2, run].
std::optional<PairReader> fit_rotation(const Graph& graph, const ExpandedMap& expanded, int axis, int64_t run) {
  const Dims& shape = expanded.map->outputs[0]->shape();
  const int rank = static_cast<int>(shape.size());
  Terms at(rank + 1), results;
  for (const int half : {0, 1}) {
    at[axis] = index(axis, shape[axis].fixed() / (2 * run)) * (2 * run) + half * run + index(rank, run);
    results.push_back(substitute(expanded.body, at));
  }
  std::optional<PairReader> reader = fit_pairs(graph, expanded, results);
  if (!reader || reader->run != run || expanded.products.size() != 1) return std::nullopt;
  const Term whole = index(axis, shape[axis]);
  at[axis] = floor_div(whole, 2 * run);
  at[rank] = floor_mod(whole, run);
  reader->position = substitute(reader->position, at) + floor_mod(floor_div(whole, run), 2) * run;
  return reader;
}

}  // namespace

std::optional<PairReader> match_pairs(const Graph& graph, const ExpandedMap& expanded) {
  if (reads_of_products(expanded, {expanded.body}).size() < 2) return std::nullopt;
  if (auto gate = fit_pairs(graph, expanded, {expanded.body})) return gate;
  const Dims& shape = expanded.map->outputs[0]->shape();
  const int64_t n = expanded.products[0]->shape()[2].fixed();
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const int64_t common = shape[axis].is_fixed() ? std::gcd(shape[axis].fixed(), n) : 1;
    for (int64_t run = kPairDistance; 2 * run <= common; run += kPairDistance) {
      if (common % (2 * run) != 0) continue;
      if (auto rotation = fit_rotation(graph, expanded, axis, run)) return rotation;
    }
  }
  return std::nullopt;
}

}  // namespace heddle
