// Convolutional networks, from layout to schedules. Sizes leave ragged ends in tiles, vectors and blocks.
#include <cmath>
#include <limits>

#include <doctest/doctest.h>

#include "codegen/selector/selector.h"
#include "runtime/tensor/random.h"
#include "tests/codegen/cpu_targets.h"
#include "tests/codegen/gpu_trials.h"
#include "tests/codegen/network.h"

namespace heddle::testing {
namespace {

const std::string kSame = R"("pads": [1, 1, 1, 1])";
const std::string kHalving = kSame + R"(, "strides": [2, 2])";

// The configs of a step's CPU kernels, in order, with spaces between.
std::string configs_of(const std::string& graph, const char* target, Precision precision = Precision::F32) {
  const Trial trial{.target = parse_target(target), .precision = precision};
  const Graph lowered = lower(graph, trial);
  Names configs;
  for (const Node* node : lowered.nodes()) {
    const auto* call = node->as<KernelCall>();
    if (!call || node->outputs[0]->is_const) continue;
    const std::string config = schedule(*call->kernel, *trial.target).config;
    configs.push_back(config.substr(0, config.find(',')));
  }
  return join(configs, " ");
}

void check_on_cpus(const std::string& graph, Trial trial = {}) {
  for (const Target& target : cpu_targets()) {
    CAPTURE(target.vector_bytes);
    trial.target = target;
    check_against_ref(graph, trial);
  }
}

std::string one_conv(const Shape& image, const Shape& weight, const std::string& attributes, bool is_const = true,
                     const char* dtype = "f32") {
  Network net(dtype);
  return net.graph({net.node("Relu", {net.conv(net.input(image), weight, attributes, is_const)})});
}

// A stem, a pool, a bottleneck with a strided shortcut, and a classifier.
std::string small_resnet(const char* dtype) {
  Network net(dtype);
  std::string x = net.conv(net.input({2, 3, 21, 19}), {16, 3, 7, 7}, R"("pads": [3, 3, 3, 3], "strides": [2, 2])");
  x = net.node("MaxPool", {net.node("Relu", {x})}, kHalving + R"(, "kernel_shape": [3, 3])");
  std::string y = net.node("Relu", {net.conv(x, {8, 16, 1, 1})});
  y = net.node("Relu", {net.conv(y, {8, 8, 3, 3}, kHalving)});
  y = net.conv(y, {32, 8, 1, 1});
  y = net.node("Relu", {net.node("Add", {y, net.conv(x, {32, 16, 1, 1}, R"("strides": [2, 2])")})});
  return net.graph({net.dense(net.node("Flatten", {net.node("GlobalAveragePool", {y})}), 32, 10)});
}

// A depthwise convolution between two that keep its image channels-last.
std::string separable(int64_t channels, int64_t side, const std::string& attributes, const char* dtype = "f32") {
  Network net(dtype);
  std::string x = net.node("Relu", {net.conv(net.input({2, 8, 6, 19}), {channels, 8, 1, 1})});
  x = net.conv(x, {channels, 1, side, side}, fmt::format(R"("group": {}, {})", channels, attributes));
  return net.graph({net.conv(net.node("Clip", {x, "0", "0.5"}), {8, channels, 1, 1})});
}

TEST_CASE("a network is channels-last from its first convolution to its last") {
  // A padded copy comes before each window that is read in place.
  CHECK(configs_of(small_resnet("f32"), "cpu:avx2") == "map tile row-window tile map tile tile tile row-across tile");
  check_on_cpus(small_resnet("f32"));

  // Nothing but the input is copied, and the rounding takes no kernel of its own.
  for (const auto& [dtype, precision] : {std::pair{"bf16", Precision::F32}, {"f32", Precision::F16}}) {
    const Trial trial{.device = "emu:sm_80", .precision = precision, .tolerance = default_tolerance(DType::F16)};
    CHECK(check_against_ref(small_resnet(dtype), trial).program.step.size() == 9);
  }
}

TEST_CASE("channels stay last through joins, gates, norms and resizing") {
  Network net;
  const std::string x = net.conv(net.input({1, 3, 6, 5}), {16, 3, 3, 3}, kSame);
  const std::string gate = net.node("Sigmoid", {net.conv(net.node("GlobalAveragePool", {x}), {16, 16, 1, 1})});
  const std::string pooled = net.node("AveragePool", {x}, kSame + R"(, "kernel_shape": [3, 3])");
  std::string y = net.node("Concat", {net.node("Mul", {x, gate}), pooled}, R"("axis": 1)");
  y = net.node("GroupNormalization", {y, net.input({32}, true), net.input({32}, true)}, R"("num_groups": 4)");
  y = net.node("ConvTranspose", {y, net.weight({32, 8, 2, 2}, 32)}, R"("strides": [2, 2])");
  y = net.node("DepthToSpace", {net.conv(y, {12, 8, 3, 3}, kSame)}, R"("blocksize": 2)");
  const std::string graph = net.graph({y, pooled, net.node("Softmax", {x}, R"("axis": 1)")});
  for (const char* device : {"cpu", "emu"}) check_against_ref(graph, {.device = device});
}

TEST_CASE("a CPU reads windows of any shape in place") {
  const std::tuple<Shape, Shape, std::string> cases[] = {
      {{2, 5, 9, 11}, {19, 5, 3, 2}, R"("pads": [2, 0, 1, 1], "strides": [1, 2])"},
      {{1, 12, 8, 9}, {9, 12, 3, 3}, R"("pads": [2, 2, 2, 2], "dilations": [2, 2])"},
      {{1, 3, 16, 12}, {20, 3, 4, 4}, R"("strides": [4, 4])"},
      {{1, 12, 7, 7}, {24, 6, 3, 3}, kHalving + R"(, "group": 2)"},
      {{1, 401, 5, 4}, {17, 401, 3, 3}, kHalving},
      {{3, 7, 23}, {8, 7, 5}, R"("pads": [4, 0])"},
      {{1, 2, 4, 5, 4}, {8, 2, 2, 3, 3}, R"("pads": [0, 1, 1, 1, 1, 1])"},
  };
  for (const auto& [image, weight, attributes] : cases) {
    const std::string graph = one_conv(image, weight, attributes);
    CHECK_MESSAGE(configs_of(graph, "cpu:avx2").ends_with(" tile"), graph);
    check_against_ref(graph);
  }
  check_against_ref(one_conv({1, 5, 9, 11}, {19, 5, 3, 3}, kSame), {.schedule = "tile-copying"});
  check_on_cpus(one_conv({2, 5, 9, 11}, {19, 5, 3, 3}, kSame, false));
  check_against_ref(one_conv({1, 8, 5, 6}, {16, 8, 3, 3}, kSame, true, "bf16"));
}

TEST_CASE("a convolution with few filters fills its vectors with channels") {
  const auto graph = [](int64_t channels, int64_t filters) {
    Network net;
    const std::string x = net.node("Relu", {net.conv(net.input({2, 3, 7, 9}), {channels, 3, 3, 3}, kSame)});
    return net.graph({net.node("Sigmoid", {net.conv(x, {filters, channels, 3, 3}, kSame)})});
  };
  CHECK(configs_of(graph(16, 1), "cpu:avx2").ends_with(" row-along"));
  check_against_ref(graph(11, 1), {.device = "emu"});
  // Lines of 27, 30 and 33 steps end in each part of a fold.
  for (const auto& [channels, filters] : {std::pair{11, 1}, {9, 2}, {10, 3}, {11, 4}, {9, 8}})
    check_on_cpus(graph(channels, filters));
  check_on_cpus(graph(9, 3), {.schedule = "tile-copying"});
}

TEST_CASE("tensor cores gather windows in 16-byte copies") {
  // The image and the result are channels-last, as they are inside a network.
  const auto graph = [](const char* dtype, const Shape& image, const Shape& weight, const std::string& attributes) {
    Network net(dtype);
    const std::string x = net.node("Transpose", {net.input(image)}, R"("perm": [0, 3, 1, 2])");
    const std::string y = net.node("Relu", {net.conv(x, weight, attributes)});
    return net.graph({net.node("Transpose", {y}, R"("perm": [0, 2, 3, 1])")});
  };
  const std::pair<std::string, Names> cases[] = {
      {graph("f16", {2, 9, 8, 32}, {16, 32, 3, 3}, kSame), {"gather-128x64", "gather-128x256", "mma-128x128"}},
      {graph("bf16", {1, 25, 23, 3}, {24, 3, 7, 7}, R"("pads": [3, 3, 3, 3], "strides": [2, 2])"), {"gather-64x64"}},
      {graph("bf16", {3, 13, 15, 16}, {136, 16, 1, 1}, R"("strides": [2, 2])"), {"gather-128x128"}},
      {graph("f16", {1, 6, 7, 16}, {32, 8, 3, 3}, kHalving + R"(, "group": 2)"), {"gather-64x64"}},
  };
  for (const auto& [each, configs] : cases) {
    CHECK(gpu_config_of(each).starts_with("gather-"));
    for (const std::string& config : configs) {
      const Trial trial{.device = config.starts_with("mma") ? "emu:sm_80" : "emu", .schedule = config};
      CHECK(gpu_config_of(each, trial) == config);
      CHECK_MESSAGE(check_against_ref(each, trial).counts->bank_conflicts == 0, config);
    }
  }
}

TEST_CASE("depthwise convolutions are vectors of channels") {
  CHECK(configs_of(separable(20, 3, kSame), "cpu:avx2").ends_with(" row-window tile"));
  check_on_cpus(separable(20, 3, kSame));
  for (const std::string& graph : {separable(9, 5, R"("pads": [2, 1, 2, 3], "strides": [2, 2])"),
                                   separable(16, 3, R"("dilations": [2, 2])"), separable(24, 3, kHalving, "f16")}) {
    for (const char* device : {"cpu", "emu"}) check_against_ref(graph, {.device = device});
  }
}

TEST_CASE("activations that clamp keep NaN, and order the zeros") {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const std::vector<double> values = {0.0, -0.0, -1, 3, 6, 7, kInfinity, -kInfinity, std::nan("")};
  Tensor x({DType::F32, {std::ssize(values)}});
  for (size_t i = 0; i < values.size(); ++i) x.set(i, Scalar::from_float(values[i], DType::F32));
  // A reciprocal shows the sign of a zero.
  const Names bounds = {"a[i] = 1 / max(x[i], 0)", "b[i] = 1 / min(x[i], 0)", "c[i] = min(max(x[i], -0.5), 6)"};
  check_on_cpus(compute_graph({"x: f32[9]"}, bounds, {"a", "b", "c"}), {.inputs = {{"x", x}}});
}

TEST_CASE("a GPU thread takes several windows of a depthwise convolution or a pool") {
  const auto graph = [](const char* dtype, int64_t side, bool pools) {
    Network net(dtype);
    const std::string x = net.node("Transpose", {net.input({2, 5, 11, 24})}, R"("perm": [0, 3, 1, 2])");
    const std::string pads = fmt::format(R"("pads": [{0}, {0}, {0}, {0}])", side / 2);
    std::string y = net.conv(x, {24, 1, side, side}, pads + R"(, "group": 24)");
    if (pools) y = net.node("MaxPool", {y}, kHalving + R"(, "kernel_shape": [3, 3])");
    return net.graph({net.node("Transpose", {y}, R"("perm": [0, 2, 3, 1])")});
  };
  for (const std::string& each : {graph("bf16", 3, false), graph("f16", 7, false), graph("f32", 5, true)}) {
    CHECK(gpu_config_of(each) == "window");
    check_gpu_configs(each, {""});
  }
}

TEST_CASE("Winograd's rewrite applies where it pays") {
  const auto tile_of = [](const Shape& image, int64_t filters, const std::string& attributes = kSame,
                          Precision precision = Precision::Tf32) {
    const std::string graph = one_conv(image, {filters, image[1], 3, 3}, attributes);
    const Graph lowered = lower(graph, {.target = parse_target("cpu:avx2"), .precision = precision});
    const Node* product = lowered.nodes().back()->inputs[0]->producer;
    const auto* form = std::get_if<ContractionKernel>(&product->as<KernelCall>()->kernel->form);
    return form ? std::lround(std::sqrt(form->batch.fixed())) - 2 : 1;
  };
  CHECK(tile_of({1, 64, 40, 40}, 64) == 4);
  CHECK(tile_of({1, 64, 40, 40}, 64, kSame, Precision::F32) == 2);
  CHECK(tile_of({1, 256, 6, 6}, 256) == 2);  // The weights would grow too much for so few tiles of 4.
  CHECK(tile_of({1, 3, 40, 40}, 64) == 1);
  CHECK(tile_of({1, 64, 40, 40}, 64, kHalving) == 1);
  CHECK(tile_of({1, 64, 40, 40}, 64, R"("dilations": [2, 2])") == 1);
}

TEST_CASE("Winograd's tiles cover ragged images") {
  const std::tuple<Shape, Shape, std::string, bool> cases[] = {
      {{1, 35, 11, 15}, {41, 35, 3, 3}, R"("pads": [1, 2, 1, 0])", true},
      {{1, 88, 6, 5}, {104, 88, 3, 3}, kSame, true},
      {{2, 40, 10, 10}, {40, 40, 3, 3}, "", false},
      {{1, 96, 119}, {96, 96, 3}, R"("pads": [1, 1])", true},
  };
  // Its narrow vectors make the rewrite pay on images that the evaluator is quick with.
  for (const auto& [image, weight, attributes, is_const] : cases) {
    const std::string graph = one_conv(image, weight, attributes, is_const);
    CHECK_MESSAGE(configs_of(graph, "cpu:sse2").ends_with(" map-unrolled") == is_const, graph);
    CHECK_MESSAGE(configs_of(graph, "cpu:sse2", Precision::Tf32).ends_with(" map-unrolled"), graph);
    for (const Precision precision : {Precision::F32, Precision::Tf32}) {
      check_against_ref(graph, {.target = parse_target("cpu:sse2"), .precision = precision});
    }
  }
}

TEST_CASE("Winograd's rewrite takes a gradient, whose taps run backwards") {
  Network net;
  const std::string x = net.input({1, 40, 12, 12});
  const std::string loss = net.node("Mul", {net.conv(x, {40, 40, 3, 3}, kSame), net.input({1, 40, 12, 12})});
  const std::string graph = net.graph({net.node("heddle.Grad", {loss, "[" + x + "]"})});
  CHECK(configs_of(graph, "cpu:sse2").ends_with(" map-unrolled"));
  check_against_ref(graph, {.target = parse_target("cpu:sse2")});
}

TEST_CASE("Winograd's rewrite can be turned off, as a rule can") {
  const auto last_kernel = [](const std::string& scopes, const Names& disabled) {
    const std::string json = R"({"inputs": {"x": "f32[1,64,58,58]", "const w": "f32[64,64,3,3]"}, "outputs": ["y"],
      "nodes": [{"op": "Conv", "inputs": ["x", "const w"], "outputs": ["y"]}], "scopes": )" +
                             scopes + "}";
    Compilation compilation = compile(json, {.target = parse_target("cpu:avx2")}, {.rules = {.disabled = disabled}});
    return std::string(kind_of(*compilation.lowered().nodes().back()->as<KernelCall>()->kernel));
  };
  CHECK(last_kernel("{}", {}) == "row");
  CHECK(last_kernel("{}", {"heddle.winograd"}) == "contraction");
  CHECK(last_kernel(R"({"": {"exclude_rules": ["heddle.winograd"]}})", {}) == "contraction");
}

TEST_CASE("Winograd's rewrite keeps a NaN within its windows") {
  constexpr int64_t kChannels = 64, kSide = 24, kAt = 10;
  Network net;
  const std::string graph =
      net.graph({net.conv(net.input({1, kChannels, kSide, kSide}), {64, kChannels, 3, 3}, kSame)});
  REQUIRE(configs_of(graph, "cpu").ends_with(" map-unrolled"));
  Tensor image = random_tensor({DType::F32, {1, kChannels, kSide, kSide}}, 1);
  image.set(kAt * kSide + kAt, Scalar::from_float(std::numeric_limits<double>::quiet_NaN(), DType::F32));
  const Tensor result = run(graph, {.inputs = {{"x0", image}}}).outputs[0];
  for (int64_t place = 0; place < kSide * kSide; ++place) {
    const int64_t distance = std::max(std::abs(place / kSide - kAt), std::abs(place % kSide - kAt));
    CHECK(std::isnan(result.at(place).as_float()) == (distance <= 1));
  }
}

TEST_CASE("a large pixel doesn't cross a tap that is zero in weights which are an input") {
  constexpr int64_t kChannels = 256, kLength = 514;
  const std::string graph = R"({"inputs": {"x": "f32[1,256,514]", "w": "f32[256,256,3]"}, "outputs": ["y"],
    "nodes": [{"op": "Conv", "inputs": ["x", "w"], "outputs": ["y"]}]})";
  Tensor image(TensorType{DType::F32, {1, kChannels, kLength}}),
      weights(TensorType{DType::F32, {kChannels, kChannels, 3}});
  for (int64_t n = 0; n < image.size(); ++n) image.set(n, Scalar::from_float(n == 10 || n == 21 ? 1e30 : 1));
  for (int64_t n = 0; n < weights.size(); ++n) weights.set(n, Scalar::from_float(n % 3 == 2 ? 0 : 1));
  const Tensor result = run(graph, {.inputs = {{"x", image}, {"w", weights}}}).outputs[0];
  // These windows have a large pixel only under their last tap. One is the first of its tile, and one the second.
  for (const int64_t place : {8, 19}) CHECK(result.at(place).as_float() == 2 * kChannels);
}

