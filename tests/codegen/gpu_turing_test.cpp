// sm_75, whose tensor cores take only f16 and bytes, in smaller shapes, and which has no cp.async.
#include <doctest/doctest.h>

#include "tests/codegen/gpu_trials.h"

namespace heddle::testing {
namespace {

std::string product_of(const std::string& dtype, const std::string& sums = "f32") {
  return compute_graph({"a: " + dtype + "[136,80]", "b: " + dtype + "[144,80]"},
                       {fmt::format("y[i, j] = sum(k: {0}(a[i, k]) * {0}(b[j, k]))", sums)});
}

std::string attention_of(const std::string& dtype, int depth) {
  const std::string type = fmt::format("{}[1,2,70,{}]", dtype, depth);
  return fmt::format(R"({{"inputs": {{"q": "{0}", "k": "{0}", "v": "{0}"}}, "outputs": ["y"],
      "nodes": [{{"op": "Attention", "inputs": ["q", "k", "v"], "attrs": {{"is_causal": 1}}, "outputs": ["y"]}}]}})",
                     type);
}

MemoryCounts check_on_turing(const std::string& graph, Trial trial = {}) {
  trial.device = "emu:sm_75";
  return *check_against_ref(graph, trial).counts;
}

TEST_CASE("sm_75 multiplies f16 and bytes on tensor cores, and the rest with FMAs") {
  for (const std::string config : {"mma-32x32", "mma-64x64", "mma-128x64", "mma-128x128"}) {
    CAPTURE(config);
    for (const std::string& graph : {product_of("f16"), product_of("i8", "i32"), product_of("u8", "i32")}) {
      CHECK(gpu_config_of(graph, {.target = parse_target("sm_75"), .schedule = config}) == config);
      const MemoryCounts counts = check_on_turing(graph, {.schedule = config});
      CHECK(counts.tensor_core_flops >= 2 * 136 * 144 * 80);
      CHECK(counts.bank_conflicts == 0);
    }
  }
  CHECK(check_on_turing(product_of("bf16")).tensor_core_flops == 0);
  CHECK(check_on_turing(product_of("f32"), {.precision = Precision::Tf32, .tolerance = Tolerance{1e-2, 1e-2}})
            .tensor_core_flops == 0);
  for (const std::string config : {"fma-64x64", "fma-128x128"})
    check_on_turing(product_of("f32"), {.schedule = config});
}

TEST_CASE("a transpose of many inputs fits sm_75's shared memory") {
  check_on_turing(compute_graph({"a: f64[64,64]", "b: f64[64,64]"}, {"y[j, i] = a[i, j] + b[i, j]"}));
}

TEST_CASE("sm_75 fuses attention, and multiplies codes") {
  const Trial halves{.tolerance = Tolerance{2e-2, 2e-2}};
  for (const int depth : {32, 128}) {
    CHECK(gpu_config_of(attention_of("f16", depth), {.target = parse_target("sm_75")}).starts_with("attention-mma"));
    CHECK(check_on_turing(attention_of("f16", depth), halves).tensor_core_flops > 0);
    CHECK(check_on_turing(attention_of("bf16", depth), halves).tensor_core_flops == 0);
  }
  check_on_turing(attention_of("f32", 256));
  const std::string coded = compute_graph(
      {"x: f32[20,128]", "const w: u8[48,64]", "const scale: f32[48,4]"},
      {"y[t, n] = sum(k < 128: x[t, k] * ((((w[n, k // 2] >> (k % 2 * 4)) & 15) - 8) * scale[n, k // 32])) / 16"});
  for (const Precision precision : {Precision::F16, Precision::Bf16, Precision::Tf32}) {
    const MemoryCounts counts = check_on_turing(coded, {.precision = precision, .tolerance = halves.tolerance});
    CHECK((counts.tensor_core_flops > 0) == (precision == Precision::F16));
  }
}

}  // namespace
}  // namespace heddle::testing
