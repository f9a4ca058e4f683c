// Attention's gradient, and a product into a cross-entropy: their values, and the memory that they take.
#include "tests/codegen/fused/fused_ops.h"

namespace heddle::testing {
namespace {

// Four heads share two of keys. In `score`, p is the product.
Computed attention(const std::string& score, const std::string& tokens, int depth = 16,
                   const std::string& dtype = "f32") {
  const auto type = [&](int heads) { return fmt::format("{}[2,{},{},{}]", dtype, tokens, heads, depth); };
  return {{"q: " + type(4), "k: " + type(2), "v: " + type(2), "w: f32[4]", fmt::format("keep: f32[2,{}]", tokens),
           "near: f32[4,9]"},
          {"p[b, h, i, j] = sum(d: q[b, i, h, d] * k[b, j, h // 2, d]) / 4", "s[b, h, i, j] = " + score,
           "e[b, h, i, j] = exp(s[b, h, i, j] - max(l: s[b, h, i, l]))",
           "y[b, i, h, d] = sum(j: e[b, h, i, j] * v[b, j, h // 2, d]) / sum(j: e[b, h, i, j])"}};
}

const std::string kCausal = "select(j <= i, p[b, h, i, j], -inf)";
// With the inputs whose gradients they have beside those of q, k and v.
const std::map<std::string, Names> kScores = {
    {"p[b, h, i, j]", {}},
    {kCausal, {}},
    {"select(abs(i - j) < 9 and j < i + 3, 5 * tanh(p[b, h, i, j] / 5), -inf)", {}},
    {"select(keep[b, j] > -0.5 or i == j, p[b, h, i, j], -inf)", {}},
    {"select(j <= i, p[b, h, i, j] * w[h] - w[h] * (i - j) / 64, -inf)", {"w"}},
    {"p[b, h, i, j] + near[h, min(max(i - j, -4), 4) + 4]", {"near"}},
};

Names with_qkv(Names names) {
  names.insert(names.end(), {"q", "k", "v"});
  return names;
}

const Tolerance kSummed{1e-4, 1e-4};

int64_t arena_of(const std::string& graph, const std::string& device) {
  return compile(graph, {.device = device}).program().arena_bytes;
}

TEST_CASE("attention's gradient agrees with finite differences") {
  const std::string op =
      "'ops': {'t.Op': {'inputs': ['q', 'k', 'v'], 'outputs': ['y'], 'compute': ["
      "'s[i, j] = select(j <= i, sum(d: q[i, d] * k[j, d]), -inf)', 'e[i, j] = exp(s[i, j] - max(l: s[i, l]))', ";
  const std::string node = "{'op': 't.Op', 'inputs': ['q', 'k', 'v'], 'outputs': ['y']}";
  // The shortcuts are taken only for f32, so those are compared with the gradients in f64, which are checked here.
  for (const std::string ending : {"'y[i, n] = sum(j: e[i, j] * v[j, n]) / sum(j: e[i, j])'",
                                   "'t[i] = sum(j: e[i, j])', 'y[i, n] = sum(j: e[i, j] / t[i] * v[j, n])'",
                                   "'t[i] = sum(j: e[i, j])', 'y[i, n] = sum(j: e[i, j] / t[i] * v[j, n]) + t[i]'",
                                   "'y[i, n] = sum(j: e[i, j] * v[j, n])'"}) {
    CAPTURE(ending);
    const Function function{"q[5,3] k[5,3] v[5,2]", node, "y", op + ending + "]}},"};
    check_derivatives(function);
    for (const int order : {1, 2}) {
      const std::string wide = with_loss(function, order, true);
      std::string narrow = wide;
      for (size_t at = 0; (at = narrow.find("f64", at)) != std::string::npos;) narrow.replace(at, 3, "f32");
      std::vector<NamedTensor> inputs = inputs_of(function);
      const std::vector<Tensor> expected = run(wide, {.inputs = inputs}).outputs;
      for (NamedTensor& input : inputs) input.tensor = input.tensor.to(DType::F32);
      for (size_t i = 0; const Tensor& found : run(narrow, {.inputs = inputs}).outputs) {
        for (int64_t n = 0; n < found.size(); ++n)
          CHECK(found.at(n).as_float() == doctest::Approx(expected[i].at(n).as_float()).epsilon(1e-4));
        ++i;
      }
    }
  }
}

TEST_CASE("attention's gradient takes memory linear in the sequence, for any score") {
  for (const auto& [score, others] : kScores) {
    CAPTURE(score);
    const auto graph = [&](int tokens) { return attention(score, std::to_string(tokens)).gradients(with_qkv(others)); };
    for (const char* device : {"cpu", "emu"}) {
      check_against_ref(graph(41), {.device = device, .tolerance = kSummed});
      CHECK(arena_of(graph(4096), device) <= 2.3 * arena_of(graph(2048), device));
    }
    CHECK(count_kernels<AttentionKernel>(lower(graph(75))) == 1);
  }
  const std::string table =
      attention("p[b, h, i, j] + near[h, min(max(i - j, -4), 4) + 4]", "184", 4).gradients({"near"});
  check_against_ref(table, {.tolerance = Tolerance{1e-3, 1e-3}});
}

TEST_CASE("every config of attention's gradient agrees with the evaluator") {
  const std::string graph = attention(kCausal, "83", 24).gradients({"q", "k", "v"});
  CHECK(count_kernels<ChainKernel>(lower(graph)) == 2);
  check_everywhere(graph, {.tolerance = kSummed});
  for (const std::string config : {"chain-fma-32x16", "chain-fma-64x32", "chain-mma-64x16", "chain-mma-64x64",
                                   "chain-mma-128x32", "chain-mma-128x64"}) {
    CAPTURE(config);
    const bool is_exact = config.starts_with("chain-fma");
    const Trial trial{.device = "emu",
                      .precision = is_exact                 ? Precision::F32
                                   : config.ends_with("32") ? Precision::Tf32
                                                            : Precision::F16,
                      .schedule = config,
                      .tolerance = is_exact ? kSummed : Tolerance{1e-2, 1e-2}};
    CHECK(count_of(compile(graph, trial).text(CodeStage::Loops), "(" + config + ")") == 2);
    check_against_ref(graph, trial);
  }
  for (const int depth : {64, 128, 256}) {
    const std::string wide = attention(kCausal, "33", depth).gradients({"q", "k", "v"});
    check_against_ref(wide, {.device = "emu", .tolerance = kSummed});
    check_against_ref(wide, {.device = "emu", .precision = Precision::F16, .tolerance = Tolerance{2e-2, 2e-2}});
  }
  check_ranged(attention(kCausal, "tokens").gradients({"q", "k", "v"}), {{"tokens", {1, 70}}},
               {.tolerance = Tolerance{1e-3, 1e-3}});
}

TEST_CASE("the gradient of the op Attention is two chains, which skip what the mask hides") {
  const auto graph = [](int is_causal) {
    return double_quoted(fmt::format(
        R"({{'inputs': {{'q': 'f16[1,2,256,64]', 'k': 'f16[1,2,256,64]', 'v': 'f16[1,2,256,64]', 'dy': 'f16[1,2,256,64]'}},
      'nodes': [{{'op': 'Attention', 'inputs': ['q', 'k', 'v'], 'attrs': {{'is_causal': {}}}, 'outputs': ['y']}}, {{'op': 'Mul', 'inputs': ['y', 'dy'], 'outputs': ['loss']}},
                {{'op': 'heddle.Grad', 'inputs': ['loss', ['q', 'k', 'v']], 'outputs': ['dq', 'dk', 'dv']}}], 'outputs': ['dq', 'dk', 'dv']}})",
        is_causal));
  };
  const Trial trial{.device = "emu:sm_80", .tolerance = Tolerance{5e-3, 5e-3}};
  constexpr int64_t kProduct = int64_t{2} * 2 * 256 * 256 * 64;
  CHECK(count_kernels<ChainKernel>(lower(graph(1), trial)) == 2);
  const MemoryCounts whole = *check_against_ref(graph(0), trial).counts;
  CHECK(whole.tensor_core_flops == 9 * kProduct);
  CHECK(whole.bank_conflicts == 0);
  CHECK(check_against_ref(graph(1), trial).counts->tensor_core_flops <= 7 * kProduct);
}

