#include "compiler/ops/builtin/fourier.h"

#include <bit>
#include <numbers>

#include "compiler/ops/builtin/statements.h"

namespace heddle::builtin {
namespace {

constexpr int64_t kLongestTransform = int64_t{1} << 24;
// A pass costs as much as its radix. Past the largest, the three transforms of a convolution are cheaper.
constexpr int64_t kUsualRadix = 5, kLargestRadix = 127;

// Factors of the length, one for each pass. A prime factor above kLargestRadix stays in the last.
Integers radices_of(int64_t length) {
  Integers radices;
  const auto take = [&](int64_t radix) {
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  };
  for (int64_t radix = kUsualRadix; radix > 1; --radix) take(radix);
  for (int64_t radix = kUsualRadix + 1; radix <= kLargestRadix; ++radix) take(radix);
  if (length > 1) radices.push_back(length);
  return radices;
}

// [2, count]: the points of the unit circle at `steps(n)` times 1 / `period` of a turn, clockwise unless `inverse`.
Value* unit_points(Builder& b, int64_t count, int64_t period, bool inverse, const std::function<Term(Term)>& steps) {
  return b.map({DType::F64, {2, count}}, [&](const Terms& i) {
    const Term angle = cast(steps(i[1]), DType::F64) * real((inverse ? 2 : -2) * std::numbers::pi, DType::F64) / period;
    return select(eq(i[0], 0), apply(ScalarOp::Cos, angle), apply(ScalarOp::Sin, angle));
  });
}

// What the real (0) or imaginary (1) part of a number is multiplied by, toward one part of its product with factors[n].
Term coefficient(const Value* factors, Term n, Term from, Term to) {
  const Term factor = read(factors, {floor_mod(from + to, 2), n});
  return select(gt(from, to), -factor, factor);
}

// One part of x times factors[n], where x is read at [part, position, signal].
Term complex_product(const Element& x, const Terms& i, const Value* factors, Term n) {
  return x(with(i, 0, 0)) * coefficient(factors, n, 0, i[0]) + x(with(i, 0, 1)) * coefficient(factors, n, 1, i[0]);
}

// Stockham's form, which needs no reordering. Between passes the tensor is [2, done, rest, signals]: for each r < rest,
// the transform of the `done` samples r, r + rest, r + 2 * rest and so on. A pass merges `radix` such transforms.
Value* by_passes(Builder& b, Value* x, bool inverse) {
  const Dims shape = x->shape();
  const int64_t length = shape[1].fixed();
  const Dim signals = shape[2];
  const Value* roots = unit_points(b, length, length, inverse, std::identity());
  for (int64_t done = 1; const int64_t radix : radices_of(length)) {
    const int64_t rest = length / done / radix;
    const Value* parts = reshaped(b, x, {2, done, radix, rest * signals});
    x = b.reduce({DType::F64, {2, radix, done, rest * signals}}, ReduceOp::Sum, {2, radix},
                 [&](const Terms& i, const Terms& k) {
                   const Term turns = floor_mod((i[1] * done + i[2]) * k[1], done * radix) * rest;
                   return read(parts, {k[0], i[2], k[1], i[3]}) * coefficient(roots, turns, k[0], i[0]);
                 });
    done *= radix;
  }
  return reshaped(b, x, shape);
}

// Bluestein's way. Since 2jk = j^2 + k^2 - (k - j)^2, the transform is a chirp times the convolution of the chirped
// samples with the opposite chirp. A convolution may be padded to a power of two, and done by transforms of that
// length.
Value* by_convolution(Builder& b, const Value* x, bool inverse) {
  const int64_t length = x->shape()[1].fixed();
  const auto padded = static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * length - 1));
  const ValueType wide{DType::F64, with(x->shape(), 1, padded)};
  const Value* chirp =
      unit_points(b, length, 2 * length, inverse, [&](Term n) { return floor_mod(n * n, 2 * length); });
  Value* chirped = b.map(wide, [&](const Terms& i) {
    return zero_unless(lt(i[1], length), complex_product(elements_of(x), i, chirp, i[1]));
  });
  Value* filter = b.map({DType::F64, {2, padded, 1}}, [&](const Terms& i) {
    const Term distance = minimum(i[1], padded - i[1]), value = read(chirp, {i[0], distance}) / padded;
    return zero_unless(lt(distance, length), select(eq(i[0], 0), value, -value));
  });
  const Value *spectrum = by_passes(b, chirped, false), *gains = reshaped(b, by_passes(b, filter, false), {2, padded});
  Value* filtered = b.map(wide, [&](const Terms& i) { return complex_product(elements_of(spectrum), i, gains, i[1]); });
  const Value* convolved = by_passes(b, filtered, true);
  return b.map(x->type, [&](const Terms& i) { return complex_product(elements_of(convolved), i, chirp, i[1]); });
}

}  // namespace

Value* fourier_transform(Builder& b, int64_t length, Dim signals, bool inverse, const Element& samples) {
  const Integers radices = radices_of(in_range("the transform's length", length, 1, kLongestTransform));
  Value* x = b.map({DType::F64, {2, length, signals}}, samples);
  return radices.empty() || radices.back() <= kLargestRadix ? by_passes(b, x, inverse) : by_convolution(b, x, inverse);
}

}  // namespace heddle::builtin
