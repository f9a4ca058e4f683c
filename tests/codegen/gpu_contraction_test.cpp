#include <fmt/core.h>

#include "codegen/gpu/schedule.h"
#include "tests/codegen/gpu_trials.h"

namespace heddle::testing {
namespace {

using Axis = ContractionKernel::Axis;

struct Problem {
  DType dtype;
  Precision precision;
  int64_t m, n, k;
  bool a_is_k_major = true, b_is_k_major = false;
};

// The elements are small integers, so every precision and every order of the sum gives exactly the same.
void check_exactly(const Problem& problem, const std::string& config, const std::string& device) {
  const auto [dtype, precision, m, n, k, a_is_k_major, b_is_k_major] = problem;
  const std::string label = fmt::format("{} {} {}x{}x{} k-major {} {}, {} on {}", name_of(dtype), name_of(precision), m,
                                        n, k, a_is_k_major, b_is_k_major, config, device);
  CAPTURE(label);
  const auto in_a = [&](auto row, auto step) { return a_is_k_major ? row * k + step : step * m + row; };
  const auto in_b = [&](auto step, auto column) { return b_is_k_major ? column * k + step : step * n + column; };
  std::vector<double> a(m * k), b(k * n), expected(m * n);
  for (size_t i = 0; i < a.size(); ++i) a[i] = static_cast<double>(i * i % 23) - 11;
  for (size_t i = 0; i < b.size(); ++i) b[i] = static_cast<double>(i * i % 19) - 9;
  for (int64_t i = 0; i < m * n; ++i) {
    for (int64_t step = 0; step < k; ++step) expected[i] += a[in_a(i / n, step)] * b[in_b(step, i % n)];
  }

  const Term row = index(Axis::kM, m), column = index(Axis::kN, n), step = index(Axis::kK, k);
  const Kernel kernel{.inputs = {{dtype, m * k}, {dtype, k * n}},
                      .outputs = {{widened(dtype), m * n}},
                      .form = ContractionKernel{1,
                                                m,
                                                n,
                                                k,
                                                read(0, dtype, {in_a(row, step)}),
                                                read(1, dtype, {in_b(step, column)}),
                                                precision,
                                                false,
                                                {{0, row * n + column, local(0, widened(dtype))}}}};
  CHECK(gpu::schedule(kernel, parse_target("sm_80"), config).config == config);
  const TrialResult result =
      run(kernel, {Tensor::of_floats(a, dtype), Tensor::of_floats(b, dtype)}, {.device = device, .schedule = config});
  CHECK((result.outputs[0].floats() == expected));
  if (n % 4 == 0) CHECK(result.counts->bank_conflicts == 0);
}

std::string product(int m, int n, int k, std::string_view dtype = "f32") {
  return compute_graph({fmt::format("a: {}[{},{}]", dtype, m, k), fmt::format("b: {}[{},{}]", dtype, k, n),
                        fmt::format("c: {}[{}]", dtype, n)},
                       {fmt::format("y[i, j] = {}(max(sum(k: a[i, k] * b[k, j]) + c[j], -1))", dtype)});
}

TEST_CASE("every GPU tile multiplies ragged shapes exactly") {
  for (const std::string& config : gpu::config_names()) {
    // Past one tile in each direction, and past the ring of stages. Each layout of each operand comes once.
    for (const bool flipped : {false, true}) {
      if (config.starts_with("mma")) {
        check_exactly({flipped ? DType::BF16 : DType::F16, flipped ? Precision::Bf16 : Precision::F16, 136, 264, 328,
                       !flipped, flipped},
                      config, kEmulators[flipped]);
      } else if (config.starts_with("fma")) {
        check_exactly({DType::F32, Precision::F32, 132, 140, 68, !flipped, flipped}, config, kEmulators[flipped]);
      }
    }
  }
}

TEST_CASE("GPU tiles take the other pairs of layouts") {
  for (const bool k_major : {false, true}) {
    check_exactly({DType::F16, Precision::F16, 40, 72, 104, k_major, k_major}, "mma-64x64", kEmulators[k_major]);
    check_exactly({DType::F32, Precision::Tf32, 40, 72, 84, k_major, k_major}, "mma-64x64", kEmulators[k_major]);
    check_exactly({DType::F32, Precision::F32, 40, 36, 52, k_major, k_major}, "fma-32x32", kEmulators[k_major]);
  }
  check_exactly({DType::F32, Precision::Tf32, 132, 136, 84}, "mma-128x128", "emu");
}

TEST_CASE("GPU tiles compute the operands that they cannot copy") {
  for (const char* config : {"mma-32x32", "mma-64x64", "mma-128x64"}) {
    check_exactly({DType::F16, Precision::F16, 131, 67, 135}, config, "emu");
    check_exactly({DType::F32, Precision::Bf16, 132, 68, 136, false, true}, config, "emu:sm_80");
  }
  for (const char* config : {"fma-32x32", "fma-64x64", "fma-128x64"}) {
    check_exactly({DType::F32, Precision::F32, 131, 67, 35}, config, "emu:sm_80");
  }
  check_exactly({DType::F16, Precision::F16, 9, 7, 48}, "mma-32x32", "emu");  // One is copied.
  check_exactly({DType::F16, Precision::F16, 33, 40, 24}, "fma-32x32", "emu");
}

TEST_CASE("GPU products take other dtypes, and dims of 1") {
  check_exactly({DType::F64, Precision::F32, 66, 68, 26}, "fma-64x64", "emu");
  check_exactly({DType::I64, Precision::F32, 13, 35, 19}, "fma-32x32", "emu:sm_80");
  check_exactly({DType::I32, Precision::F32, 13, 36, 20}, "fma-32x32", "emu");
  check_exactly({DType::I16, Precision::F32, 13, 35, 19}, "plain", "emu");
  check_exactly({DType::F16, Precision::F16, 1, 1, 1}, "mma-32x32", "emu");
  check_exactly({DType::F32, Precision::F32, 1, 1, 1}, "plain", "emu:sm_80");
  check_exactly({DType::F32, Precision::F32, 37, 5, 1}, "fma-32x32", "emu");
  for (const auto& [m, n, k] : {std::tuple{0, 3, 4}, {3, 0, 4}, {3, 4, 0}}) check_gpu_configs(product(m, n, k), {""});
}

TEST_CASE("narrow GPU products are reductions that read the large operand once") {
  check_exactly({DType::F16, Precision::F16, 3, 37, 520, true, true}, "row-32", "emu");
  check_exactly({DType::F32, Precision::F32, 37, 2, 70}, "row-16", "emu:sm_80");
  check_exactly({DType::F32, Precision::F32, 1, 44, 130}, "column-32", "emu");
  const std::string ptx =
      ptx_of(compute_graph({"a: f32[4,128]", "b: f32[64,128]"}, {"y[i, j] = sum(k: a[i, k] * b[j, k])"}),
             {.schedule = "row-32"});
  CHECK(count_of(ptx, "ld.global") == 4 + 1);
}

TEST_CASE("GPU products take batches, views, gathers and epilogues") {
  for (const char* dtype : {"f32", "f16"}) {
    const auto graph = [&](const Names& inputs, const std::string& statement) {
      Names typed;
      for (const std::string& input : inputs) typed.push_back(fmt::format(fmt::runtime(input), dtype));
      return compute_graph(typed, {statement});
    };
    check_gpu_configs(product(29, 40, 24, dtype), {""});
    check_gpu_configs(graph({"a: {}[3,21,27]", "b: {}[3,35,21]"}, "y[h, j, i] = sum(k: a[h, k, i] * b[h, j, k])"),
                      {""});
    check_gpu_configs(
        graph({"a: {}[2,9,4,16]", "b: {}[2,24,4,16]"}, "y[n, h, i, j] = sum(k: a[n, i, h, k] * b[n, j, h, k])"), {""});
    check_gpu_configs(
        graph({"x: {}[12,9,8]", "w: {}[3,8,16]"},
              "y[r < 12, c, o] = sum(t, i: select(r + t >= 1 and r + t < 13, x[r + t - 1, c, i], 0) * w[t, i, o])"),
        {""});
    check_gpu_configs(
        graph({"table: {}[2,16]", "ids: i64[11]", "w: {}[16,8]"}, "y[i, j] = sum(k: table[ids[i], k] * w[k, j])"),
        {""});
  }
}

TEST_CASE("tensor cores get their operands by asynchronous copies, and results leave 16 bytes at a time") {
  const std::string ptx = ptx_of(product(256, 256, 256, "f16"), {.schedule = "mma-128x128"});
  CHECK(count_of(ptx, "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32") == 2 * 4 * 8);
  CHECK(count_of(ptx, "cp.async.cg.shared.global") == 4 * 8);
  CHECK(count_of(ptx, "cp.async.wait_group \t2") == 2);
  CHECK(count_of(ptx, "ldmatrix") == 3 * 8);
  CHECK(count_of(ptx, "st.global") == 4);
  CHECK(count_of(ptx, "st.global.v4.b32") == 4);
}

TEST_CASE("a GPU product's config follows its precision and size") {
  CHECK(gpu_config_of(product(128, 384, 384)) == "fma-32x32");
  CHECK(gpu_config_of(product(4096, 4096, 4096)) == "fma-128x128");
  CHECK(gpu_config_of(product(4096, 4096, 4095)) == "fma-128x64");
  CHECK(gpu_config_of(product(128, 384, 384), {.precision = Precision::F16}) == "mma-32x32");
  CHECK(gpu_config_of(product(1024, 2048, 64), {.precision = Precision::Tf32}) == "mma-128x128");
  CHECK(gpu_config_of(product(4096, 4096, 4096, "bf16")) == "mma-128x256");
  CHECK(gpu_config_of(product(4096, 4096, 4096, "bf16"), {.target = parse_target("sm_86")}) == "mma-128x128");
  CHECK(gpu_config_of(product(1, 4096, 512, "f16")) == "column-32");
  CHECK(gpu_config_of(product(4096, 1, 4096, "f16")) == "row-128");
}

}  // namespace
}  // namespace heddle::testing
