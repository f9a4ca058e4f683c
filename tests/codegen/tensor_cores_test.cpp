// Half floats reach the tensor cores through every rewrite, and a kernel that can't use them says why.
#include <functional>

#include <doctest/doctest.h>

#include "tests/codegen/gpu_trials.h"
#include "tests/codegen/network.h"

namespace heddle::testing {
namespace {

using Change = std::function<std::string(Network&, const std::string&)>;

// For each product and attention, its kind if it has tensor cores, and else the reason.
Names verdicts(const std::string& graph, const Trial& trial = {.target = parse_target("sm_80")}) {
  Names all;
  for (const KernelChoice& choice : choices_of(lower(graph, trial), *trial.target, {.schedule = trial.schedule})) {
    const std::string kind = choice.kernel.substr(0, choice.kernel.find('_'));
    if (kind != "contraction" && kind != "attention") continue;
    all.push_back(choice.why_no_tensor_cores.empty() ? kind : choice.why_no_tensor_cores);
  }
  return all;
}

// The emulator's own count must agree with the verdicts.
void check_on_tensor_cores(const std::string& graph, const Names& kinds) {
  for (const char* target : {"sm_80", "sm_90a"}) CHECK(verdicts(graph, {.target = parse_target(target)}) == kinds);
  const Trial trial{.device = "emu", .tolerance = default_tolerance(DType::F16)};
  CHECK(check_against_ref(graph, trial).counts->tensor_core_flops > 0);
}

std::string unchanged(Network&, const std::string& x) { return x; }
std::string halved(Network& net, const std::string& x) { return net.node("Mul", {x, "0.5"}); }
std::string to(Network& net, const std::string& x, std::string_view dtype) {
  return net.node("Cast", {x}, fmt::format(R"("to": "{}")", dtype));
}

// Over heads of 16 and 24 positions.
std::string rotated(Network& net, const std::string& x) {
  return net.node("RotaryEmbedding", {x, net.input({1, 24, 8}), net.input({1, 24, 8})});
}

// A projection with no bias, split into heads.
std::string project(Network& net, const std::string& x, int64_t heads) {
  const std::string product = net.node("MatMul", {x, net.weight({32, heads * 16}, 32)});
  const std::string split = net.node("Reshape", {product, fmt::format("[1, 24, {}, 16]", heads)});
  return net.node("Transpose", {split}, R"("perm": [0, 2, 1, 3])");
}

std::string spelled_out(Network& net, const std::string& q, const std::string& k, const std::string& v,
                        std::string_view weight_dtype) {
  const std::string scores = net.node("MatMul", {q, net.node("Transpose", {k}, R"("perm": [0, 1, 3, 2])")});
  return net.node("MatMul", {to(net, net.node("Softmax", {scores}), weight_dtype), v});
}

TEST_CASE("attention after merged projections with no bias has tensor cores") {
  for (const char* dtype : {"f16", "bf16"}) {
    for (const Change& change : {Change(unchanged), Change(halved), Change(rotated)}) {
      Network with_op(dtype), with_products(dtype);
      std::string x = with_op.input({1, 24, 32});
      std::string q = change(with_op, project(with_op, x, 4)), k = change(with_op, project(with_op, x, 2));
      check_on_tensor_cores(with_op.graph({with_op.node("Attention", {q, k, project(with_op, x, 2)})}),
                            {"contraction", "attention"});

      x = with_products.input({1, 24, 32});
      q = change(with_products, project(with_products, x, 2));
      k = change(with_products, project(with_products, x, 2));
      const std::string v = project(with_products, x, 2);
      check_on_tensor_cores(with_products.graph({spelled_out(with_products, q, k, v, dtype)}),
                            {"contraction", "attention"});
    }
  }
}

TEST_CASE("a Gemm's scaled result is still a half float to attention") {
  Network net("bf16");
  const std::string product = net.node("Gemm", {net.input({24, 32}), net.input({32, 16})}, R"("alpha": 0.25)");
  const std::string x = net.node("Reshape", {product, "[1, 1, 24, 16]"});
  check_on_tensor_cores(net.graph({net.node("Attention", {x, x, x})}), {"contraction", "attention"});
}

TEST_CASE("queries and keys that are widened for the scores are still half floats") {
  Network net("f16");
  const std::string x = net.input({1, 24, 32});
  const std::string q = halved(net, to(net, project(net, x, 2), "f32")), k = to(net, project(net, x, 2), "f32");
  const std::string v = project(net, x, 2);
  CHECK(verdicts(net.graph({spelled_out(net, q, k, v, "f16")})).back() == "attention");
}

TEST_CASE("one query's attention has tensor cores, whatever computes its operands") {
  Network net("bf16");
  const std::string q = net.node("Add", {net.input({1, 2, 1, 16}), net.input({1, 2, 1, 16})});
  const auto cached = [&] {
    return net.node("Concat", {net.input({1, 2, 23, 16}), net.input({1, 2, 1, 16})}, R"("axis": 2)");
  };
  const std::string k = cached(), v = cached();
  check_on_tensor_cores(net.graph({net.node("Attention", {q, k, v})}), {"attention"});
}

TEST_CASE("an f32 product of widened half floats has tensor cores") {
  Network net("bf16");
  const auto operand = [&] { return to(net, net.node("Relu", {net.input({32, 32})}), "f32"); };
  const std::string a = operand(), b = operand();
  check_on_tensor_cores(net.graph({net.node("MatMul", {a, b})}), {"contraction"});
}

std::string product_of(std::string_view a, std::string_view b) {
  return compute_graph({fmt::format("a: {}", a), fmt::format("const b: {}[64,64]", b)},
                       {"y[i, j] = sum(k: f32(a[i, k]) * f32(b[k, j]))"});
}

TEST_CASE("a product without tensor cores says why") {
  CHECK(verdicts(product_of("f32[64,64]", "f32")) == Names{"its operands are f32, and the precision is f32"});
  CHECK(verdicts(product_of("f16[64,64]", "bf16")) == Names{"its operands are f16 and bf16, and the precision is f32"});
  CHECK(verdicts(product_of("f16[1,64]", "f16")) ==
        Names{"with only 1 row, its time goes to reading the other operand"});
  CHECK(verdicts(compute_graph({"a: f64[64,64]"}, {"y[i, j] = sum(k: a[i, k] * a[k, j])"})) ==
        Names{"its sums are f64, and only products with f32 or i32 sums use them"});

  const Target target = parse_target("sm_80");
  const std::string halves = product_of("f16[64,64]", "f16");
  CHECK(verdicts(halves, {.target = target, .schedule = "plain"}) ==
        Names{"--schedule or --tuning chose this config over " + gpu_config_of(halves, {.target = target})});
  CHECK(verdicts(product_of("f32[64,64]", "f32"), {.target = target, .precision = Precision::Tf32}) ==
        Names{"contraction"});
  // A CPU has none to miss.
  CHECK(verdicts(product_of("f32[64,64]", "f32"), {.target = parse_target("cpu")}) == Names{"contraction"});
}

TEST_CASE("attention without tensor cores says why") {
  const auto attention = [](const char* dtype, std::string_view score_dtype, std::string_view value_dtype) {
    Network net(dtype);
    const auto operand = [&](std::string_view wanted) { return to(net, net.input({1, 2, 24, 16}), wanted); };
    const std::string q = operand(score_dtype), k = operand(score_dtype), v = operand(value_dtype);
    return verdicts(net.graph({spelled_out(net, q, k, v, value_dtype)}));
  };
  CHECK(attention("f32", "f32", "f32") == Names{"Q, K and V are f32, and the precision is f32"});
  CHECK(attention("f32", "f32", "bf16") == Names{"Q is f32, K is f32 and V is bf16, and the precision is f32"});
  CHECK(attention("f16", "f32", "f32") ==
        Names{"Q, K and V are f16, but the probabilities are not, and the precision is f32"});
  CHECK(attention("f16", "f32", "f16") == Names{"attention"});

  Network wide;
  const std::string x = wide.input({1, 1, 128, 256});
  CHECK(verdicts(wide.graph({wide.node("Attention", {x, x, x})}),
                 {.target = parse_target("sm_86"), .precision = Precision::Tf32}) ==
        Names{"a tile of 16 queries and 64 keys has no room for heads of 256 in tf32"});
}

}  // namespace
}  // namespace heddle::testing
