#include "runtime/tensor/compare.h"

#include <algorithm>
#include <cmath>

#include "runtime/support/error.h"

namespace heddle {
namespace {

// Exact even where the integers don't fit a double.
double integer_distance(Scalar a, Scalar b) {
  const bool less = a.dtype() == DType::U64 ? a.bits() < b.bits() : a.as_int() < b.as_int();
  return static_cast<double>(less ? b.bits() - a.bits() : a.bits() - b.bits());
}

}  // namespace

Shape index_of(int64_t offset, const Shape& shape) {
  Shape index = strides_of(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) index[axis] = offset / index[axis] % shape[axis];
  return index;
}

Tolerance default_tolerance(DType dtype) {
  // A small float's next value is up to twice as large, so a tolerance that let it pass would hide a wrong rounding.
  if (is_small(dtype)) return {0, 0};
  return is_half(dtype) ? Tolerance{1e-2, 1e-2} : Tolerance{};
}

Comparison compare(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  const bool floats = is_float(actual.dtype()) && is_float(expected.dtype());
  HEDDLE_ASSERT(actual.shape() == expected.shape() && (floats || widened(actual.dtype()) == widened(expected.dtype())));
  Comparison result;
  double worst_excess = 0;
  long double error_squares = 0, expected_squares = 0;
  for (int64_t i = 0, count = actual.size(); i < count; ++i) {
    const Scalar found = actual.at(i), wanted = expected.at(i);
    const double a = found.as_float(), e = wanted.as_float();
    double error = INFINITY, allowed = 0;
    if (std::isfinite(a) && std::isfinite(e)) {
      error = floats ? std::abs(a - e) : integer_distance(found, wanted);
      if (floats) allowed = tolerance.atol + tolerance.rtol * std::abs(e);
      expected_squares += static_cast<long double>(e) * e;
    } else if (a == e || (std::isnan(a) && std::isnan(e))) {
      continue;
    }
    error_squares += static_cast<long double>(error) * error;
    result.max_error = std::max(result.max_error, error);
    if (error > allowed) ++result.mismatches;
    if (error - allowed > worst_excess) {
      worst_excess = error - allowed;
      result.worst = i;
    }
  }
  if (error_squares > 0) result.relative_l2 = static_cast<double>(std::sqrt(error_squares / expected_squares));
  return result;
}

std::optional<std::string> find_difference(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  if (actual.shape() != expected.shape() ||
      (actual.dtype() != expected.dtype() && numpy_dtype(actual.dtype()) != expected.dtype())) {
    return fmt::format("expected {}, found {}", to_string(expected.type()), to_string(actual.type()));
  }
  const Comparison result = compare(actual, expected, tolerance);
  if (result.mismatches == 0) return std::nullopt;
  return fmt::format("{} of {} elements differ{}{}; the worst is at {}: expected {}, found {}", result.mismatches,
                     actual.size(), result.mismatches == 1 ? "s" : "",
                     is_float(actual.dtype()) ? fmt::format(" (rtol {}, atol {})", tolerance.rtol, tolerance.atol) : "",
                     to_string(index_of(result.worst, actual.shape())), to_string(expected.at(result.worst)),
                     to_string(actual.at(result.worst)));
}

}  // namespace heddle
