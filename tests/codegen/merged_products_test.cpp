// Products that share their left operand.
#include <algorithm>

#include <doctest/doctest.h>

#include "tests/codegen/gpu_trials.h"
#include "tests/codegen/network.h"

namespace heddle::testing {
namespace {

// The columns of each product in a step.
std::vector<int64_t> columns_of(const std::string& graph) {
  const Graph lowered = lower(graph, {.target = parse_target("sm_90a")});
  std::vector<int64_t> columns;
  for (const Node* node : lowered.nodes()) {
    const auto* call = node->as<KernelCall>();
    const auto* product = call ? std::get_if<ContractionKernel>(&call->kernel->form) : nullptr;
    if (product) columns.push_back(product->n.fixed());
  }
  std::ranges::sort(columns);
  return columns;
}

// Three projections with unlike widths and epilogues, which a join keeps from being outputs.
std::string projections(const char* dtype, int64_t rows) {
  Network net(dtype);
  const std::string x = net.input({rows, 24});
  const std::string heads = net.node("Reshape", {net.dense(x, 24, 48), fmt::format("[{}, 3, 16]", rows)});
  const std::string scaled = net.node("Mul", {net.node("Transpose", {heads}, R"("perm": [1, 0, 2])"), "0.25"});
  const std::string q = net.node("Reshape", {scaled, fmt::format("[{}, 48]", rows)});
  const std::string k = net.node("Tanh", {net.dense(x, 24, 16)}), v = net.dense(x, 24, 32);
  return net.graph({net.node("Concat", {q, k, v}, R"("axis": 1)")});
}

// As an exporter writes it, with a padding mask.
std::string bert(const char* dtype, int layers) {
  constexpr int64_t kWidth = 64, kHidden = 128;
  Network net(dtype);
  std::string x = net.input({2, 24, kWidth});
  const std::string mask = net.input({2, 1, 1, 24});
  const auto heads = [&](const char* order) {
    const std::string split = net.node("Reshape", {net.dense(x, kWidth, kWidth), "[2, 24, 2, 32]"});
    return net.node("Transpose", {split}, fmt::format(R"("perm": {})", order));
  };
  const auto add_and_norm = [&](const std::string& change) {
    const std::string sum = net.node("Add", {change, x});
    x = net.node("LayerNormalization", {sum, net.input({kWidth}, true), net.input({kWidth}, true)});
  };
  for (int layer = 0; layer < layers; ++layer) {
    const std::string q = net.node("Mul", {heads("[0, 2, 1, 3]"), "0.42"});
    const std::string k = net.node("Mul", {heads("[0, 2, 3, 1]"), "0.42"});
    const std::string weights = net.node("Softmax", {net.node("Add", {net.node("MatMul", {q, k}), mask})});
    std::string mixed = net.node("MatMul", {weights, heads("[0, 2, 1, 3]")});
    mixed = net.node("Reshape", {net.node("Transpose", {mixed}, R"("perm": [0, 2, 1, 3])"), "[2, 24, 64]"});
    add_and_norm(net.dense(mixed, kWidth, kWidth));
    add_and_norm(net.dense(net.node("Gelu", {net.dense(x, kWidth, kHidden)}), kHidden, kWidth));
  }
  return net.graph({x});
}

// The kernels of a step, each with the dtypes that it stores.
std::string stores_of(const std::string& graph, Precision precision) {
  const Graph lowered = lower(graph, {.target = parse_target("sm_90a"), .precision = precision});
  Names kernels;
  for (const Node* node : lowered.nodes()) {
    const auto* call = node->as<KernelCall>();
    if (!call || node->outputs[0]->is_const) continue;
    const std::string dtypes = join(node->outputs, ",", [](const Value* value) { return name_of(value->dtype()); });
    kernels.push_back(fmt::format("{}:{} ", kind_of(*call->kernel), dtypes));
  }
  return join(kernels, "");
}

TEST_CASE("a BERT layer is seven launches") {
  const Trial trial{.device = "emu", .tolerance = default_tolerance(DType::F16)};
  CHECK(check_against_ref(bert("f16", 1), trial).program.step.size() == 7);
}

TEST_CASE("values that only feed products are stored narrow, by the kernels that make them") {
  const std::string layer =
      "contraction:bf16 attention:bf16 contraction:f32 row:f32,bf16 contraction:bf16 contraction:f32 row:f32";
  // The graph's input is the one value that no kernel makes.
  CHECK(stores_of(bert("f32", 2), Precision::Bf16) == "pointwise:bf16 " + layer + ",bf16 " + layer + " ");
}

TEST_CASE("products of one operand are merged with their epilogues") {
  CHECK(columns_of(projections("f32", 7)) == std::vector<int64_t>{96});
  for (const char* device : {"cpu", "emu"}) {
    CHECK(check_against_ref(projections("f32", 7), {.device = device}).program.step.size() == 2);
    CHECK(check_against_ref(projections("f16", 3), {.device = device}).program.step.size() == 2);
  }
}

TEST_CASE("a CPU holds merged weights once, packed") {
  constexpr int64_t kBytes = (24 + 1) * 96 * sizeof(float);
  const Program program = run(projections("f32", 7)).program;
  CHECK(program.prepared_bytes >= kBytes);
  CHECK(program.prepared_bytes < kBytes + 2 * kBufferAlignment);
}

TEST_CASE("products stay apart where merging would cost a kernel or a copy") {
  const auto columns = [](const std::function<Names(Network&, const std::string&)>& layers) {
    Network net;
    return columns_of(net.graph(layers(net, net.input({8, 24}))));
  };
  const auto joined = [](Network& net, const Names& parts) { return Names{net.node("Concat", parts, R"("axis": 1)")}; };
  const std::vector<int64_t> apart = {16, 16};
  CHECK(columns([&](Network& net, const std::string& x) {
          return joined(net, {net.dense(x, 24, 16), net.dense(x, 24, 16)});
        }) == std::vector<int64_t>{32});
  CHECK(columns([](Network& net, const std::string& x) { return Names{net.dense(x, 24, 16), net.dense(x, 24, 16)}; }) ==
        apart);
  CHECK(columns([&](Network& net, const std::string& x) {
          return joined(net, {net.dense(x, 24, 16), net.node("MatMul", {x, net.input({24, 16})})});
        }) == apart);
}

}  // namespace
}  // namespace heddle::testing