TEST_CASE("Winograd's rewrite gives the plain sum's infinities, and its finite results near f32's largest") {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const std::tuple<Shape, Shape, std::string, bool> cases[] = {
      {{1, 35, 11, 15}, {41, 35, 3, 3}, R"("pads": [1, 2, 1, 0])", true},
      {{2, 40, 10, 10}, {40, 40, 3, 3}, "", true},
      {{1, 96, 119}, {96, 96, 3}, R"("pads": [1, 1])", true},
  };
  for (const auto& [shape, weight, attributes, is_const] : cases) {
    const std::string graph = one_conv(shape, weight, attributes, is_const);
    REQUIRE(configs_of(graph, "cpu:sse2").ends_with(" map-unrolled"));
    Tensor image = random_tensor({DType::F32, shape}, 1);
    // Two infinities share some windows. The sum of the two large neighbours overflows.
    const std::pair<int64_t, double> pixels[] = {
        {0, kInfinity}, {2, -kInfinity}, {image.size() - 1, kInfinity}, {65, 3e38}, {66, 3e38}};
    for (const auto& [at, value] : pixels) image.set(at, Scalar::from_float(value, DType::F32));
    // Where the large pixels' products nearly cancel, the error follows the products.
    const Trial trial{
        .target = parse_target("cpu:sse2"), .inputs = {{"x0", image}}, .tolerance = Tolerance{1e-3, 1e-4}};
    check_against_ref(graph, trial);
  }
}

