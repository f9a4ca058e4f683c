#include "compiler/terms/term.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <random>

#include <doctest/doctest.h>

#include "compiler/terms/linear.h"
#include "runtime/support/arithmetic.h"

namespace heddle {
namespace {

using enum ScalarOp;

Term f32(double value) { return Scalar::from_float(value, DType::F32); }

// Walks a term over indices without simplifying it.
int64_t value_at(Term term, const Shape& point) {
  if (term.kind() == TermKind::Index) return point[term.id()];
  if (term.kind() == TermKind::Constant) return term.value().as_int();
  std::vector<Scalar> operands;
  for (const Term operand : term.operands()) {
    operands.push_back(Scalar::from_int(value_at(operand, point), operand.dtype()));
  }
  return evaluate(term.op(), operands).as_int();
}

std::vector<Shape> points_of(const Shape& extents) {
  std::vector<Shape> points;
  for (int64_t i = 0; i < extents[0]; ++i) {
    for (int64_t j = 0; j < extents[1]; ++j) points.push_back({i, j});
  }
  return points;
}

// A term, and what plain integer arithmetic gives for it at each point.
struct Sample {
  Term term;
  std::vector<int64_t> values;
};

Sample random_sample(std::mt19937& random, const Shape& extents, int depth) {
  const auto pick = [&](int count) { return static_cast<int>(random() % count); };
  const std::vector<Shape> points = points_of(extents);
  if (depth == 0) {
    const int id = pick(2);
    Sample leaf{index(id, extents[id])};
    for (const Shape& point : points) leaf.values.push_back(point[id]);
    return leaf;
  }
  const Sample a = random_sample(random, extents, depth - 1);
  const Sample b = random_sample(random, extents, pick(depth));
  const int64_t c = std::array{1, 2, 3, 4, 6, 8, 12, 24}[pick(8)], d = std::array{2, 3, 4, 6}[pick(4)];
  const auto make = [&](Term term, auto plain) {
    Sample sample{term};
    for (size_t i = 0; i < points.size(); ++i) sample.values.push_back(plain(a.values[i], b.values[i]));
    return sample;
  };
  using I = int64_t;
  const Term x = a.term, y = b.term;
  switch (pick(9)) {
    case 0: return make(x * c + y, [&](I p, I q) { return p * c + q; });
    case 1: return make(x - y * c, [&](I p, I q) { return p - q * c; });
    case 2: return make(x + (c - 5), [&](I p, I) { return p + c - 5; });
    case 3: return make(floor_div(x, c), [&](I p, I) { return floor_div(p, c); });
    case 4: return make(floor_mod(x, c), [&](I p, I) { return floor_mod(p, c); });
    case 5: return make(select(lt(x, c), x, y), [&](I p, I q) { return p < c ? p : q; });
    case 6: return make(select(le(c, x), y, x), [&](I p, I q) { return c <= p ? q : p; });
    case 7: return make(minimum(x, y) / d, [&](I p, I q) { return std::min(p, q) / d; });
    default:
      return make(floor_mod(floor_div(x, c), d) * c + floor_mod(x, c), [&](I p, I) { return floor_mod(p, c * d); });
  }
}

}  // namespace

TEST_CASE("index arithmetic keeps its value and stays in its range") {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int round = 0; round < 3000; ++round) {
    const Shape extents = {static_cast<int64_t>(1 + random() % 12), static_cast<int64_t>(1 + random() % 8)};
    const auto [term, expected] = random_sample(random, extents, 1 + round % 4);
    std::vector<int64_t> found;
    for (const Shape& point : points_of(extents)) found.push_back(value_at(term, point));
    INFO(to_string(term));
    REQUIRE(found == expected);
    REQUIRE(term.range().low <= std::ranges::min(expected));
    REQUIRE(term.range().high >= std::ranges::max(expected));
  }
}

TEST_CASE("ranges resolve division") {
  const Term i = index(0, 100), j = index(1, 8);
  CHECK(floor_div(i * 16 + j, 16) == i);
  CHECK(floor_mod(i * 16 + j, 16) == j);
  CHECK(to_string(floor_div(i * 8 + j, 32)) == "i0 // 4");
  CHECK(to_string(floor_mod(i * 8 + j, 32)) == "i0 % 4 * 8 + i1");
  CHECK(to_string(lt(i * 8 + j, 32)) == "i0 < 4");
  CHECK(lt(i * 8 + j, 800) == Term(Scalar::from_bool(true)));
}

