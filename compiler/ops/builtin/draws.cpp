// Random ops. They use only arithmetic that IEEE rounds exactly, and no math library, so every device draws the same
// bits.
#include <bit>
#include <cmath>
#include <numbers>

#include "compiler/builder/random.h"
#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/statements.h"

namespace heddle::builtin {
namespace {

Term f32(double value) { return real(value, DType::F32); }

// A whole `seed` means what --seed does.
RandomKey key_with_seed(Expansion& e) {
  RandomKey key = key_of(e);
  if (const auto* seed = std::get_if<int64_t>(&e.attribute("seed"))) key.seed = Scalar::from_int(*seed).to(DType::U64);
  if (const auto* seed = std::get_if<double>(&e.attribute("seed"))) {
    const bool is_whole = std::abs(*seed) < 0x1p63 && *seed == std::trunc(*seed);
    key.seed = Scalar::from_int(is_whole ? static_cast<int64_t>(*seed) : std::bit_cast<int64_t>(*seed)).to(DType::U64);
  }
  return key;
}

Term top_bits(Term word, int bits, DType dtype) { return cast(apply(ScalarOp::Shr, word, 32 - bits), dtype); }

// In [0, 1), and exact in the dtype, so that no rounding makes it 1.
Term uniform(Term word, DType dtype) {
  const int bits = std::min(32, facts_of(dtype).significand_bits);
  return top_bits(word, bits, widened(dtype)) * real(std::ldexp(1, -bits), widened(dtype));
}

// An f32 in (0, 1).
Term open_uniform(Term word) { return (top_bits(word, 23, DType::F32) + f32(0.5)) * f32(0x1p-23); }

Term polynomial(Term x, std::initializer_list<double> coefficients) {
  Term sum;
  for (const double coefficient : coefficients) sum = sum ? sum * x + f32(coefficient) : f32(coefficient);
  return sum;
}

// For an f32 from 2^-32 to 2^31. Halvings bring it near 1, where ln x = 2 atanh((x - 1) / (x + 1)).
Term logarithm(Term x) {
  Term exponent = f32(-32);
  x = x * f32(0x1p32);
  for (int shift = 32; shift > 0; shift /= 2) {
    const Term is_large = ge(x, f32(std::ldexp(std::numbers::sqrt2, shift - 1)));
    x = x * select(is_large, f32(std::ldexp(1, -shift)), f32(1));
    exponent = exponent + select(is_large, f32(shift), f32(0));
  }
  const Term t = (x - f32(1)) / (x + f32(1));
  return exponent * f32(std::numbers::ln2) + t * polynomial(square(t), {2. / 9, 2. / 7, 2. / 5, 2. / 3, 2});
}

// Box and Muller's, with the sine of half a turn, which is distributed as that of a whole one is.
Term normal(const RandomKey& key, Term n) {
  const Term radius = apply(ScalarOp::Sqrt, f32(-2) * logarithm(open_uniform(random_word(key, 2 * n))));
  const Term angle = (open_uniform(random_word(key, 2 * n + 1)) - f32(0.5)) * f32(std::numbers::pi);
  return radius * (angle * polynomial(square(angle), {-1. / 39916800, 1. / 362880, -1. / 5040, 1. / 120, -1. / 6, 1}));
}

DType chosen_dtype(const Expansion& e) { return e.has("dtype") ? e.get<DType>("dtype") : e.input(0)->dtype(); }

ValueType drawn_type(const Expansion& e) {
  const ValueType type{chosen_dtype(e),
                       e.op().inputs.empty() ? dims_of(e.get<Integers>("shape")) : e.input(0)->shape()};
  if (!is_float(type.dtype)) fail_input("expected 'dtype' to be a float, found {}", name_of(type.dtype));
  if (is_small(type.dtype)) fail_input("expected 'dtype' to have 16 bits or more, found {}", name_of(type.dtype));
  return type;
}

void random_uniform(Expansion& e) {
  const ValueType type = drawn_type(e);
  e.set_output(0, e.map(type, [&](const Terms& i) {
    const Term u = uniform(random_word(key_with_seed(e), flatten(i, type.shape)), type.dtype);
    return number(e, "low", u) + (number(e, "high", u) - number(e, "low", u)) * u;
  }));
}

void random_normal(Expansion& e) {
  const ValueType type = drawn_type(e);
  e.set_output(0, e.map(type, [&](const Terms& i) {
    const Term z = cast(normal(key_with_seed(e), flatten(i, type.shape)), widened(type.dtype));
    return number(e, "mean", z) + number(e, "scale", z) * z;
  }));
}

void bernoulli(Expansion& e) {
  const Value* p = e.input(0);
  e.set_output(0, e.map({chosen_dtype(e), p->shape()}, [&](const Terms& i) {
    return lt(uniform(random_word(key_with_seed(e), flatten(i, p->shape())), widened(p->dtype())), read(p, i));
  }));
}

// The largest of the logits, each with Gumbel's noise added, is a draw from their softmax.
Value* draw_one_class(Expansion& e, const Value* logits) {
  const DType wide = widened(logits->dtype());
  const Value* scores = e.map({wide, logits->shape()}, [&](const Terms& i) {
    const Term u = open_uniform(random_word(key_with_seed(e), flatten(i, logits->shape())));
    return read(logits, i) - cast(logarithm(-logarithm(u)), wide);
  });
  return extreme_position(e, ReduceOp::Max, scores, 1, false);
}

// For an f64 from -64 to 0, as the 256th power of exp(x / 256).
Term exponential(Term x) {
  constexpr int kSquarings = 8, kTerms = 9;
  const Term small = x * constant_like(x, 1.0 / (1 << kSquarings));
  Term result = constant_like(x, 1);
  for (int n = kTerms; n > 0; --n) result = result * small * constant_like(x, 1.0 / n) + 1;
  for (int n = 0; n < kSquarings; ++n) result = square(result);
  return result;
}

// That noise would cost samples times classes. Here the classes' weights are laid end to end once, and a binary search
// finds the class on which each uniform number falls.
Value* draw_classes(Expansion& e, const Value* logits, int64_t samples) {
  const Dim last = logits->shape()[1] - 1;
  const Value* max = reduce_axes(e, ReduceOp::Max, logits->type, {1}, [&](const Terms& i) { return read(logits, i); });
  // As whole numbers the weights have the same sums in any order, so every device draws the same classes.
  Term unit = real(0x1p62, DType::F64);
  for (int bit = 0; last.high() >> bit > 0; ++bit) {
    unit = select(ge(last, int64_t{1} << bit), real(std::ldexp(1, 61 - bit), DType::F64), unit);
  }
  Value* weights = e.map({DType::I64, logits->shape()}, [&](const Terms& i) {
    const Term logit = cast(read(logits, i), DType::F64), top = cast(read_broadcast(max, i), DType::F64);
    const Term gap = select(eq(logit, top), real(0, DType::F64), logit - top);
    return zero_unless(ge(gap, -64), exponential(gap) * unit);
  });
  const Value* ends = swept(e, {.kind = Sweep::Kind::Scan, .op = ReduceOp::Sum}, {weights}, 1, 2, weights->type);
  const Dims shape = {logits->shape()[0], samples};
  const Value* points = e.map({DType::F64, shape}, [&](const Terms& i) {
    return uniform(random_word(key_with_seed(e), flatten(i, shape)), DType::F64) *
           cast(read(ends, {i[0], last}), DType::F64);
  });
  Value* classes = filled(e, shape, Scalar::from_int(0));
  for (auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(last.high())); step > 0; step /= 2) {
    classes = e.map(classes->type, [&](const Terms& i) {
      const Term next = clamp(read(classes, i) + step, 1, last);
      const Term is_passed = le(cast(read(ends, {i[0], next - 1}), DType::F64), read(points, i));
      return select(eq(last, 0), 0, select(is_passed, next, read(classes, i)));
    });
  }
  return classes;
}

void multinomial(Expansion& e) {
  const Value* logits = of_rank(e, 0, 2);
  const DType dtype = chosen_dtype(e);
  if (dtype != DType::I32 && dtype != DType::I64)
    fail_input("expected 'dtype' to be i32 or i64, found {}", name_of(dtype));
  const int64_t samples = count(e, "sample_size");
  in_range(e, "the number of classes", logits->shape()[1], 1);
  e.set_output(0, converted(e, samples == 1 ? draw_one_class(e, logits) : draw_classes(e, logits, samples), dtype));
}

bool is_always_zero(Expansion& e, size_t input) {
  return e.input(input)->is_const && !known_scalar(e, input).as_bool();
}

void dropout(Expansion& e) {
  Value* x = e.input(0);
  if (e.input(2) == nullptr || is_always_zero(e, 2) || (e.input(1) != nullptr && is_always_zero(e, 1))) {
    e.set_output(0, x);
    if (e.output_count(1) != 0) e.set_output(1, filled(e, x->shape(), Scalar::from_bool(true)));
    return;
  }
  if (e.input(1) != nullptr && e.input(1)->is_const) {
    const Scalar given = known_scalar(e, 1);
    if (!(given.as_float() >= 0 && given.as_float() < 1))
      fail_input("expected a 'ratio' in [0, 1), found {}", to_string(given));
  }
  const DType wide = widened(x->dtype());
  const Term ratio =
      zero_unless(read_scalar(e, 2), e.input(1) != nullptr ? cast(read_scalar(e, 1), wide) : real(0.5, wide));
  Value* mask = e.map({DType::Bool, x->shape()}, [&](const Terms& i) {
    return ge(uniform(random_word(key_with_seed(e), flatten(i, x->shape())), wide), ratio);
  });
  const Term scale = real(1, wide) / (real(1, wide) - ratio);
  e.set_output(0, e.map(x->type, [&](const Terms& i) { return read(x, i) * zero_unless(read(mask, i), scale); }));
  e.set_output(1, mask);
}

constexpr Definition kDrawOps[] = {
    {"RandomUniform", "-> output; shape!:i64[] dtype:dtype=f32 low=0.0 high=1.0 seed:f32",
     "Numbers drawn evenly from low to high.", random_uniform},
    {"RandomUniformLike", "input -> output; dtype:dtype low=0.0 high=1.0 seed:f32",
     "RandomUniform, with another tensor's shape and by default its dtype.", random_uniform},
    {"RandomNormal", "-> output; shape!:i64[] dtype:dtype=f32 mean=0.0 scale=1.0 seed:f32",
     "Numbers drawn from a normal distribution.", random_normal},
    {"RandomNormalLike", "input -> output; dtype:dtype mean=0.0 scale=1.0 seed:f32",
     "RandomNormal, with another tensor's shape and by default its dtype.", random_normal},
    {"Bernoulli", "input:float -> output; dtype:dtype seed:f32", "1 with each element's probability, else 0.",
     bernoulli},
    {"Multinomial", "input:float -> output; dtype:dtype=i32 sample_size=1 seed:f32",
     "Classes drawn, with replacement, from the softmax of each row of logits.", multinomial},
    {"Dropout", "data:float ratio?:float training_mode?:bool -> output mask?; seed:i64",
     "In training mode, zeroes each element with the probability ratio and scales up the rest. Else the identity.",
     dropout},
};

}  // namespace

void add_draws(Registry& registry) { add_all(registry, kDrawOps); }

}  // namespace heddle::builtin