Computed language_loss(const std::string& rows, int words, int width, const std::string& loss) {
  return {{fmt::format("x: f32[{},{}]", rows, width), fmt::format("w: f32[{},{}]", words, width),
           fmt::format("id: i32[{}]", rows)},
          {"l[b, t, v] = sum(m: x[b, t, m] * w[v, m]) / 4", "top[b, t] = max(v: l[b, t, v])",
           "each[b, t] = top[b, t] + log(sum(v: exp(l[b, t, v] - top[b, t]))) - l[b, t, id[b, t] + 3 * t]",
           "loss[] = " + loss}};
}

const std::string kMean = "mean(b, t: each[b, t])";

TEST_CASE("a product into a cross-entropy is made a chunk of rows at a time") {
  for (const auto& [loss, loops] : std::map<std::string, int>{
           {kMean, 1}, {"sum(b, t: select(id[b, t] > 0, each[b, t], 0)) / 64", 1}, {"sqrt(" + kMean + ")", 2}}) {
    CAPTURE(loss);
    const std::string graph = language_loss("3,47", 1900, 8, loss).gradients({"x", "w"});
    for (const char* device : {"cpu", "emu"}) {
      CHECK(count_loops(lower(graph, {.device = device})) == loops);
      check_against_ref(graph, {.device = device});
    }
  }
  const Computed large = language_loss("4,1024", 32000, 512, kMean);
  for (const char* device : {"cpu", "emu"}) {
    CHECK(arena_of(large.gradients({"x", "w"}), device) < int64_t{4096} * 32000);
    CHECK(arena_of(large.graph({"loss"}), device) < int64_t{4096} * 32000);
  }
  CHECK(count_kernels<ContractionKernel>(lower(large.gradients({"x", "w"}))) == 3);
  CHECK(count_loops(lower(large.graph({"loss", "l"}))) == 0);
  check_ranged(language_loss("batch,tokens", 2100, 4, "sum(b, t: each[b, t]) / 64").gradients({"x", "w"}),
               {{"batch", {1, 3}}, {"tokens", {0, 43}}}, {.tolerance = Tolerance{1e-4, 1e-4}});
}

