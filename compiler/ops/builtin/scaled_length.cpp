#include "compiler/ops/builtin/scaled_length.h"

#include <cmath>
#include <optional>

#include "compiler/ops/builtin/shape_operands.h"
#include "compiler/terms/linear.h"
#include "runtime/support/arithmetic.h"

namespace heddle::builtin {
namespace {

constexpr int64_t kLargestDenominator = 1 << 16;
constexpr int64_t kMostTried = 1 << 24;

struct Fraction {
  int64_t numerator, denominator;
};

// The simplest one that rounds to the scale.
std::optional<Fraction> fraction_near(double scale) {
  for (int64_t denominator = 1; denominator <= kLargestDenominator; ++denominator) {
    const double numerator = std::round(scale * static_cast<double>(denominator));
    if (static_cast<float>(numerator / static_cast<double>(denominator)) == scale) {
      return Fraction{static_cast<int64_t>(numerator), denominator};
    }
  }
  return std::nullopt;
}

// Tries each value that the length can have.
bool gives_every_length(Fraction fraction, Dim length, double scale) {
  const int64_t step = known_divisor(length);
  if ((length.high() - length.low()) / step > kMostTried) return false;
  for (int64_t n = round_up(length.low(), step); n <= length.high(); n += step) {
    const auto scaled = static_cast<int64_t>(static_cast<float>(static_cast<double>(n) * scale));
    const int64_t rest = n * fraction.numerator - scaled * fraction.denominator;
    if (rest < 0 || rest >= fraction.denominator) return false;
  }
  return true;
}

std::optional<Dim> as_fraction_of(Dim length, double scale) {
  if (static_cast<double>(length.high()) * scale * 2 * kLargestDenominator > kLargestBounded) return std::nullopt;
  const std::optional<Fraction> fraction = fraction_near(scale);
  if (!fraction || !gives_every_length(*fraction, length, scale)) return std::nullopt;
  return floor_div(length * fraction->numerator, fraction->denominator);
}

}  // namespace

Dim scaled_length(Builder& b, Dim length, Term scale) {
  if (!length.is_fixed() && scale.kind() == TermKind::Constant) {
    if (const std::optional<Dim> dim = as_fraction_of(length, scale.value().as_float())) return *dim;
  }
  return truncated_length(b, select(gt(scale, 0), cast(cast(length, DType::F64) * scale, DType::F32), -1));
}

Dim truncated_length(Builder& b, Term length) {
  if (length.kind() == TermKind::Constant && !(length.value().as_float() <= kMaxElements)) {
    fail_input("a resized dim of {} is too large", length.value().as_float());
  }
  return to_length(b, "a resized dim", length);
}

}  // namespace heddle::builtin
