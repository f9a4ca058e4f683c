#include "tests/codegen/ranged.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <random>

#include "compiler/eval/evaluator.h"
#include "compiler/frontend/json/reader.h"
#include "runtime/support/text.h"
#include "tests/codegen/ptxas.h"

namespace heddle::testing {
namespace {

using Tensors = std::vector<Tensor>;

std::optional<Tensors> expected_at(std::string_view json, const Point& point, const std::vector<NamedTensor>& inputs,
                                   const Trial& trial) {
  Ranges fixed;
  for (const auto& [name, value] : point) fixed[name] = {value, value};
  try {
    Compilation reference = compile(json, trial, request_with(fixed));
    Tensors tensors;
    for (const NamedTensor& input : inputs) tensors.push_back(input.tensor);
    return evaluate(reference.for_reference(), tensors);
  } catch (const InputError&) {
    return std::nullopt;
  } catch (const RunError&) {
    return std::nullopt;
  }
}

Tolerance rounding_of(const Tensor& expected, Precision precision) {
  if (!is_float(expected.dtype())) return {0, 0};
  double largest = 1;
  for (const double value : expected.floats()) largest = std::max(largest, std::isfinite(value) ? std::abs(value) : 0);
  const double step = is_half(expected.dtype()) || precision != Precision::F32 ? 0x1p-6 : 0x1p-14;
  return {.rtol = 0, .atol = largest * step};
}

// Nothing if the step fails, which `failure` then explains.
std::optional<std::vector<NamedTensor>> step_on(Session& session, const std::vector<NamedTensor>& inputs,
                                                std::string& failure) {
  try {
    for (const auto& [name, tensor] : inputs) session.set_input(name, tensor);
    session.step();
    return session.outputs();
  } catch (const InputError& error) {
    failure = error.message;
  } catch (const RunError& error) {
    failure = error.message;
  }
  return std::nullopt;
}

std::string difference_of(std::string_view json, const Ranges& ranges, const std::vector<Point>& points,
                          const Trial& trial, uint64_t seed) {
  const Program program = compile(json, trial, request_with(ranges)).program();
  if (!program.is_for_cpu()) check_with_ptxas(program);
  const Device device = find_device(trial.device, trial.threads);
  std::optional<Session> session(std::in_place, program, device);

  Point top;
  for (const auto& [name, range] : ranges) top[name] = range.high;
  std::vector<NamedTensor> poison = coarse_inputs(json, top, seed);
  for (auto& [name, tensor] : poison) {
    for (int64_t i = 0; is_float(tensor.dtype()) && i < tensor.size(); ++i)
      tensor.set(i, Scalar::from_float(std::numeric_limits<double>::quiet_NaN()));
  }
  std::string failure;
  if (!step_on(*session, poison, failure)) session.emplace(program, device);

  for (const Point& point : points) {
    const std::string at =
        join(point, ", ", [](const auto& dim) { return fmt::format("{}={}", dim.first, dim.second); });
    const std::vector<NamedTensor> inputs = coarse_inputs(json, point, ++seed);
    const std::optional<Tensors> expected = expected_at(json, point, inputs, trial);
    const auto outputs = step_on(*session, inputs, failure);
    if (!outputs) session.emplace(program, device);
    if (!expected) continue;
    if (!outputs) return fmt::format("at {}: {}", at, failure);
    for (size_t i = 0; const auto& [name, actual] : *outputs) {
      const Tensor& wanted = (*expected)[i++];
      const Tolerance tolerance = trial.tolerance.value_or(rounding_of(wanted, trial.precision));
      if (const auto found = find_difference(actual, wanted, tolerance))
        return fmt::format("at {}: {}: {}", at, name, *found);
    }
  }
  return "";
}

}  // namespace

CompileRequest request_with(const Ranges& ranges) {
  CompileRequest request;
  request.bindings.dims = ranges;
  return request;
}

std::vector<NamedTensor> coarse_inputs(std::string_view json, const Point& point, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<NamedTensor> inputs;
  for (const InputSpec& input : parse_document(json).inputs) {
    if (input.name.starts_with("const ")) continue;
    TensorType type{input.type.dtype};
    for (const auto& dim : input.type.dims)
      type.shape.push_back(dim.index() == 0 ? std::get<int64_t>(dim) : point.at(std::get<std::string>(dim)));
    Tensor& tensor = inputs.emplace_back(NamedTensor{input.name, Tensor(type)}).tensor;
    for (int64_t i = 0; i < tensor.size(); ++i)
      tensor.set(i, Scalar::from_float(static_cast<double>(random() % 17) / 2 - 4));
  }
  return inputs;
}

std::string difference_at(std::string_view json, const Ranges& ranges, const std::vector<Point>& points,
                          const Trial& trial, uint64_t seed) {
  try {
    return difference_of(json, ranges, points, trial, seed);
  } catch (const Error& error) {
    return error.message;
  }
}

std::string difference_over_range(std::string_view json, const Ranges& ranges, const Trial& trial, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<Point> points(5);
  for (const auto& [name, range] : ranges) {
    const auto any = [&] { return range.low + static_cast<int64_t>(random() % (range.high - range.low + 1)); };
    points[0][name] = std::min(any() | 1, range.high);
    points[1][name] = std::clamp<int64_t>(1, range.low, range.high);
    points[2][name] = range.high;
    points[3][name] = random() % 3 == 0 ? any() : range.low;
    points[4][name] = any();
  }
  return difference_at(json, ranges, points, trial, seed);
}

}  // namespace heddle::testing
