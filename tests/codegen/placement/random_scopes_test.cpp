// HEDDLE_RANDOM_GRAPHS sets how many graphs to try, and HEDDLE_RANDOM_SEED the first seed.
#include <random>

#include <doctest/doctest.h>

#include "compiler/frontend/json/reader.h"
#include "runtime/support/text.h"
#include "runtime/tensor/compare.h"
#include "tests/codegen/placement/running.h"
#include "tests/codegen/random_graph.h"
#include "tests/codegen/seeds.h"

namespace heddle::testing {
namespace {

struct Place {
  std::string_view settings;
  int axes = 1;
};

// The seeds take these in turn as the scope of most nodes. Any of them, or of the others, may be that of the rest.
constexpr Place kMeshes[] = {{R"("devices": "gpu:0-1")"},
                             {R"("devices": "gpu:0-2")"},
                             {R"("devices": "gpu:0-3")"},
                             {R"("devices": "gpu:0-3", "mesh": [2, 2])", 2}};
constexpr Place kOthers[] = {{R"("devices": "cpu")"},
                             {R"("devices": "gpu:1")"},
                             {R"("devices": "gpu:2-3")"},
                             {R"("devices": "gpu:0-1", "phase": 0)"},
                             {R"("devices": "gpu:0-1", "micro_batches": 2)"}};

// The graph's text, with a scope for each node, and a Shard after every other value.
std::string with_scopes(RandomGraph graph, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<Place> places(std::begin(kMeshes), std::end(kMeshes));
  places.insert(places.end(), std::begin(kOthers), std::end(kOthers));
  const auto pick = [&] { return random() % 4 > 0 ? seed % std::size(kMeshes) : random() % places.size(); };
  for (size_t id = 0; id < graph.values.size(); ++id) {
    std::string& node = graph.values[id].node;
    if (node.empty()) continue;
    node.insert(1, fmt::format(R"("scope": "{}", )", pick()));
    if (random() % 2 == 0) continue;
    const size_t place = pick();
    std::vector<std::string> layout;
    for (int axis = 0; axis < places[place].axes; ++axis) {
      const int rank = graph.values[id].expected.type().rank(), entry = static_cast<int>(random() % (2 * rank + 2));
      layout.push_back(entry < 2 * rank ? fmt::format("\"split({})\"", entry / 2)
                       : entry % 2 == 0 ? "\"replicate\""
                                        : "\"partial\"");
    }
    const std::string name = fmt::format("\"v{}\"", id), inner = fmt::format("\"u{}\"", id);
    node.replace(node.rfind(name), name.size(), inner);
    node += fmt::format(
        ",\n  "
        R"({{"scope": "{}", "op": "heddle.Shard", "inputs": [{}], "attrs": {{"layout": [{}]}}, "outputs": [{}]}})",
        place, inner, join(layout, ", "), name);
  }
  int number = 0;
  const std::string scopes =
      join(places, ", ", [&](const Place& place) { return fmt::format(R"("{}": {{{}}})", number++, place.settings); });
  return graph.json().insert(1, fmt::format("\"scopes\": {{{}}},\n ", scopes));
}

void check_random_scopes(int64_t usual_count, bool emulates) {
  const std::vector<int64_t> all = seeds(usual_count);
  int64_t refused = 0;
  for (const int64_t seed : all) {
    const RandomGraph graph = random_graph(seed);
    const std::string text = with_scopes(graph, seed), report = fmt::format("seed {}:\n{}", seed, text);
    INFO(report);
    const Document document = parse_document(text);
    try {
      const auto outputs =
          emulates ? emulate(compiled(document), graph.inputs()) : evaluate_parts(placed(document), graph.inputs());
      for (size_t i = 0; i < graph.outputs.size(); ++i) {
        const RandomValue& value = graph.values[graph.outputs[i]];
        CHECK(find_difference(outputs.at(i), value.expected, {.rtol = 0, .atol = value.error}).value_or("") == "");
      }
    } catch (const InputError& error) {
      // Not every graph has a batch that can be sliced.
      CHECK_MESSAGE(error.message.find("can't run in 2 micro-batches") != std::string::npos, error.message);
      ++refused;
    }
  }
  CHECK(refused <= 1 + std::ssize(all) / 4);
}

TEST_CASE("placement: random scopes and layouts keep a random graph's results") { check_random_scopes(200, false); }

TEST_CASE("placement: they do so on emulated devices") { check_random_scopes(32, true); }

}  // namespace
}  // namespace heddle::testing
