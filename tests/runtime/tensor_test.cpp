#include "runtime/tensor/tensor.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include <doctest/doctest.h>

#include "runtime/tensor/compare.h"
#include "runtime/tensor/random.h"

namespace heddle::testing {
namespace {

using enum DType;

std::string difference(const Tensor& actual, const Tensor& expected, Tolerance tolerance = {}) {
  return find_difference(actual, expected, tolerance).value_or("none");
}

TEST_CASE("scalar: integers wrap") {
  CHECK(Scalar::from_int(200, I8).as_int() == -56);
  CHECK(Scalar::from_int(-1, U16).as_int() == 65535);
  CHECK(Scalar::from_int(int64_t{1} << 32, I32).as_int() == 0);
  CHECK(Scalar::from_int(256, Bool).as_bool());
  CHECK(to_string(Scalar::from_int(-1, U64)) == "18446744073709551615");
  CHECK(Scalar::from_int(-1, U64).to(F32).as_float() == 0x1p64);
}

TEST_CASE("scalar: floats truncate and saturate") {
  CHECK(Scalar::from_float(-2.9, I32).as_int() == -2);
  CHECK(Scalar::from_float(300, U8).as_int() == 255);
  CHECK(Scalar::from_float(-0.5, U8).as_int() == 0);
  CHECK(Scalar::from_float(NAN, I32).as_int() == 0);
  CHECK(Scalar::from_float(0x1p63, I64).as_int() == INT64_MAX);
  CHECK(Scalar::from_float(-INFINITY, I64).as_int() == INT64_MIN);
  CHECK(Scalar::from_float(0x1p63, U64).bits() == uint64_t{1} << 63);
  CHECK(Scalar::from_float(NAN, Bool).as_bool());
}

TEST_CASE("scalar: a value just past a tie rounds up, as it wouldn't by way of a wider float") {
  constexpr int64_t kBig = int64_t{1} << 60;
  CHECK(Scalar::from_int(kBig + (kBig >> 24) + 1, F32).as_float() == 0x1.000002p60);
  CHECK(Scalar::from_int(kBig + (kBig >> 8) + 1, BF16).as_float() == 0x1.02p60);
  CHECK(Scalar::from_int(-kBig - (kBig >> 8) - 1, BF16).as_float() == -0x1.02p60);
  CHECK(Scalar::from_int(kBig + (kBig >> 8), BF16).as_float() == 0x1p60);
  CHECK(Scalar::from_float(1 + 0x1p-8 + 0x1p-40, BF16).as_float() == 0x1.02p0);
}

TEST_CASE("scalar: the extremes of every dtype survive memory") {
  for (const DType dtype : kDTypes) {
    for (const Scalar value : {Scalar::lowest(dtype), Scalar::highest(dtype)}) CHECK(Tensor::of(value).at(0) == value);
  }
  CHECK(Scalar::lowest(I16).as_int() == -32768);
  CHECK(Scalar::highest(U32).as_int() == 4294967295);
}

TEST_CASE("scalar: text") {
  CHECK(to_string(Scalar::from_float(0.1, F32)) == "0.1");
  CHECK(to_string(Scalar::from_float(2)) == "2.0");
  CHECK(to_string(Scalar::from_float(1e30, F32)) == "1e+30");
  CHECK(to_string(Scalar::lowest(F16)) == "-inf");
  CHECK(to_string(Scalar::from_bool(true)) == "true");
}

TEST_CASE("compare: the tolerance is atol + rtol * |expected|") {
  const Tolerance tolerance{.rtol = 0.25, .atol = 1};
  CHECK(difference(Tensor::of_floats({11, 5, -1}), Tensor::of_floats({8, 8, 0}), tolerance) == "none");
  CHECK(difference(Tensor::of_floats({1, 11.5, 1030, 3}).reshaped({2, 2}),
                   Tensor::of_floats({1, 8, 1000, 0}).reshaped({2, 2}), tolerance) ==
        "2 of 4 elements differ (rtol 0.25, atol 1); the worst is at [1,1]: expected 0.0, found 3.0");
  const Comparison errors = compare(Tensor::of_floats({3, 4.5, NAN}), Tensor::of_floats({3, 4, NAN}), {});
  CHECK(errors.max_error == 0.5);
  CHECK(errors.relative_l2 == doctest::Approx(0.1));
}

TEST_CASE("compare: NaN and infinities match only themselves") {
  const Tensor odd = Tensor::of_floats({NAN, INFINITY, -INFINITY, 0});
  CHECK(difference(Tensor::of_floats({-NAN, INFINITY, -INFINITY, -0.0}), odd) == "none");
  CHECK(compare(Tensor::of_floats({0, 1e38, INFINITY, NAN}), odd, {1e30, 1e30}).mismatches == 4);
}

TEST_CASE("compare: integers are exact, and types must agree") {
  CHECK(difference(Tensor::of_ints({1, INT64_MAX}), Tensor::of_ints({1, INT64_MAX - 1}), {1, 1}) ==
        "1 of 2 elements differs; the worst is at [1]: expected 9223372036854775806, found 9223372036854775807");
  CHECK(difference(Tensor::of_floats({1}), Tensor::of_floats({1, 2})) == "expected f32[2], found f32[1]");
  CHECK(difference(Tensor::of_floats({1}, F16), Tensor::of_floats({1})) == "expected f32[1], found f16[1]");
  CHECK(difference(Tensor::of_floats({1}, BF16), Tensor::of_floats({1})) == "none");
}

TEST_CASE("random: floats fill [-1, 1), and the rest are 0 or 1") {
  for (const DType dtype : kDTypes) {
    if (is_float(dtype) && is_small(dtype)) continue;
    CAPTURE(name_of(dtype));
    const std::vector<double> values = random_tensor({dtype, {20000}}, 1, "x").floats();
    const auto [least, most] = std::ranges::minmax(values);
    const double mean = std::accumulate(values.begin(), values.end(), 0.0) / 20000;
    // The mean's standard deviation is 0.004.
    CHECK(std::abs(mean - (is_float(dtype) ? 0 : 0.5)) < 0.02);
    CHECK((is_float(dtype) ? least >= -1 && least < -0.99 && most > 0.99 && most < 1 : least == 0 && most == 1));
  }
}

TEST_CASE("random: small floats take every step of a grid that they hold") {
  const auto drawn = [](DType dtype) {
    const std::vector<double> values = random_tensor({dtype, {1000}}, 1, "x").floats();
    return std::set(values.begin(), values.end());
  };
  CHECK(drawn(F4E2M1) == std::set{-1.0, -0.5, 0.0, 0.5});
  CHECK(drawn(F8E8M0) == std::set{0.0625, 0.125, 0.25, 0.5});
  for (const auto& [dtype, steps] : {std::pair{F8E4M3, 16}, {F8E5M2FNUZ, 8}, {F6E2M3, 8}, {F6E3M2, 8}}) {
    std::set<double> grid;
    for (int step = -steps; step < steps; ++step) grid.insert(static_cast<double>(step) / steps);
    CHECK(drawn(dtype) == grid);
  }
}

TEST_CASE("random: values depend on the seed and the name") {
  const TensorType type{F32, {16}};
  CHECK(random_tensor(type, 1, "x") == random_tensor(type, 1, "x"));
  CHECK(random_tensor(type, 1, "x") != random_tensor(type, 2, "x"));
  CHECK(random_tensor(type, 1, "x") != random_tensor(type, 1, "y"));
  // SplitMix64 from seed 0 starts with 0xE220A8397B1DCDAF.
  CHECK(random_tensor({F32, {}}, 0).at(0).as_float() == (static_cast<int32_t>(0xE220A839) >> 7) * 0x1p-24);
}

}  // namespace
}  // namespace heddle::testing