TEST_CASE("an offset survives any reshape") {
  const Term offset = flatten(indices({6, 10, 4}), {6, 10, 4});
  for (const Dims& shape : std::vector<Dims>{{240}, {4, 60}, {5, 3, 16}, {2, 1, 3, 5, 8}, {15, 2, 2, 2, 2}}) {
    CHECK(to_string(flatten(unflatten(offset, shape), shape)) == "i0 * 40 + i1 * 4 + i2");
  }
}

TEST_CASE("data that may wrap is not simplified as an index") {
  const Term x = read(0, DType::I64, {});
  CHECK(to_string(floor_div(x * 4, 4)) == "x0[] * 4 // 4");
  CHECK(to_string(floor_div(checked(x, 10) * 4, 4)) == "check0(x0[] < 10)");
}

TEST_CASE("only exact float identities apply") {
  const Term x = read(0, DType::F32, {});
  CHECK(x * f32(1) == x);
  CHECK(x + f32(-0.0) == x);
  CHECK(to_string(x + f32(0)) == "x0[] + 0.0");
  CHECK(to_string(x * f32(0)) == "x0[] * 0.0");
  CHECK(to_string(x / f32(4)) == "x0[] * 0.25");
  CHECK(to_string(x / f32(3)) == "x0[] / 3.0");
  CHECK(to_string(eq(x, x)) == "x0[] == x0[]");
  CHECK(to_string(cast(cast(x, DType::F16), DType::F16)) == "f32(f16(x0[]))");
  CHECK(to_string(cast(cast(x, DType::I32), DType::F32)) == "f32(i32(x0[]))");
}

TEST_CASE("awkward scalars have the documented results") {
  constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
  const auto result = [](ScalarOp op, Term a, Term b) { return to_string(apply(op, a, b)); };
  CHECK(result(Div, -7, 2) == "-3");
  CHECK(result(FloorDiv, -7, 2) == "-4");
  CHECK(result(Rem, -7, 2) == "-1");
  CHECK(result(FloorMod, 7, -2) == "-1");
  CHECK(result(Div, 7, 0) == "0");
  CHECK(apply(Div, kLowest, -1) == Term(kLowest));
  CHECK(result(Shl, 1, 64) == "0");
  CHECK(result(Shr, -5, 100) == "-1");
  CHECK(result(Pow, -3, 5) == "-243");
  CHECK(result(Pow, 2, -1) == "0");
  CHECK(result(Pow, -1, -3) == "-1");
  CHECK(result(FloorMod, f32(-7), f32(2)) == "1.0");
  CHECK(result(Max, f32(NAN), f32(1)) == "nan");
  CHECK(result(Min, f32(0), f32(-0.0)) == "-0.0");
  CHECK(result(Max, f32(-0.0), f32(0)) == "0.0");
}

TEST_CASE("a permutation is told from other offsets, and inverted") {
  const Term i = index(0, 6), j = index(1, 4);
  CHECK_FALSE(is_permutation(i * 5 + j, 24));
  CHECK_FALSE(is_permutation(i * 4, 24));
  CHECK_FALSE(is_permutation(floor_mod(i, 2) * 4 + j, 8));
  for (const Term offset : {i * 4 + j, j * 6 + i, floor_mod(i, 2) * 12 + j * 3 + floor_div(i, 2)}) {
    const Term position = index(2, 24);
    const auto inverse = invert_permutation(offset, 24, position);
    REQUIRE(inverse.has_value());
    CHECK(substitute(offset, *inverse) == position);
  }
}

TEST_CASE("substitution replaces each index once") {
  const Term i = index(0, 4), j = index(1, 4);
  CHECK(substitute(i * 4 + j, {j, i}) == j * 4 + i);
  CHECK(substitute(select(lt(i, 2), j, i), {Term(0), i}) == i);
}

}  // namespace heddle
