// A ranged kernel must keep what makes a fixed one fast, and be right on each side of the sizes at which it changes.
#include <string>
#include <utility>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "tests/codegen/cpu_targets.h"
#include "tests/codegen/harness.h"
#include "tests/codegen/ranged.h"

namespace heddle::testing {
namespace {

std::string loops_of(const std::string& graph, const Ranges& ranges) {
  return compile(graph, {.target = parse_target("cpu:avx2")}, request_with(ranges)).text(CodeStage::Loops);
}

ContractionKernel product_in(const std::string& graph, const Ranges& ranges, const Trial& trial = {}) {
  Compilation compilation = compile(graph, trial, request_with(ranges));
  for (const Node* node : compilation.lowered().nodes()) {
    const auto* call = node->as<KernelCall>();
    if (const auto* product = call ? std::get_if<ContractionKernel>(&call->kernel->form) : nullptr) return *product;
  }
  FAIL("there is no product");
  return {};
}

std::string one_conv(std::string_view image, std::string_view weight, std::string_view attributes) {
  return fmt::format(R"({{"inputs": {{"x": "f32[{}]", "const w": "f32[{}]"}}, "outputs": ["y"],
    "nodes": [{{"op": "Conv", "inputs": ["x", "const w"], "outputs": ["y"], "attrs": {{{}}}}}]}})",
                     image, weight, attributes);
}

TEST_CASE("a ranged CPU product reads several panels at once when it has few rows") {
  const std::string graph =
      compute_graph({"x: f32[m,37]", "const w: f32[37,150]"}, {"y[i, j] = sum(k: x[i, k] * w[k, j])"});
  const Ranges ranges = {{"m", {1, 40}}};
  const std::string loops = loops_of(graph, ranges);
  for (const char* tile : {"1x64", "3x32", "6x16"}) CHECK(loops.find(fmt::format("tile, {} ", tile)) != loops.npos);
  for (const Target& target : cpu_targets()) {
    const std::vector<Point> points = {{{"m", 3}}, {{"m", 1}}, {{"m", 23}}, {{"m", 2}}, {{"m", 4}}};
    CHECK(difference_at(graph, ranges, points, {.target = target}) == "");
  }
}

TEST_CASE("one tile covers the last rows of a ranged CPU product, however many are left") {
  const Ranges ranges = {{"m", {4, 40}}};
  std::vector<Point> points;
  for (int64_t m = 24; m > 12; --m) points.push_back({{"m", m}});
  // The first is stored from registers, the second has several blocks of k, and the third folds its steps.
  for (const auto& [k, n] : {std::pair{37, 33}, {1030, 17}, {23, 3}}) {
    const std::string graph = compute_graph({fmt::format("x: f32[m,{}]", k), fmt::format("const w: f32[{},{}]", k, n)},
                                            {"y[i, j] = sum(k: x[i, k] * w[k, j])"});
    for (const Target& target : cpu_targets()) CHECK(difference_at(graph, ranges, points, {.target = target}) == "");
  }
}

TEST_CASE("weights are packed even if sizes decide which of their matrices are used") {
  const std::string graph = compute_graph({"x: f32[b,5,9]", "const w: f32[3,6,9,20]"},
                                          {"y[b, i, j] = sum(k: x[b, i, k] * w[1, b + 6 - dim(x, 0), k, j])"});
  const Ranges ranges = {{"b", {1, 6}}};
  CHECK(product_in(graph, ranges).b_is_packed);
  CHECK(difference_over_range(graph, ranges, {}) == "");
}

TEST_CASE("Winograd's products leave out the last point where an image is shorter than a tile") {
  const std::string graph = one_conv("1,96,h,w", "96,96,3,3", R"("pads": [1, 1, 1, 1])");
  const Ranges ranges = {{"h", {1, 24, 20}}, {"w", {1, 24, 20}}};
  const std::vector<Point> points = {
      {{"h", 1}, {"w", 1}}, {{"h", 5}, {"w", 4}}, {{"h", 1}, {"w", 3}}, {{"h", 2}, {"w", 1}}};
  for (const Precision precision : {Precision::F32, Precision::Tf32}) {
    const Trial trial{.target = parse_target("cpu:sse2"), .precision = precision};
    const ContractionKernel product = product_in(graph, ranges, trial);
    CHECK(product.b_is_packed);
    CHECK(product.batch.low() == (precision == Precision::F32 ? 3 * 3 : 5 * 5));
    CHECK(difference_at(graph, ranges, points, trial) == "");
  }
}

}  // namespace
}  // namespace heddle::testing