TEST_CASE("the op SoftmaxCrossEntropyLoss is chunked too, on logits that were shifted") {
  const std::string graph =
      double_quoted(R"({'inputs': {'x': 'f32[3,48,8]', 'w': 'f32[8,1900]', 'bias': 'f32[1900]', 'id': 'i64[141]'},
    'nodes': [{'op': 'MatMul', 'inputs': ['x', 'w'], 'outputs': ['l0']}, {'op': 'Add', 'inputs': ['l0', 'bias'], 'outputs': ['l1']},
              {'op': 'Slice', 'inputs': ['l1', [0], [-1], [1]], 'outputs': ['l2']}, {'op': 'Reshape', 'inputs': ['l2', [-1, 1900]], 'outputs': ['l']},
              {'op': 'SoftmaxCrossEntropyLoss', 'inputs': ['l', 'id'], 'attrs': {'ignore_index': 0}, 'outputs': ['loss']},
              {'op': 'heddle.Grad', 'inputs': ['loss', ['x', 'w', 'bias']], 'outputs': ['dx', 'dw', 'dbias']}], 'outputs': ['loss', 'dx', 'dw', 'dbias']})");
  CHECK(count_loops(lower(graph)) == 1);
  check_against_ref(graph);
  check_against_ref(graph, {.device = "emu", .precision = Precision::F16, .tolerance = Tolerance{1e-3, 1e-2}});
}

}  // namespace
}  // namespace heddle::testing
