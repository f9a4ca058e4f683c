// PTX that Triton and nvcc made, which is known to be right on hardware. See testdata/ptx/README.md.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include <doctest/doctest.h>

#include "runtime/tensor/half.h"
#include "tests/emulator/harness.h"

namespace heddle::testing {
namespace {

// No size is a multiple of the tile, and K is long enough to go round the pipeline's stages.
struct Matmul {
  static constexpr int kM = 45, kN = 48, kK = 176;

  explicit Matmul(const std::string& architecture) : gpu({.architecture = architecture, .threads = 2}) {}

  std::vector<float> expected(bool b_transposed) const {
    std::vector<float> c(kM * kN);
    for (int i = 0; i < kM * kN; ++i) {
      for (int k = 0; k < kK; ++k) c[i] += a[i / kN * kK + k] * b[b_transposed ? i % kN * kK + k : k * kN + i % kN];
    }
    return c;
  }

  template <class Result, class Operand>
  std::vector<Result> run(const std::string& file, const std::vector<Operand>& left,
                          const std::vector<Operand>& right) {
    const CUdeviceptr c = gpu.allocate(kM * kN * sizeof(Result));
    gpu.launch(gpu.load(read_ptx(file), "matmul"), {{2, 2, 1}, {128, 1, 1}, 4096 * sizeof(Operand)},
               {gpu.upload(left), gpu.upload(right), c, kM, kN, kK, 0, 0});
    return gpu.download<Result>(c, kM * kN);
  }

