#include "tests/codegen/random_graph.h"

#include <doctest/doctest.h>

#include "codegen/selector/selector.h"
#include "tests/codegen/cpu_targets.h"
#include "tests/codegen/harness.h"
#include "tests/codegen/seeds.h"

namespace heddle::testing {
namespace {

// How the device differs from the evaluator, if it does.
std::string difference(const RandomGraph& graph, Trial device) {
  try {
    device.inputs = graph.inputs();
    const TrialResult result = run(graph.json(), device);
    for (size_t i = 0; i < graph.outputs.size(); ++i) {
      const RandomValue& value = graph.values[graph.outputs[i]];
      const auto found = find_difference(result.outputs[i], value.expected, {.rtol = 0, .atol = value.error});
      if (found) return fmt::format("v{}: {}", graph.outputs[i], *found);
    }
    return "";
  } catch (const Error& error) {
    return error.message;
  }
}

// Drops outputs, and turns nodes into inputs, for as long as the difference stays.
RandomGraph shrink(RandomGraph graph, const Trial& device) {
  const auto keep_if_failing = [&](const RandomGraph& smaller) {
    if (!smaller.outputs.empty() && !difference(smaller, device).empty()) graph = smaller;
  };
  for (size_t i = graph.outputs.size(); i-- > 0;) {
    RandomGraph smaller = graph;
    smaller.outputs.erase(smaller.outputs.begin() + static_cast<std::ptrdiff_t>(i));
    keep_if_failing(smaller);
  }
  for (size_t id = graph.values.size(); id-- > 0;) {
    if (graph.values[id].is_paired) continue;
    RandomGraph smaller = graph;
    smaller.values[id] = {.expected = graph.values[id].expected, .error = graph.values[id].error};
    if (smaller.json() != graph.json()) keep_if_failing(smaller);
  }
  return graph;
}

// The seeds take the devices in turn.
void check_random_graphs(const std::vector<Trial>& devices) {
  for (const int64_t seed : seeds(200)) {
    const RandomGraph graph = random_graph(seed);
    const Trial& device = devices[seed % devices.size()];
    std::string report = difference(graph, device);
    if (!report.empty()) {
      const RandomGraph small = shrink(graph, device);
      report = fmt::format("seed {}: {}\n{}", seed, difference(small, device), small.json());
    }
    CHECK_MESSAGE(report.empty(), report);
  }
}

}  // namespace

TEST_CASE("random graphs on the CPU agree with the evaluator") {
  std::vector<Trial> devices;
  for (const Target& target : cpu_targets()) {
    for (const char* config : {"", "", "", "row-along", "row-across", "tile-copying"}) {
      devices.push_back({.target = target, .schedule = config});
    }
  }
  check_random_graphs(devices);
}
TEST_CASE("random graphs on the emulator agree with the evaluator") {
  std::vector<Trial> devices;
  for (const std::string& config : config_names(parse_target("sm_90a"))) {
    devices.push_back({.device = "emu"});
    devices.push_back({.device = "emu:sm_80", .schedule = config});
  }
  check_random_graphs(devices);
}

}  // namespace heddle::testing
