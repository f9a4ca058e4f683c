// Terms and dims that depend on sizes.
#include <algorithm>
#include <array>
#include <functional>
#include <random>

#include <doctest/doctest.h>

#include "compiler/terms/bounds.h"
#include "compiler/terms/linear.h"
#include "compiler/terms/sizes.h"
#include "runtime/support/arithmetic.h"

namespace heddle {
namespace {

using I = int64_t;
// Two sizes, and then two indices.
using Point = std::array<I, 4>;

Dim batch() { return Dim::named("batch", {1, 4}); }
Dim past() { return Dim::named("past", {0, 5}); }
Dim tokens() { return Dim::named("tokens", {1, 512}); }

// Walks a term without simplifying it.
I value_at(Term term, const Point& point) {
  if (term.kind() == TermKind::Index) return point[2 + term.id()];
  if (term.kind() == TermKind::Constant) return term.value().as_int();
  if (is_size(term)) return point[term == batch() ? 0 : 1];
  std::vector<Scalar> operands;
  for (const Term operand : term.operands())
    operands.push_back(Scalar::from_int(value_at(operand, point), operand.dtype()));
  return term.kind() == TermKind::Size ? operands[0].as_int() : evaluate(term.op(), operands).as_int();
}

// A term, and the same in plain integer arithmetic.
struct SizeSample {
  Term term;
  std::function<I(const Point&)> plain;
};

// One that is positive at every size.
SizeSample random_dim(std::mt19937& random) {
  const Dim b = batch(), p = past();
  const std::array<SizeSample, 9> all = {{
      {b, [](const Point& at) { return at[0]; }},
      {b * 4, [](const Point& at) { return at[0] * 4; }},
      {b + p, [](const Point& at) { return at[0] + at[1]; }},
      {p + 1, [](const Point& at) { return at[1] + 1; }},
      {b * (b + p), [](const Point& at) { return at[0] * (at[0] + at[1]); }},
      {(p + 1) * b * 2, [](const Point& at) { return (at[1] + 1) * at[0] * 2; }},
      {ceil_div(b + p, 2), [](const Point& at) { return (at[0] + at[1] + 1) / 2; }},
      {maximum(b, p).narrowed({1, 5, 2}), [](const Point& at) { return std::max(at[0], at[1]); }},
      {4, [](const Point&) { return I{4}; }},
  }};
  return all[random() % all.size()];
}

SizeSample random_sample(std::mt19937& random, const Dims& extents, int depth) {
  if (depth == 0) {
    const int id = static_cast<int>(random() % 3);
    return id == 2 ? random_dim(random)
                   : SizeSample{index(id, extents[id]), [id](const Point& at) { return at[2 + id]; }};
  }
  const SizeSample a = random_sample(random, extents, depth - 1);
  const SizeSample b = random_sample(random, extents, static_cast<int>(random() % depth));
  const SizeSample c = random_dim(random), d = random_dim(random);
  const auto make = [&](Term term, auto plain) {
    return SizeSample{term,
                      [=](const Point& at) -> I { return plain(a.plain(at), b.plain(at), c.plain(at), d.plain(at)); }};
  };
  const Term x = a.term, y = b.term, m = c.term, n = d.term;
  switch (random() % 10) {
    case 0: return make(x * m + y, [](I p, I q, I r, I) { return p * r + q; });
    case 1: return make(x - y, [](I p, I q, I, I) { return p - q; });
    case 2: return make(x + m - 1, [](I p, I, I r, I) { return p + r - 1; });
    case 3: return make(floor_div(x, m), [](I p, I, I r, I) { return floor_div(p, r); });
    case 4: return make(floor_mod(x, m), [](I p, I, I r, I) { return floor_mod(p, r); });
    case 5: return make(select(lt(x, m), x, y), [](I p, I q, I r, I) { return p < r ? p : q; });
    case 6: return make(select(eq(x, y), m, n), [](I p, I q, I r, I s) { return p == q ? r : s; });
    case 7: return make(minimum(x, y) / m, [](I p, I q, I r, I) { return std::min(p, q) / r; });
    case 8: return make(maximum(x, m), [](I p, I, I r, I) { return std::max(p, r); });
    default:
      return make(floor_mod(floor_div(x, m), n) * m + floor_mod(x, m),
                  [](I p, I, I r, I s) { return floor_mod(p, r * s); });
  }
}

}  // namespace

TEST_CASE("arithmetic with sizes keeps its value and stays within its bounds") {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int round = 0; round < 3000; ++round) {
    const SizeSample rows = random_dim(random), columns = random_dim(random);
    const auto [term, plain] = random_sample(random, {Dim(rows.term), Dim(columns.term)}, 1 + round % 4);
    const Term lower = lower_bound(term), upper = upper_bound(term);
    INFO(to_string(term));
    for (int trial = 0; trial < 24; ++trial) {
      Point at{static_cast<I>(1 + random() % 4), static_cast<I>(random() % 6)};
      at[2] = trial % 2 == 0 ? rows.plain(at) - 1 : static_cast<I>(random() % rows.plain(at));
      at[3] = trial % 3 == 0 ? columns.plain(at) - 1 : static_cast<I>(random() % columns.plain(at));
      const I expected = plain(at);
      REQUIRE(value_at(term, at) == expected);
      REQUIRE(std::max(term.range().low, value_at(lower, at)) <= expected);
      REQUIRE(std::min(term.range().high, value_at(upper, at)) >= expected);
    }
  }
}

