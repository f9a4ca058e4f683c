// Random sums of an image times a weight. They are convolutions, or differ from one in the ways that no built-in op
// does: an index may be missing from either operand, or serve as both a tap and a channel.
#include <algorithm>
#include <array>
#include <random>

#include <doctest/doctest.h>

#include "runtime/support/text.h"
#include "tests/codegen/harness.h"
#include "tests/codegen/seeds.h"

namespace heddle::testing {
namespace {

std::string random_windows(int64_t seed) {
  std::mt19937 random(seed);
  const auto pick = [&]<class T>(std::initializer_list<T> choices) {
    return choices.begin()[random() % choices.size()];
  };
  const int places = pick({1, 5, 12}), filters = pick({1, 3, 16}), channels = pick({1, 3, 8}), taps = pick({2, 3});

  std::vector<std::string> weight_indices, weight_shape;
  for (const auto& [name, extent] : {std::pair{"f", filters}, {"c", channels}, {"k", taps}}) {
    if (name != std::string_view("k") && random() % 3 == 0) continue;
    const auto at = static_cast<ptrdiff_t>(random() % (weight_indices.size() + 1));
    weight_indices.insert(weight_indices.begin() + at, name);
    weight_shape.insert(weight_shape.begin() + at, std::to_string(extent));
  }
  std::array subscripts = {pick({"i + k", "i + k - 1", "2 * i - k", "i + k + c", "(i + k) // 2"}),
                           pick({"c", "c", "f", "k", "c + k", "f + c", "2 * c", "0"})};
  if (random() % 2 == 0) std::ranges::reverse(subscripts);

  const auto& [row, column] = subscripts;
  return compute_graph(
      {"x: f32[11,8]", fmt::format("{}w: f32[{}]", pick({"", "const "}), join(weight_shape, ","))},
      {fmt::format("y[{0}] = sum({1}: select(0 <= {2} and {2} < 11 and 0 <= {3} and {3} < 8, x[{2}, {3}], 0) * w[{4}])",
                   fmt::format(fmt::runtime(pick({"i < {0}, f < {1}", "f < {1}, i < {0}"})), places, filters),
                   fmt::format(fmt::runtime(pick({"k < {0}, c < {1}", "c < {1}, k < {0}"})), taps, channels), row,
                   column, join(weight_indices, ", "))});
}

TEST_CASE("random sums over windows match the evaluator") {
  for (const int64_t seed : seeds(60)) {
    const std::string graph = random_windows(seed);
    INFO("seed ", seed, ": ", graph);
    check_against_ref(graph, {.device = seed % 2 == 0 ? "cpu" : "emu"});
  }
}

}  // namespace
}  // namespace heddle::testing
