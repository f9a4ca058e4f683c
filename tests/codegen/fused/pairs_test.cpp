// Epilogues that take a product's columns in pairs: gated MLPs and rotary positions.
#include <doctest/doctest.h>

#include "compiler/ir/printer.h"
#include "tests/codegen/fused/fused_ops.h"

namespace heddle::testing {
namespace {

Computed gated(const std::string& rows, int n, const std::string& dtype = "f16",
               const std::string& result = "y[t, h]") {
  return {{fmt::format("x: {}[{},40]", dtype, rows), fmt::format("const gate: {}[40,{}]", dtype, n),
           fmt::format("const up: {}[{},40]", dtype, n), fmt::format("bias: {}[{}]", dtype, n)},
          {"g[t, h] = sum(k: x[t, k] * gate[k, h]) / 4 + bias[h]",
           result + " = g[t, h] * sigmoid(g[t, h]) * sum(k: x[t, k] * up[h, k]) / 4"}};
}

// One product for Q, K and V, of which the first two are rotated. `rotation` is the nodes that make {x}2 of {x}.
std::string rotated(const std::string& tokens, const std::string& dtype, const std::string& rotation) {
  const auto rotate = [&](const char* name) { return fmt::format(fmt::runtime(rotation), fmt::arg("x", name)); };
  return double_quoted(fmt::format(
      R"({{'ops': {{'t.Rope': {{'inputs': ['x', 'cos', 'sin'], 'outputs': ['y'], 'compute': ['y[b, h < dim(x, 2) // 32, t, d < 32] = x[b, t, 32 * h + d] * cos[t, d % 16] + select(d < 16, -x[b, t, 32 * h + d + 16], x[b, t, 32 * h + d - 16]) * sin[t, d % 16]']}}}},
       'inputs': {{'x': '{0}[2,{1},24]', 'const wq': '{0}[24,96]', 'const wk': '{0}[24,32]', 'const wv': '{0}[24,32]', 'cos': '{0}[{1},16]', 'sin': '{0}[{1},16]'}},
       'nodes': [{{'op': 'MatMul', 'inputs': ['x', 'const wq'], 'outputs': ['q']}}, {{'op': 'MatMul', 'inputs': ['x', 'const wk'], 'outputs': ['k']}},
                 {{'op': 'MatMul', 'inputs': ['x', 'const wv'], 'outputs': ['v']}}, {2}, {3},
                 {{'op': 'Reshape', 'inputs': ['v', [2, 1, -1, 32]], 'outputs': ['values']}},
                 {{'op': 'Attention', 'inputs': ['q2', 'k2', 'values'], 'attrs': {{'is_causal': 1, 'scale': 0.02}}, 'outputs': ['y']}}],
       'outputs': ['y']}})",
      dtype, tokens, rotate("q"), rotate("k")));
}

int count_pairs(const std::string& graph, const Trial& trial = {.device = "emu"}, const Ranges& ranges = {}) {
  return count_of(to_string(compile(graph, trial, request_with(ranges)).lowered()), "in pairs of columns");
}

TEST_CASE("a gate and its up are one kernel, with every config") {
  const std::string graph = gated("70", 144).graph();
  CHECK(launches(check_against_ref(graph, {.device = "emu"}).program) == "contraction_0");
  CHECK(count_pairs(graph, {.device = "cpu"}) == 0);
  for (const std::string config : {"wgmma-64x16", "wgmma-64x32", "wgmma-64x128", "wgmma-128x192", "wgmma-128x256",
                                   "wgmma-128x128-turns", "mma-32x32", "mma-128x256", "fma-64x64", "plain"}) {
    CAPTURE(config);
    // The second stores along the rows, and the third is taken the other way round.
    for (const std::string& each : {graph, gated("72", 48, "f16", "y[h, t]").graph(), gated("9", 208).graph()}) {
      CHECK(gpu_config_of(each, {.schedule = config}) == config);
      check_against_ref(each, on_blocks(2, config));
    }
  }
  check_everywhere(gated("1", 48, "f32").graph());
  check_everywhere(gated("3", 48, "bf16").graph());
  check_ranged(gated("rows", 32, "f32").graph(), {{"rows", {0, 70}}});
}