  TestGpu gpu;
  const std::vector<float> a = random_integers(kM * kK, 1), b = random_integers(kK * kN, 2);
};

TEST_CASE("Triton's tensor-core products on sm_80") {
  Matmul m("sm_80");
  SUBCASE("f16, whose swizzle leaves no bank conflicts") {
    CHECK(m.run<float>("triton_matmul_f16.ptx", narrowed(m.a, to_f16), narrowed(m.b, to_f16)) == m.expected(false));
    CHECK(m.gpu.emulator.take_counts().bank_conflicts == 0);
  }
  SUBCASE("bf16") {
    CHECK(m.run<float>("triton_matmul_bf16.ptx", narrowed(m.a, to_bf16), narrowed(m.b, to_bf16)) == m.expected(true));
  }
  SUBCASE("tf32") { CHECK(m.run<float>("triton_matmul_tf32.ptx", m.a, m.b) == m.expected(false)); }
}

TEST_CASE("Triton's product with stmatrix on sm_90a") {
  Matmul m("sm_90a");
  CHECK(m.run<uint16_t>("triton_matmul_sm90.ptx", narrowed(m.a, to_f16), narrowed(m.b, to_f16)) ==
        narrowed(m.expected(false), to_f16));
}

TEST_CASE("Triton's softmax") {
  constexpr int kRows = 3, kColumns = 200;
  TestGpu gpu;
  const std::vector<float> x = random_integers(kRows * kColumns, 3);
  const CUdeviceptr out = gpu.allocate(x.size() * 4);
  gpu.launch(gpu.load(read_ptx("triton_softmax.ptx"), "softmax"), {{kRows, 1, 1}, {128, 1, 1}, 16},
             {gpu.upload(x), out, kColumns, 0, 0});
  const std::vector<float> y = gpu.download<float>(out, x.size());
  std::vector<double> sums(kRows);
  for (size_t i = 0; i < x.size(); ++i) sums[i / kColumns] += std::exp(double{x[i]});
  for (size_t i = 0; i < x.size(); ++i) CHECK(std::fabs(y[i] * sums[i / kColumns] / std::exp(double{x[i]}) - 1) < 2e-6);
}

// CUDA documents at most 4 ulp for these functions. The reference is the host's long double.
template <class T>
void check_math(const std::string& entry) {
  using Limits = std::numeric_limits<T>;
  std::vector<T> xs{0,
                    -0.0,
                    1,
                    -1,
                    2.5,
                    Limits::infinity(),
                    -Limits::infinity(),
                    Limits::quiet_NaN(),
                    Limits::max(),
                    Limits::denorm_min()};
  std::vector<T> ys(xs.size(), 3);
  std::mt19937 random(4);
  const auto draw = [&](int exponent) {
    return std::ldexp(static_cast<T>(static_cast<int32_t>(random())), exponent - 31);
  };
  for (int i = 0; i < 500; ++i) {
    // Every third is huge, so that lanes part ways at the slow reduction of sin and cos.
    xs.push_back(draw(i % 3 == 0 ? i % Limits::max_exponent : i % 12 - 5));
    ys.push_back(draw(3));
  }
  const size_t count = xs.size();
  TestGpu gpu({.threads = 2});
  const CUdeviceptr out = gpu.allocate(10 * count * sizeof(T));
  gpu.launch(gpu.load(read_ptx("nvcc_math.ptx"), entry), threads(64, 8), {gpu.upload(xs), gpu.upload(ys), out, count});
  const std::vector<T> results = gpu.download<T>(out, 10 * count);

  for (size_t i = 0; i < count; ++i) {
    const long double x = xs[i], y = ys[i];
    const std::array exact{expl(x), logl(x), log1pl(x),  erfl(x),     tanhl(x),
                           sinl(x), cosl(x), powl(x, y), fmodl(x, y), roundl(x)};
    for (size_t f = 0; f < exact.size(); ++f) {
      const T found = results[f * count + i];
      const auto expected = static_cast<T>(exact[f]);
      const T ulp = std::nextafter(std::fabs(expected), Limits::infinity()) - std::fabs(expected);
      const bool agrees =
          std::isnan(expected) ? std::isnan(found) : found == expected || std::fabs(found - exact[f]) <= 4 * ulp;
      CHECK_MESSAGE(agrees, "function ", f, " of ", xs[i], ", ", ys[i], " gave ", found, " for ", expected);
    }
  }
}

TEST_CASE("libdevice in f32") { check_math<float>("math_f32"); }
TEST_CASE("libdevice in f64") { check_math<double>("math_f64"); }

TEST_CASE("CUB's sum, scan and sort") {
  constexpr unsigned kCount = 5000, kTiles = 40;
  std::vector<int> values(kCount), sums(kCount);
  std::mt19937 random(5);
  for (int& value : values) value = static_cast<int>(random() % 200001) - 100000;
  std::partial_sum(values.begin(), values.end(), sums.begin());
  TestGpu gpu({.threads = 2});
  const std::string ptx = read_ptx("nvcc_cub.ptx");
  const CUdeviceptr in = gpu.upload(values), total = gpu.upload(std::vector{0});
  gpu.launch(gpu.load(ptx, "sum"), threads(64, 79), {in, total, kCount});
  CHECK(gpu.download<int>(total, 1)[0] == sums.back());

  const CUdeviceptr out = gpu.allocate(kCount * sizeof(int)), state = gpu.allocate((32 + kTiles) * sizeof(uint64_t));
  gpu.launch(gpu.load(ptx, "start_scan"), threads(64), {state, kTiles});
  gpu.launch(gpu.load(ptx, "scan"), threads(64, kTiles), {in, out, state, kCount});
  CHECK(gpu.download<int>(out, kCount) == sums);

  gpu.launch(gpu.load(ptx, "sort"), threads(64), {in});
  std::sort(values.begin(), values.begin() + 128);
  CHECK(gpu.download<int>(in, kCount) == values);
}

TEST_CASE("nvcc's debug build of a histogram") {
  std::vector<int> values, expected(4);
  for (int i = 0; i < 1000; ++i) {
    values.push_back(i * i % 40 - 20);
    expected[i * i % 40 / 10] += std::array{1, 10, 100, 1000}[i * i % 40 / 10];
  }
  TestGpu gpu({.threads = 2});
  const CUdeviceptr totals = gpu.upload(std::vector<int>(4));
  gpu.launch(gpu.load(read_ptx("nvcc_histogram.ptx"), "histogram"), threads(96, 3),
             {gpu.upload(values), values.size(), totals});
  CHECK(gpu.download<int>(totals, 4) == expected);
}

}  // namespace
}  // namespace heddle::testing
