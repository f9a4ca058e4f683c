#include <cmath>
#include <cstring>
#include <numeric>

#include "tests/codegen/gpu_trials.h"

namespace heddle::testing {
namespace {

// Every value of a half float.
Tensor all_values(DType dtype) {
  std::vector<uint16_t> bits(1 << 16);
  std::iota(bits.begin(), bits.end(), 0);
  Tensor tensor({dtype, {std::ssize(bits)}});
  std::memcpy(tensor.mutable_data(), bits.data(), tensor.type().bytes());
  return tensor;
}

// The result must be what some number within that relative error of the true one rounds to.
void check_everywhere(DType dtype, std::string_view expression, double (*function)(double), double error = 0x1p-15) {
  const Tensor x = all_values(dtype);
  const std::string graph = compute_graph({"x: " + to_string(x.type())}, {fmt::format("y[i] = {}", expression)});
  const Tensor y = run(graph, {.device = "emu", .inputs = {{"x", x}}}).outputs[0];
  REQUIRE(y.dtype() == dtype);
  const auto rounded = [&](double value) { return Scalar::from_float(value, dtype).as_float(); };
  for (int64_t i = 0; i < x.type().size(); ++i) {
    const double expected = function(x.at(i).as_float()), found = y.at(i).as_float();
    const bool is_right = std::isnan(expected) ? std::isnan(found)
                                               : std::signbit(found) == std::signbit(expected) &&
                                                     (found == rounded(expected * (1 - error)) ||
                                                      found == rounded(expected * (1 + error)));
    if (!is_right) FAIL(expression, " of ", x.at(i).as_float(), ": expected ", expected, ", found ", found);
  }
}

TEST_CASE("a GPU's short exp, erf and sigmoid are right for every half float") {
  for (const DType dtype : {DType::F16, DType::BF16}) {
    check_everywhere(dtype, "exp(x[i])", [](double x) { return std::exp(x); });
    check_everywhere(dtype, "erf(x[i])", [](double x) { return std::erf(x); });
    check_everywhere(dtype, "exp(-abs(x[i])) / (1 + exp(-abs(x[i])))",
                     [](double x) { return 1 / (1 + std::exp(std::abs(x))); });
  }
}

TEST_CASE("a GPU's tanh is the hardware's only where a bf16 hides its error") {
  const auto tanh = [](double x) { return std::tanh(x); };
  check_everywhere(DType::F16, "tanh(x[i])", tanh);
  check_everywhere(DType::BF16, "tanh(x[i])", tanh, 0x1p-11);
  const auto is_coarse = [](const std::string& dtype, const std::string& expression) {
    return count_of(ptx_of(compute_graph({"x: " + dtype + "[8]"}, {"y[i] = " + expression})), "tanh.approx") > 0;
  };
  CHECK(is_coarse("bf16", "-x[i] * tanh(3 * x[i])"));
  CHECK(!is_coarse("f16", "tanh(x[i])"));
  CHECK(!is_coarse("bf16", "x[i] * (1 + tanh(x[i]))"));
  CHECK(!is_coarse("bf16", "tanh(x[i]) * tanh(2 * x[i])"));
}

TEST_CASE("a GPU shortens math only for half-float results, and no division but a sigmoid's") {
  const auto is_short = [](const std::string& dtype, const std::string& expression) {
    const std::string graph = compute_graph({"x: " + dtype + "[8]", "z: " + dtype + "[8]"}, {"y[i] = " + expression});
    return count_of(ptx_of(graph), "div.full") > 0;
  };
  CHECK(is_short("f16", "z[i] * sigmoid(x[i])"));
  CHECK(!is_short("f32", "z[i] * sigmoid(x[i])"));
  CHECK(!is_short("f16", "floor(z[i] / (x[i] + 1))"));
}

}  // namespace
}  // namespace heddle::testing