TEST_CASE("an integer convolution has its channels last too") {
  const auto graph_of = [](const std::string& weight, const std::string& attributes) {
    return fmt::format(R"({{"inputs": {{"x": "u8[2,18,9,7]", "z": "u8[]", "const w": "i8{}"}}, "outputs": ["y"],
        "nodes": [{{"op": "ConvInteger", "inputs": ["x", "const w", "z"], "outputs": ["y"], "attrs": {{{}}}}}]}})",
                       weight, attributes);
  };
  const Graph lowered = lower(graph_of("[20,18,3,3]", kSame));
  CHECK(std::get<ContractionKernel>(lowered.nodes().back()->as<KernelCall>()->kernel->form).n == 20);
}

TEST_CASE("a CPU samples an image along its channels, unless they or the samples are few") {
  const auto graph_of = [](const Shape& image, const Shape& grid) {
    Network net;
    return net.graph({net.node("GridSample", {net.input(image), net.node("Mul", {net.input(grid), "1.3"})})});
  };
  const std::string many = graph_of({2, 19, 9, 11}, {2, 7, 9, 2});
  CHECK(configs_of(many, "cpu:avx2") == "map-transposing map");
  CHECK(configs_of(graph_of({2, 3, 9, 11}, {2, 7, 9, 2}), "cpu:avx2") == "map");
  CHECK(configs_of(graph_of({2, 19, 9, 11}, {2, 2, 3, 2}), "cpu:avx2").find("transposing") == std::string::npos);
  check_on_cpus(many);
}

TEST_CASE("a deformable convolution samples along each group of channels that share their offsets") {
  for (const int64_t groups : {1, 2, 4}) {
    Network net;
    const Names operands = {net.input({1, 16, 7, 9}), net.weight({8, 16, 3, 3}, 144),
                            net.input({1, 18 * groups, 7, 9})};
    const std::string graph =
        net.graph({net.node("DeformConv", operands, fmt::format(R"({}, "offset_group": {})", kSame, groups))});
    CHECK(configs_of(graph, "cpu:avx2").starts_with("map-transposing") == (groups < 4));
    check_on_cpus(graph);
  }
}

}  // namespace
}  // namespace heddle::testing
