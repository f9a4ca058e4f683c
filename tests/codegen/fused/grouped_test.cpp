// Products whose weights are chosen for each row by a key from data.
#include <random>

#include "tests/codegen/fused/fused_ops.h"

namespace heddle::testing {
namespace {

Computed by_expert(const std::string& rows, int experts, int k, int n, const std::string& dtype = "f32",
                   const std::string& kind = "const ") {
  return {{fmt::format("x: {}[{},{}]", dtype, rows, k), fmt::format("expert: i32[{}]", rows),
           fmt::format("{}w: {}[{},{},{}]", kind, dtype, experts, k, n)},
          {"y[t, n] = sum(k: x[t, k] * w[expert[t], k, n])"}};
}

// Weights of 4 bits, with a scale for each 32 of k.
Computed by_coded_expert(int rows, int experts, const std::string& dtype) {
  return {{fmt::format("x: {}[{},128]", dtype, rows), fmt::format("expert: i32[{}]", rows),
           fmt::format("const w: u8[{},40,64]", experts), fmt::format("const scale: {}[{},40,4]", dtype, experts)},
          {"weight[e, n, k < 128] = (((w[e, n, k // 2] >> (k % 2 * 4)) & 15) - 8) * scale[e, n, k // 32]",
           "y[t, n] = sum(k: x[t, k] * weight[expert[t], n, k])"}};
}

// Only the experts from `first` on get rows.
Trial routed(int64_t rows, int64_t experts, Trial trial = {}, int64_t first = 0) {
  std::mt19937_64 random(rows);
  trial.inputs = {
      integers("expert", {DType::I32, {rows}}, [&](int64_t) { return first + random() % (experts - first); })};
  return trial;
}

const Tolerance kSumsOfHalves{2e-2, 2e-2};

TEST_CASE("grouped products agree with the evaluator") {
  check_everywhere(by_expert("150", 5, 40, 72).graph(), routed(150, 5, {}, 1));
  check_everywhere(by_expert("9", 16, 24, 33, "f32", "").graph(), routed(9, 16));
  check_everywhere(by_expert("70", 3, 32, 24, "i32").graph(), routed(70, 3));
  const std::string halves = by_expert("300", 3, 72, 136, "f16").graph();
  for (const std::string config :
       {"mma-32x32", "mma-128x128", "fma-64x64", "wgmma-64x16", "wgmma-64x128", "wgmma-128x32", "wgmma-128x256"}) {
    CAPTURE(config);
    const Trial trial = routed(300, 3, on_blocks(2, config));
    CHECK(count_of(compile(halves, trial).text(CodeStage::Loops), "(" + config + ")") == 1);
    check_against_ref(halves, trial);
  }
  Computed ranged = by_expert("rows", 4, 16, 24);
  ranged.statements = {"y[t, n] = sum(k: x[t, k] * w[(expert[t] + t // 3) % 4, k, n])"};
  check_ranged(ranged.graph(), {{"rows", {0, 90}}});
}

TEST_CASE("grouped products take quantised weights as codes") {
  for (const int rows : {3, 100}) {
    const std::string graph = by_coded_expert(rows, 6, "f32").graph();
    CHECK(compile(graph).text(CodeStage::Loops).find("(codes, ") != std::string::npos);
    check_everywhere(graph, routed(rows, 6, {.tolerance = Tolerance{1e-4, 1e-4}}));
    const Trial halves =
        routed(rows, 6, {.device = "emu", .precision = Precision::F16, .tolerance = Tolerance{0.1, 0.1}});
    CHECK(compile(graph, halves).text(CodeStage::Loops).find("(codes-mma-") != std::string::npos);
    check_against_ref(graph, halves);
  }
}

TEST_CASE("grouped products waste little, and never read an expert that has no rows") {
  constexpr int64_t kExperts = 8, kRows = 128 * kExperts, kDepth = 64, kColumns = 256;
  const std::string graph = by_expert(std::to_string(kRows), kExperts, kDepth, kColumns, "f16").graph();
  for (const std::string& device : kEmulators) {
    for (const std::string config : {"", "mma-128x128", "wgmma-128x256"}) {
      const MemoryCounts counts =
          *check_against_ref(graph, routed(kRows, kExperts, {.device = device, .schedule = config})).counts;
      CHECK_MESSAGE(counts.tensor_core_flops <= 3 * kRows * kDepth * kColumns, device, config);
    }
    // All 64 rows go to the last of 16 experts, so they are one tile. One more k then reads one more row of its
    // weights. It also reads a column of x, to sort it and for each tile across.
    const int64_t across = device == "emu" ? 2 : 4;
    const auto bytes_read = [&](int depth) {
      const Trial trial =
          routed(64, 16, {.device = device, .schedule = across == 2 ? "wgmma-64x128" : "mma-64x64"}, 15);
      return run(by_expert("64", 16, depth, kColumns, "f16").graph(), trial).counts->global_bytes_read;
    };
    CHECK(bytes_read(192) - bytes_read(128) <= 1.1 * 64 * 2 * (kColumns + 64 * (1 + across)));
  }
}

TEST_CASE("a layer of experts sorts its rows once, and its gradients are grouped too") {
  const Computed layer{{"x: f32[50,16]", "expert: i32[50,2]", "share: f32[50,2]", "gate: f32[5,16,24]",
                        "up: f32[5,16,24]", "down: f32[5,24,16]"},
                       {"g[t, s, h] = sum(k: x[t, k] * gate[expert[t, s], k, h])",
                        "u[t, s, h] = sum(k: x[t, k] * up[expert[t, s], k, h])",
                        "hidden[t, s, h] = g[t, s, h] * sigmoid(g[t, s, h]) * u[t, s, h]",
                        "y[t, n] = sum(s: share[t, s] * sum(h: hidden[t, s, h] * down[expert[t, s], h, n])) / 16"}};
  const Trial trial{.inputs = {integers("expert", {DType::I32, {50, 2}}, [](int64_t i) { return i * i % 5; })},
                    .tolerance = Tolerance{1e-4, 1e-4}};
  const std::string gradients = layer.gradients({"x", "share", "gate", "up", "down"});
  for (const std::string& graph : {layer.graph(), gradients}) {
    check_everywhere(graph, trial);
    CHECK(count_kernels<GroupingKernel>(lower(graph)) == 1);
  }
  CHECK(launches(run(layer.graph(), trial).program).find("pointwise") ==
        launches(run(layer.graph(), trial).program).rfind("pointwise"));
  CHECK(count_kernels<ContractionKernel>(lower(gradients)) == 9);
  CHECK(count_kernels<SweepKernel>(lower(gradients)) == 0);
  Trial halves = trial;
  halves.precision = Precision::F16;
  halves.tolerance = kSumsOfHalves;
  check_gpu_configs(gradients, {"", ""}, halves);

  const std::string op =
      "'ops': {'t.Op': {'inputs': ['x', 'w'], 'outputs': ['y'], 'compute': ['y[t, n] = sum(k: x[t, k] * w[i64(x[t, 0] "
      "> 0), k, n])']}},";
  check_derivatives({"x[6,3] w[3,3,4]", "{'op': 't.Op', 'inputs': ['x', 'w'], 'outputs': ['y']}", "y", op});
  Computed ranged = by_expert("rows", 3, 8, 16, "f32", "");
  ranged.statements = {"y[t, n] = sum(k: x[t, k] * w[(expert[t] + t // 3) % 3, k, n])",
                       "loss[] = sum(t, n: y[t, n] * (n - t % 4))"};
  check_ranged(ranged.gradients({"x", "w"}), {{"rows", {0, 70}}});
}

TEST_CASE("the op MoE is grouped products, with weights that are plain or dequantised") {
  const auto graph = [](const std::string& weights, const std::string& nodes) {
    return double_quoted(fmt::format(
        R"({{'inputs': {{'x': 'f16[60,64]', 'scores': 'f16[60,4]', {}}}, 'outputs': ['y'], 'nodes': [{}
          {{'op': 'com.microsoft.MoE', 'inputs': ['x', 'scores', 'const in', null, 'const out'], 'attrs': {{'k': 2}}, 'outputs': ['y']}}]}})",
        weights, nodes));
  };
  const std::string dequantise =
      "{{'op': 'DequantizeLinear', 'inputs': ['const {0}4', 'const scale'], 'attrs': {{'axis': 2, 'block_size': 32}}, "
      "'outputs': ['const {0}']}}, ";
  const std::string plain = graph("'const in': 'f16[4,64,64]', 'const out': 'f16[4,64,64]'", "");
  const std::string coded =
      graph("'const in4': 'i4[4,64,64]', 'const out4': 'i4[4,64,64]', 'const scale': 'f16[4,64,2]'",
            fmt::format(fmt::runtime(dequantise), "in") + fmt::format(fmt::runtime(dequantise), "out"));
  for (const auto& [each, family] : {std::pair(plain, "(wgmma-"), {coded, "(codes-mma-"}}) {
    CHECK(count_of(compile(each, {.device = "emu"}).text(CodeStage::Loops), family) == 2);
    CHECK(count_kernels<GroupingKernel>(lower(each)) == 1);
    check_everywhere(each, {.tolerance = Tolerance{2e-2, each == plain ? 5e-2 : 1}});
  }
}

TEST_CASE("a key is checked, unless a guard leaves its row out") {
  Computed op = by_expert("20", 4, 16, 16);
  const std::vector<NamedTensor> keys = {integers("expert", {DType::I32, {20}}, [](int64_t i) { return i % 5 - 1; })};
  for (const char* device : {"cpu", "emu"})
    CHECK_THROWS_WITH_AS(run(op.graph(), {.device = device, .inputs = keys}),
                         doctest::Contains("test.Op 'y': an index is out of range"), RunError);
  op.statements = {"y[t, n] = select(expert[t] >= 0, sum(k: x[t, k] * w[expert[t], k, n]), 7)"};
  CHECK(count_kernels<GroupingKernel>(lower(op.graph())) == 1);
  check_everywhere(op.graph(), {.inputs = keys});
}

}  // namespace
}  // namespace heddle::testing