TEST_CASE("the halves of one product, and quantised weights, are paired too") {
  const Computed halves{
      {"x: f32[20,16]", "const w: f32[16,96]", "skip: f32[20,48]"},
      {"p[t, n] = sum(k: x[t, k] * w[k, n])", "y[t, h < 48] = tanh(p[t, h + 48]) * p[t, h] + skip[t, h]"}};
  CHECK(count_pairs(halves.graph()) == 1);
  check_everywhere(halves.graph());
  for (const int rows : {1, 40}) {
    const auto weight = [](const char* name) {
      return fmt::format("{0}2[n, k < 128] = ((({0}[n, k // 2] >> (k % 2 * 4)) & 15) - 8) * scale[n, k // 32]", name);
    };
    const Computed coded{
        {fmt::format("x: f32[{},128]", rows), "const gate: u8[48,64]", "const up: u8[48,64]", "const scale: f32[48,4]"},
        {weight("gate"), weight("up"),
         "y[t, n] = max(sum(k: x[t, k] * gate2[n, k]), 0) * sum(k: x[t, k] * up2[n, k]) / 256"}};
    CHECK(count_pairs(coded.graph()) == 1);
    CHECK(gpu_config_of(coded.graph()).starts_with("codes-"));
    check_everywhere(coded.graph(), {.tolerance = Tolerance{1e-4, 1e-4}});
    check_against_ref(coded.graph(),
                      {.device = "emu", .precision = Precision::F16, .tolerance = Tolerance{2e-2, 2e-2}});
  }
}

TEST_CASE("rotary positions are the epilogue of the product of Q, K and V") {
  const std::string by_compute = "{{'op': 't.Rope', 'inputs': ['{x}', 'cos', 'sin'], 'outputs': ['{x}2']}}";
  const std::string by_op =
      "{{'op': 'Reshape', 'inputs': ['{x}', [0, 0, -1, 32]], 'outputs': ['{x}0']}}, "
      "{{'op': 'Transpose', 'inputs': ['{x}0'], 'attrs': {{'perm': [0, 2, 1, 3]}}, 'outputs': ['{x}1']}}, "
      "{{'op': 'RotaryEmbedding', 'inputs': ['{x}1', 'cos', 'sin', [[4, 0, 3, 1, 2], [0, 1, 2, 3, 4]]], 'outputs': "
      "['{x}2']}}";
  for (const std::string& graph : {rotated("37", "f16", by_compute), rotated("5", "f16", by_op)}) {
    for (const std::string& device : kEmulators) {
      const Trial trial{.device = device, .tolerance = Tolerance{1e-2, 1e-2}};
      CHECK(launches(check_against_ref(graph, trial).program) == "contraction_0 attention_0");
    }
  }
  const std::string ranged = rotated("tokens", "f32", by_compute);
  CHECK(count_pairs(ranged, {.device = "emu"}, {{"tokens", {1, 40}}}) == 1);
  check_ranged(ranged, {{"tokens", {1, 40}}}, {.tolerance = Tolerance{1e-3, 1e-3}});
}

TEST_CASE("a product that another reader needs as it is stays unpaired") {
  CHECK(count_pairs(gated("20", 48).graph({"y", "g"})) == 0);
  const Computed twice{
      {"x: f32[20,16]", "const w: f32[16,32]"},
      {"p[t, n] = sum(k: x[t, k] * w[k, n])", "r[t, n] = select(n < 16, p[t, n + 16], p[t, n - 16]) * p[t, n]",
       "y[t] = sum(n: r[t, n]) * max(n: p[t, n])"}};
  CHECK(count_pairs(twice.graph()) == 0);
  check_against_ref(twice.graph(), {.device = "emu"});
}

}  // namespace
}  // namespace heddle::testing
