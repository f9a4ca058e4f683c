// The gradients of index statements: their values, and the kernels that they become.
#include <algorithm>
#include <random>

#include <doctest/doctest.h>

#include "runtime/support/text.h"
#include "tests/codegen/gradient/derivatives.h"
#include "tests/codegen/harness.h"
#include "tests/codegen/seeds.h"

namespace heddle::testing {
namespace {

// An op of x and w.
Function computed(const std::string& inputs, const std::string& statements) {
  return {inputs, "{'op': 't.Op', 'inputs': ['x', 'w'], 'outputs': ['y']}", "y",
          "'ops': {'t.Op': {'inputs': ['x', 'w'], 'outputs': ['y'], 'compute': [" + statements + "]}},"};
}

std::vector<const Kernel*> kernels_of(const Graph& graph) {
  std::vector<const Kernel*> kernels;
  for (const Node* node : nested_nodes(graph)) {
    if (const auto* call = node->as<KernelCall>()) kernels.push_back(call->kernel.get());
  }
  return kernels;
}

template <class Form>
int count(const Graph& graph) {
  return std::ranges::count_if(kernels_of(graph),
                               [](const Kernel* kernel) { return std::holds_alternative<Form>(kernel->form); });
}

// The gradient of sum(y * dy) with respect to each of `xs`.
Graph lowered_gradient(const std::string& inputs, const std::string& nodes, const std::vector<std::string>& xs,
                       const std::string& device) {
  const std::string gradients = join(xs, ", ", [](const std::string& x) { return quote("d" + x); });
  return lower(double_quoted(fmt::format(
                   "{{'inputs': {{{0}}}, 'nodes': [{1}, {{'op': 'Mul', 'inputs': ['y', 'dy'], 'outputs': ['loss']}}, "
                   "{{'op': 'heddle.Grad', 'inputs': ['loss', [{2}]], 'outputs': [{3}]}}], 'outputs': [{3}]}}",
                   inputs, nodes, join(xs, ", ", quote), gradients)),
               {.device = device});
}

// The multiplications of each contraction, in ascending order.
std::vector<int64_t> products(const Graph& graph) {
  std::vector<int64_t> sizes;
  for (const Kernel* kernel : kernels_of(graph)) {
    if (const auto* form = std::get_if<ContractionKernel>(&kernel->form))
      sizes.push_back((form->batch * form->m * form->n * form->k).fixed());
  }
  std::ranges::sort(sizes);
  return sizes;
}

TEST_CASE("gradient: statements of every shape") {
  for (const std::string statements :
       {"'y[i < 3] = sum(k: x[2 * i + k] * w[k])'", "'y[i < 7] = x[6 - i] * x[i] * w[i % 3]'",
        "'y[i < 13] = x[(i + 1) // 2] * w[0]'",
        "'y[i < 7] = select(i > 0, x[i - 1], w[0]) * select(i < 6, select(x[i + 1] > 0, x[i + 1], w[1]), w[2])'",
        "'y[i < 3] = x[i * i] * w[i]'", "'y[i < 4] = max(k: x[i + k] * w[k] + 1)'", "'y[i] = prod(k: x[i] + w[k])'",
        "'y[k] = x[argmax(i: x[i] * w[k])]'", "'y[i] = min(k: sum(j < 2: x[i] * w[k] ** (j + 1)))'",
        "'y[i] = sigmoid(x[i]) / (1 + exp(w[0])) + rsqrt(2 + x[i]) * log1p(w[1]) + (x[i] + 3) % (w[2] + 2)'",
        "'t[i] = select(x[i] > 0, x[i], 0)', 'y[i] = select(t[i] > 0, sqrt(t[i]), w[0])'"}) {
    check_derivatives(computed("x[7] w[3]", statements));
  }
}

TEST_CASE("gradient: random affine subscripts are inverted, with no scatter") {
  for (const int64_t seed : seeds(60)) {
    std::mt19937 random(seed);
    const auto between = [&](int low, int high) { return low + static_cast<int>(random() % (high - low + 1)); };
    const auto linear = [&] {
      std::string sum = std::to_string(between(-2, 4));
      for (const char* index : {"i", "j", "k"})
        sum += fmt::format(" + {} * {}", between(0, 1) == 0 ? 0 : between(-2, 4), index);
      return sum;
    };
    const auto subscript = [&] {
      const int kind = between(0, 4), divisor = between(2, 4);
      const std::string first = linear();
      return kind < 2
                 ? first
                 : fmt::format("({}) {} {} + {}", first, kind == 2 ? "%" : "//", divisor, kind == 4 ? linear() : "0");
    };
    const std::string a = subscript(), b = subscript();
    const int rows = between(1, 5), columns = between(1, 4), taps = between(1, 5);
    const Function function = computed(fmt::format("x[5,4] w[{}]", taps),
                                       fmt::format("'y[i < {0}, j < {1}] = sum(k: select(0 <= {2} and {2} < 5 and 0 <= "
                                                   "{3} and {3} < 4, x[{2}, {3}], 0) * w[k])'",
                                                   rows, columns, a, b));
    check_derivatives(function);
    CHECK_MESSAGE(count<SweepKernel>(lower(with_loss(function, 1, true))) == 0, function.members);
  }
}

TEST_CASE("gradient: a matrix product's are two contractions") {
  for (const char* device : {"cpu", "emu"}) {
    const Graph graph =
        lowered_gradient("'x': 'f32[4,8,16]', 'w': 'f32[16,24]', 'dy': 'f32[4,8,24]'",
                         "{'op': 'MatMul', 'inputs': ['x', 'w'], 'outputs': ['y']}", {"x", "w"}, device);
    CHECK(products(graph) == std::vector<int64_t>(2, int64_t{4} * 8 * 16 * 24));
    CHECK(count<RowKernel>(graph) == 0);
  }
}

TEST_CASE("gradient: a transposed weight's is summed in the weight's own layout") {
  const std::string nodes =
      "{'op': 'Transpose', 'inputs': ['w'], 'outputs': ['t']}, {'op': 'MatMul', 'inputs': ['x', 't'], 'outputs': "
      "['y']}";
  check_derivatives({"x[2,3] w[4,3]", nodes});
  const Graph graph = lowered_gradient("'x': 'f32[8,16]', 'w': 'f32[24,16]', 'dy': 'f32[8,24]'", nodes, {"w"}, "cpu");
  const auto& product = std::get<ContractionKernel>(graph.outputs()[0].value->producer->as<KernelCall>()->kernel->form);
  CHECK(std::pair(product.m.fixed(), product.n.fixed()) == std::pair<int64_t, int64_t>(24, 16));
}

TEST_CASE("gradient: half floats stay on tensor cores") {
  const Graph graph =
      lowered_gradient("'x': 'f16[64,32]', 'w': 'f16[32,48]', 'b': 'f16[48]', 'dy': 'f16[64,48]'",
                       "{'op': 'Gemm', 'inputs': ['x', 'w', 'b'], 'outputs': ['y']}", {"x", "w"}, "emu");
  CHECK(count<ContractionKernel>(graph) == 2);
  for (const Kernel* kernel : kernels_of(graph)) {
    if (const auto* form = std::get_if<ContractionKernel>(&kernel->form)) CHECK(form->precision == Precision::F16);
  }
}

TEST_CASE("gradient: a convolution's are two contractions, which waste little on a stride") {
  struct Row {
    const char *attributes, *w, *dy;
    int64_t forward;
  };
  for (const auto& [attributes, w, dy, forward] : {
           Row{"'pads': [1,1,1,1]", "128,64,3,3", "8,128,16,16", int64_t{8} * 128 * 256 * 576},
           Row{"'pads': [2,2,2,2], 'dilations': [2,2]", "128,64,3,3", "8,128,16,16", int64_t{8} * 128 * 256 * 576},
           Row{"'pads': [1,1,1,1], 'strides': [2,2]", "128,64,4,4", "8,128,8,8", int64_t{8} * 128 * 64 * 1024},
           Row{"'strides': [4,4]", "128,64,4,4", "8,128,4,4", int64_t{8} * 128 * 16 * 1024},
           Row{"'pads': [1,1,1,1], 'group': 2", "128,32,3,3", "8,128,16,16", int64_t{8} * 128 * 256 * 288},
       }) {
    for (const char* device : {"cpu", "emu"}) {
      INFO(std::string(attributes), " on ", std::string(device));
      const Graph graph = lowered_gradient(
          fmt::format("'x': 'f32[8,64,16,16]', 'w': 'f32[{}]', 'dy': 'f32[{}]'", w, dy),
          fmt::format("{{'op': 'Conv', 'inputs': ['x', 'w'], 'attrs': {{{}}}, 'outputs': ['y']}}", attributes),
          {"x", "w"}, device);
      REQUIRE(products(graph).size() == 2);
      CHECK(products(graph).back() <= forward * 3 / 2);
      CHECK(count<SweepKernel>(graph) == 0);
    }
  }
}

TEST_CASE("gradient: a norm's or a softmax's is one row kernel") {
  for (const char* node : {"'LayerNormalization', 'inputs': ['x', 'w', 'w']",
                           "'RMSNormalization', 'inputs': ['x', 'w']", "'heddle.LayerNorm', 'inputs': ['x', 'w', 'w']",
                           "'Softmax', 'inputs': ['x']", "'LogSoftmax', 'inputs': ['x']"}) {
    for (const char* device : {"cpu", "emu"}) {
      INFO(std::string(node), " on ", std::string(device));
      const Graph graph = lowered_gradient("'x': 'f32[16,32,64]', 'w': 'f32[64]', 'dy': 'f32[16,32,64]'",
                                           fmt::format("{{'op': {}, 'outputs': ['y']}}", node), {"x"}, device);
      CHECK(kernels_of(graph).size() == 1);
      CHECK(count<RowKernel>(graph) == 1);
    }
  }
}

TEST_CASE("gradient: an embedding's is one scatter, and a label's is none") {
  const auto sweeps = [](const std::string& inputs, const std::string& op) {
    return count<SweepKernel>(
        lowered_gradient(inputs, "{'op': '" + op + "', 'inputs': ['x', 'ids'], 'outputs': ['y']}", {"x"}, "cpu"));
  };
  CHECK(sweeps("'x': 'f32[100,16]', 'ids': 'i64[4,8]', 'dy': 'f32[4,8,16]'", "Gather") == 1);
  CHECK(sweeps("'x': 'f32[32,100]', 'ids': 'i64[32]', 'dy': 'f32[]'", "SoftmaxCrossEntropyLoss") == 0);
}

}  // namespace
}  // namespace heddle::testing
