// Sizes are chosen to leave ragged ends at each level: vectors, register tiles, panels and blocks of keys.
#include <cmath>

#include <doctest/doctest.h>

#include "runtime/tensor/random.h"
#include "tests/codegen/attention_graphs.h"
#include "tests/codegen/cpu_targets.h"

namespace heddle::testing {
namespace {

void check_fused(const std::string& graph, const Trial& trial = {}) {
  CHECK(launches(check_against_ref(graph, trial).program) == "attention_0");
}

TEST_CASE("CPU attention takes ragged, causal, grouped heads") {
  for (const Target& target : cpu_targets()) {
    check_fused(attention_op({.kv_heads = 1, .queries = 59, .keys = 61, .depth = 11, .n = 21}, kCausal),
                {.target = target});
  }
  check_fused(attention_op({.queries = 9, .keys = 3, .depth = 5, .n = 3}));
  check_fused(attention_op({.dtype = "bf16", .queries = 14, .keys = 32}));
  check_fused(attention_op({.heads = 8, .queries = 1, .keys = 1100, .depth = 8}));
  CHECK(launches(check_against_ref(attention_op({.queries = 1})).program) == "row_0 row_1 row_2");
}

TEST_CASE("attention's epilogue takes in values that come before it") {
  for (const char* device : {"cpu", "emu"}) {
    CHECK(launches(check_against_ref(gated_attention({}), {.device = device}).program) == "attention_0");
  }
}

TEST_CASE("CPU attention reads operands in either layout") {
  check_fused(compute_graph(
      {"q: f32[24,13]", "k: f32[24,43]", "v: f32[20,43]"},
      {"s[i, j] = sum(d: q[d, i] * k[d, j]) / 4", "top[i] = max(j: s[i, j])", "e[i, j] = exp(s[i, j] - top[i])",
       "total[i] = sum(j: e[i, j])", "y[n, i] = sum(j: e[i, j] / total[i] * v[n, j])"}));
}

TEST_CASE("CPU attention takes a band across blocks of keys, and gives the softmax's statistics") {
  const Heads heads{.queries = 53, .keys = 530, .depth = 4, .n = 5};
  const char* score = "select(i + 230 < j <= i + 265, tanh(p[i, j] / 3) * 3 - abs(i - j) * 0.1, -inf)";
  check_fused(computed_attention(heads, score, {"y", "top", "total"}));
}

TEST_CASE("CPU attention gives the unfused graph's NaNs, infinities and masked rows") {
  for (const int keys : {83, 600}) {
    const Heads heads{.queries = 8, .keys = keys};
    Tensor mask({DType::F32, {8, keys}}), v = random_tensor({DType::F32, {1, 2, keys, 16}}, 1, "v");
    set(mask, 0, keys, -INFINITY);
    set(mask, keys, keys - 2, -INFINITY);
    set(mask, 2 * keys + 70, 1, NAN);
    set(mask, 3 * keys + 5, 1, INFINITY);
    set(mask, 4 * keys, keys, -3e38);
    set(v, 40 * 16 + 1, 1, NAN);
    set(v, 50 * 16 + 2, 1, INFINITY);
    for (const std::string& graph : {exported_attention(heads), attention_op(heads, "", to_string(mask.type()))}) {
      check_fused(graph, {.inputs = {{"mask", mask}, {"v", v}}});
    }
  }
}

TEST_CASE("CPU attention takes a cache that is partly filled, or empty") {
  const std::string graph = fmt::format(R"({{"inputs": {{{}, "lengths": "i64[4]"}}, "outputs": ["y"], "nodes": [
    {{"op": "Attention", "inputs": ["q", "k", "v", "", "", "", "lengths"], "outputs": ["y"]}}]}})",
                                        operand_types({.batch = 4, .queries = 2, .keys = 100}));
  check_against_ref(graph, {.threads = 2, .inputs = {{"lengths", Tensor::of_ints({70, 1, -5, INT64_MAX})}}});
}

}  // namespace
}  // namespace heddle::testing