TEST_CASE("an offset survives any reshape of ranged dims") {
  const Dim b = batch(), keys = past() + tokens();
  const Dims shape = {b, keys, 384};
  const Terms at = indices(shape);
  const Term offset = flatten(at, shape);
  CHECK(unflatten(offset, shape) == at);
  for (const Dims& other :
       std::vector<Dims>{{b * keys, 384}, {b, keys, 12, 32}, {b, keys * 12, 32}, {b * keys * 384}, {keys, 384, b}}) {
    INFO(to_string(other));
    CHECK(flatten(unflatten(offset, other), other) == offset);
    const Term whole = index(0, element_count(other));
    CHECK(flatten(unflatten(whole, other), other) == whole);
  }
  const Term swapped = flatten({at[1], at[2], at[0]}, {keys, 384, b});
  CHECK(invert_permutation(swapped, element_count(shape), swapped) == at);
}

TEST_CASE("a ranged quotient has the range of its digit") {
  const Term i = index(0, tokens() * 12);
  CHECK(floor_div(i, tokens()).range().high == 11);
  CHECK(is_within(floor_div(i, 12), tokens()));
  CHECK_FALSE(is_within(floor_div(i, 11), tokens()));
}

TEST_CASE("dims are compared over their whole range") {
  const Dim p = past(), t = tokens();
  CHECK(minimum(p, p + t) == p);
  CHECK(same((t + 1) * (t * 2 - 1), t * t * 2 + t - 1));
  CHECK(floor_div(batch() * (p + t) * 384, batch() * 32) == (p + t) * 12);
  CHECK(is_certain(le((ceil_div(t, 2) - 1) * 2, t - 1)));
  CHECK_FALSE(same(p, t));
  CHECK_FALSE(le(p, t).as_int());
  CHECK(to_string(Dims{p + t, t - 1, t * 2}) == fmt::format("[{},tokens-1,tokens*2]", p + t));
}

TEST_CASE("a length computed in floats is a dim where nothing rounds") {
  const Term height = cast(tokens(), DType::F32);
  const auto length = [](ScalarOp op, Term value) { return as_dim(cast(apply(op, value), DType::I64)); };
  CHECK(length(ScalarOp::Floor, height * constant_like(height, 0.5)) == floor_div(tokens(), 2));
  CHECK(length(ScalarOp::Ceil, height / constant_like(height, 3)) == ceil_div(tokens(), 3));
  CHECK_FALSE(length(ScalarOp::Floor, height * constant_like(height, 0.3)));
  CHECK(as_dim(cast(tokens(), DType::I32) + 1) == tokens() + 1);
  CHECK_FALSE(as_dim(cast(tokens(), DType::U8) + 1));
  CHECK_FALSE(as_dim(cast(cast(tokens(), DType::F8E4M3), DType::I64)));
}

TEST_CASE("a u64 past the largest i64 is not a negative dim") {
  const Term huge = Scalar::from_int(INT64_MIN, DType::U64);
  CHECK_FALSE(as_dim(huge));
  CHECK(as_dim(lt(cast(tokens(), DType::U64), huge)).value_or(1) == 1);
}

}  // namespace heddle
