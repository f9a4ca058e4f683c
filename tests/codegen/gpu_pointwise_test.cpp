#include "codegen/selector/selector.h"
#include "runtime/cuda/architectures.h"
#include "runtime/support/error.h"
#include "tests/codegen/gpu_trials.h"
#include "tests/codegen/ptxas.h"

namespace heddle::testing {
namespace {

std::string transpose(std::string_view type) {
  return compute_graph({fmt::format("x: {}", type)}, {"y[b, j, i] = x[b, i, j]"});
}

TEST_CASE("GPU maps cover ragged, tiny and empty domains") {
  for (const auto& [rows, columns] : {std::pair{1, 1}, {1, 3}, {37, 3}, {5, 132}, {31, 67}, {0, 4}}) {
    const std::string graph = compute_graph({fmt::format("x: f32[{},{}]", rows, columns),
                                             fmt::format("b: f32[{}]", columns), fmt::format("c: f32[{}]", rows)},
                                            {"y[i, j] = tanh(x[i, j] + b[j]) * c[i]"});
    for (const std::string& device : kEmulators) check_against_ref(graph, {.device = device});
    if (rows == 37) check_gpu_configs(graph, {"plain"});
  }
}

TEST_CASE("GPU maps transpose") {
  for (const char* type : {"f32[3,20,36]", "f32[1,67,45]", "f16[2,72,70]", "f64[1,34,16]", "bool[1,48,13]"}) {
    CHECK(gpu_config_of(transpose(type)) == "transpose");
    check_gpu_configs(transpose(type), {"transpose", "vectors"});
  }
  CHECK(gpu_config_of(transpose("f32[2,3,5]")) == "vectors");
  check_gpu_configs(transpose("f32[2,3,5]"), {""});
  check_gpu_configs(compute_graph({"x: f32[12,3,20]", "z: f32[20,3,12]"}, {"y[i, b, j] = x[j, b, i] * z[i, b, j]"}),
                    {"transpose"});
}

TEST_CASE("GPU maps read only the side that a select chooses") {
  for (const int width : {19, 20}) {
    check_gpu_configs(
        compute_graph({fmt::format("x: f32[7,{}]", width), "z: f32[24,7]"},
                      {fmt::format("y[i, j < {}] = select(j < {}, x[i, j], z[j - {}, i])", width + 24, width, width)}),
        {"vectors", "plain"});
  }
  for (const char* dtype : {"u8", "f16", "f64"}) {
    check_gpu_configs(compute_graph({fmt::format("x: {}[3,16]", dtype)},
                                    {"y[i, j < 48] = select(j >= 16 and j < 32, x[i, j - 16], 1)",
                                     "z[i, j < 48] = select(j >= 5 and j < 21, x[i, 20 - j], 1)"},
                                    {"y", "z"}),
                      {""});
  }
}

TEST_CASE("a subscript that is out of range fails a GPU run, unless a select avoids it") {
  const auto gather = [](std::string_view value) {
    return compute_graph({"table: f32[4,2]", "ids: i64[3]"}, {fmt::format("y[i, j] = {}", value)});
  };
  const Trial trial{.device = "emu",
                    .inputs = {{"table", Tensor::of_floats({0, 1, 2, 3, 4, 5, 6, 7}).reshaped({4, 2})},
                               {"ids", Tensor::of_ints({3, -1, 1})}}};
  CHECK(run(gather("select(ids[i] >= 0, table[ids[i], j], 9)"), trial).outputs[0].floats() ==
        std::vector<double>{6, 7, 9, 9, 2, 3});
  CHECK_THROWS_AS(run(gather("table[ids[i], j]"), trial), RunError);
}

TEST_CASE("GPU maps move 16 bytes at a time, and each byte once") {
  for (const char* dtype : {"u8", "f16", "f32", "f64"}) {
    CAPTURE(dtype);
    const std::string graph = compute_graph({fmt::format("x: {}[24,48]", dtype), fmt::format("z: {}[24,48]", dtype)},
                                            {fmt::format("y[i, j] = {}(x[i, j] * z[i, j])", dtype)});
    const TrialResult result = check_against_ref(graph, {.device = "emu"});
    const int64_t bytes = result.outputs[0].type().bytes();
    CHECK(result.counts->global_bytes_read == 2 * bytes);
    CHECK(result.counts->global_bytes_written == bytes);
    CHECK(std::get<Launch>(result.program.step[0].action).size.grid[0] == (bytes / 16 + 127) / 128);
    CHECK(count_of(result.program.kernels[0].code, "ld.global") == 2);
    CHECK(count_of(result.program.kernels[0].code, "st.global") == 1);
  }
}

TEST_CASE("a product and a sum stay two roundings on a GPU") {
  const std::string graph = compute_graph({"x: f32[1]", "z: f32[1]"}, {"y[i] = x[i] * x[i] + z[i]"});
  // The square is 1 + 2^-11 + 2^-24, whose last term only a fused operation keeps.
  const TrialResult result = run(
      graph,
      {.device = "emu", .inputs = {{"x", Tensor::of_floats({1 + 0x1p-12})}, {"z", Tensor::of_floats({-1 - 0x1p-11})}}});
  CHECK(result.outputs[0].floats() == std::vector<double>{0});
  // Without a rounding mode, ptxas may fuse them.
  CHECK(count_of(result.program.kernels[0].code, "mul.rn.f32") == 1);
  CHECK(count_of(result.program.kernels[0].code, "add.rn.f32") == 1);
}

TEST_CASE("a domain too large for one axis of the grid takes two") {
  constexpr int64_t kSize = (int64_t{1} << 41) + 4;
  const Term i = index(0, kSize);
  const Kernel kernel{.outputs = {{DType::F32, kSize}},
                      .form = PointwiseKernel{{kSize}, {{0, i, cast(i, DType::F32)}}}};
  const loop::Function function = schedule(kernel, parse_target("sm_80"));
  // 2^39 + 1 vectors make 2^32 + 1 blocks.
  CHECK(function.launch.size.grid == std::array<int64_t, 3>{1431655766, 3, 1});
}

TEST_CASE("every kind of kernel assembles for every architecture that ptxas knows") {
  const std::string graph =
      compute_graph({"a: bf16[32,64]", "b: bf16[64,32]"},
                    {"h[i, j] = sum(k: a[i, k] * b[k, j])", "y[i] = max(j: exp(h[i, j]) * 3 + 1)"});
  for (const Architecture& architecture : architectures()) {
    CAPTURE(architecture.name);
    const Target target = parse_target(architecture.name);
    check_with_ptxas(compile(graph, {.target = target}).program());
  }
}

TEST_CASE("a read that a schedule holds past an edge is not taken for another inside it") {
  check_gpu_configs(compute_graph({"p: f32[70,96]"}, {"y[d < 48, t] = p[t, d] * p[t, d + 48]"}),
                    {"transpose", "transpose"});
  const std::string shifted = "y[i < 68, j < 64] = sum(k: a[i, k] * b[j, k]) + skip[i, j + 8] * skip[i + 8, j]";
  check_gpu_configs(compute_graph({"a: f16[68,16]", "b: f16[64,16]", "skip: f16[76,72]"}, {shifted}), {"", ""});
  const Names softmax = {"s[i, j < 9000] = x[i, j] - x[i, j + 1024]", "e[i, j] = exp(s[i, j] - max(k: s[i, k]))",
                         "y[i, j] = e[i, j] / sum(k: e[i, k]) * 9000"};
  check_gpu_configs(compute_graph({"x: f32[2,10024]"}, softmax), {"row-32", "row-128"});
}

}  // namespace
}  // namespace heddle::testing
