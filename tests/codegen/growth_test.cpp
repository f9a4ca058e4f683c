// Values that grow in place: right at every size, and a step that carries one costs only its new rows.
#include <string>
#include <string_view>
#include <vector>

#include <doctest/doctest.h>

#include "runtime/session.h"
#include "tests/codegen/harness.h"
#include "tests/codegen/ranged.h"

namespace heddle::testing {
namespace {

// `new` is made from `x`, and follows `old` along the axis. The output `y` reads the whole.
std::string growing_graph(std::string_view old, std::string_view x, std::string_view maker, int axis) {
  return fmt::format(R"({{"inputs": {{"old": "{}", "x": "{}", "const w": "f32[16,16]"}}, "nodes": [
    {{{}, "outputs": ["new"]}},
    {{"op": "Concat", "inputs": [["old", "new"]], "attrs": {{"axis": {}}}, "outputs": ["all"]}},
    {{"op": "ReduceMax", "inputs": ["all", [{}]], "outputs": ["y"]}}], "outputs": ["all", "y"]}})",
                     old, x, maker, axis, axis);
}

constexpr std::string_view kCopy = R"("op": "Identity", "inputs": ["x"])";

// Six heads of queries attend to two heads of cached keys and values.
constexpr std::string_view kDecoder = R"({
  "inputs": {"q": "f32[batch,6,n,16]", "k": "f32[batch,2,n,16]", "v": "f32[batch,2,n,16]",
             "old_k": "f32[batch,2,past,16]", "old_v": "f32[batch,2,past,16]"},
  "nodes": [{"op": "Attention", "inputs": ["q", "k", "v", null, "old_k", "old_v"], "attrs": {"scale": 0.03125},
             "outputs": ["y", "all_k", "all_v"]}],
  "outputs": ["y", "all_k", "all_v"]})";

}  // namespace

TEST_CASE("a value that grows in place is right at every size, whichever kernel makes its rows") {
  const Ranges ranges = {{"batch", {1, 3}}, {"past", {0, 21}}, {"n", {0, 5}}};
  for (const std::string& json : {
           growing_graph("f16[batch,past,16]", "f16[batch,n,16]", kCopy, 1),
           growing_graph("f32[batch,3,past]", "f32[batch,3,n]", R"("op": "Neg", "inputs": ["x"])", 2),
           growing_graph("f32[past,batch,16]", "f32[n,batch,16]", R"("op": "Softmax", "inputs": ["x"])", 0),
           growing_graph("f32[batch,past,16]", "f32[batch,n,16]", R"("op": "MatMul", "inputs": ["x", "const w"])", 1),
           growing_graph("f32[batch,past,16]", "f32[n]", R"("op": "ReduceSum", "inputs": ["old", [1]])", 1),
       }) {
    for (const char* device : {"cpu", "emu"}) {
      INFO(device, " ", json);
      CHECK(difference_over_range(json, ranges, {.device = device}) == "");
    }
    CHECK(compile(json, {}, request_with(ranges)).program().growths.size() == 1);
  }
}

TEST_CASE("attention reads a cache where it lies, even if it rounds the keys") {
  const Ranges ranges = {{"batch", {1, 2}}, {"past", {0, 70}}, {"n", {1, 3}}};
  for (const Trial& trial : {Trial{}, Trial{.device = "emu", .precision = Precision::F16}}) {
    INFO(trial.device);
    CHECK(difference_over_range(kDecoder, ranges, trial) == "");
    const Program program = compile(kDecoder, trial, request_with(ranges)).program();
    CHECK(program.growths.size() == 2);
    CHECK(program.arena_bytes < program.outputs[1].type.bytes() / 2);
  }
}

TEST_CASE("a step that carries a growing value keeps the old rows, and copies nothing") {
  constexpr int64_t kBatch = 2, kWidth = 16;
  const std::string json = growing_graph("f32[batch,past,16]", "f32[batch,n,16]", kCopy, 1);
  for (const char* device : {"cpu", "emu"}) {
    INFO(device);
    const Ranges ranges = {{"batch", {1, 3}}, {"past", {0, 16}}, {"n", {1, 4}}};
    const Program program = compile(json, {.device = device}, request_with(ranges)).program();
    CHECK(launches(program).find("copy") == std::string::npos);
    Session session(program, find_device(device, 1));
    session.carry("all", "old");
    std::vector<std::vector<Scalar>> expected(kBatch);
    for (uint64_t seed = 0; const int64_t rows : {3, 1, 1, 4, 2}) {
      const Tensor x = coarse_inputs(json, {{"batch", kBatch}, {"past", 0}, {"n", rows}}, ++seed)[1].tensor;
      for (int64_t i = 0; i < x.size(); ++i) expected[i / (rows * kWidth)].push_back(x.at(i));
      session.set_input("x", x);
      session.step();
    }
    const Tensor all = session.output(0);
    const int64_t length = std::ssize(expected[0]);
    REQUIRE(all.shape() == Shape{kBatch, length / kWidth, kWidth});
    for (int64_t i = 0; i < all.size(); ++i) REQUIRE(all.at(i) == expected[i / length][i % length]);
  }
}

}  // namespace heddle::testing
