#include "cli/tuning/tune_sizes.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace heddle::cli {
namespace {

constexpr int kTries = 1000;

// One of the usual value, the two ends, and a value that is uniform on a logarithmic scale.
int64_t draw(Dim size, std::mt19937& random) {
  constexpr uint32_t kSteps = 1024;
  const double share = static_cast<double>(random() % kSteps) / kSteps;
  const auto span = static_cast<double>(size.high() - size.low());
  const int64_t choices[] = {size.usual(), size.low(), size.high(),
                             size.low() + std::llround(std::pow(span + 1, share)) - 1};
  return choices[random() % std::size(choices)];
}

double distance(const Dims& dims, const LiveSizes& sizes) {
  double sum = 0;
  for (const Dim dim : dims) sum += std::abs(std::log1p(live_value(dim, sizes)) - std::log1p(dim.usual()));
  return sum;
}

// Whether each has a value that its range allows. A narrowed dim only claims to.
bool are_in_range(const Dims& dims, const LiveSizes& sizes) {
  return std::ranges::all_of(dims, [&](Dim dim) {
    const int64_t value = live_value(dim, sizes);
    return dim.low() <= value && value <= dim.high();
  });
}

std::optional<LiveSizes> search(const Kernel& kernel, const Terms& sizes, Term condition) {
  constexpr double kWeightOfSizes = 0.25;  // They decide between points that give the same extents.
  const Dims extents = extents_of(kernel), singles(sizes.begin(), sizes.end());
  Dims lengths = extents;
  for (const auto* buffers : {&kernel.inputs, &kernel.outputs}) {
    for (const Buffer& buffer : *buffers) lengths.push_back(buffer.size);
  }
  std::mt19937 random;  // With its default seed, so that every run picks the same sizes.
  std::optional<LiveSizes> best;
  double least = INFINITY;
  for (int attempt = 0; attempt < kTries && least > 0; ++attempt) {
    LiveSizes point;
    for (const Dim size : singles) point[size] = attempt == 0 ? size.usual() : draw(size, random);
    if (live_value(condition, point) == 0 || !are_in_range(lengths, point)) continue;
    const double cost = distance(extents, point) + kWeightOfSizes * distance(singles, point);
    if (cost >= least) continue;
    least = cost;
    best = std::move(point);
  }
  return best;
}

}  // namespace

std::optional<LiveSizes> sizes_to_time(const KernelSet::Use& use, const Graph& graph) {
  Terms sizes = sizes_of(*use.variant.kernel);
  if (sizes != use.sizes) {
    LiveSizes of_stand_in;
    for (size_t i = 0; i < sizes.size(); ++i) of_stand_in[sizes[i]] = live_value(use.sizes[i], {});
    return of_stand_in;
  }
  if (sizes.size() > 1 && std::ranges::any_of(sizes, is_measured)) return std::nullopt;
  Term condition = use.variant.condition;
  add_sizes(sizes, condition);
  const auto is_own = [&](Term size) { return std::ranges::count(sizes, size) > 0; };
  for (const Requirement& requirement : graph.requirements()) {
    if (std::ranges::all_of(sizes_in(requirement.condition), is_own)) condition = condition & requirement.condition;
  }
  return search(*use.variant.kernel, sizes, condition);
}

}  // namespace heddle::cli
