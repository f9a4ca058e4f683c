// Floating-point arithmetic. An approximate instruction gives the host's best result, which is within PTX's bound.
#include <cmath>
#include <functional>

#include "runtime/emulator/decode/formats.h"
#include "runtime/emulator/decode/opcodes.h"

namespace heddle::emulator {
namespace {

using Operands = std::vector<Value>;
// Computes one element from working values. Its last op is the one that rounds.
using Compute = Value (*)(Decoder& d, const Operands& x, const Type& element);

// A second type, as in add.f32.f16, is that of every operand but the last.
Type take_leading_type(Decoder& d, const Type& type) {
  if (d.last_type() == nullptr || type.name != "f32" || !is_among(d.mnemonic(), "add sub fma")) return type;
  d.need_capability(100);
  return d.take_type("f16 bf16");
}

void decode_arithmetic(Decoder& d, std::string_view types, int operand_count, Compute compute) {
  const Type& type = d.take_type(types);
  const Type leading_type = take_leading_type(d, type);
  const Type& element = type.element();
  const Rounding rounding = take_rounding(d).value_or(Rounding::Nearest);
  if (element.bits == 16 && rounding != Rounding::Nearest) d.lacks();
  const bool flushes = d.take("ftz");
  const std::string_view limits = take_clamp(d);

  std::vector<Operands> by_element(type.bits / element.bits);
  for (int operand = 1; operand <= operand_count; ++operand) {
    const std::vector<Value> values = read_elements(d, operand, operand < operand_count ? leading_type : type, flushes);
    for (size_t i = 0; i < values.size(); ++i) by_element[i].push_back(values[i]);
  }
  std::vector<Value> results;
  for (const Operands& operands : by_element) {
    const Value working = compute(d, operands, element);
    round_last_op(d, rounding);
    const Value bits = from_working(d, clamp(d, working, limits), element);
    results.push_back(flushes ? flush(d, bits, element) : bits);
  }
  d.write(0, type, d.join(results, element.bits));
}

template <class Function>
Value compute_binary(Decoder& d, const Operands& x, const Type&) {
  return d.map_float(Function(), x[0], x[1]);
}

template <class Function>
void decode_binary(Decoder& d) {
  decode_arithmetic(d, kFloatTypes, 2, compute_binary<Function>);
}

// The product of two 16-bit floats is exact in a double. The sum is rounded to odd, so that it can be rounded again.
double fma_to_odd(float a, float b, float c) {
  const double product = double{a} * b;
  const double sum = product + c;
  const double part = sum - product;
  const double error = (product - (sum - part)) + (c - part);
  const auto bits = std::bit_cast<uint64_t>(sum);
  if (!std::isfinite(sum) || error == 0 || (bits & 1) != 0) return sum;
  return std::bit_cast<double>((error > 0) == (sum > 0) ? bits + 1 : bits - 1);
}

void decode_fma(Decoder& d) {
  decode_arithmetic(d, kFloatTypes, 3, [](Decoder& d, const Operands& x, const Type& element) {
    if (element.bits == 16) {
      return d.map_scalar([](float a, float b, float c) { return fma_to_odd(a, b, c); }, x[0], x[1], x[2]);
    }
    return d.map_float([](auto a, auto b, auto c) { return std::fma(a, b, c); }, x[0], x[1], x[2]);
  });
}

void decode_div(Decoder& d) {
  if (d.take_any("approx full") != "approx") return decode_arithmetic(d, "f32 f64", 2, compute_binary<std::divides<>>);
  // It multiplies by a reciprocal, which is zero when it would be subnormal.
  decode_arithmetic(d, "f32", 2, [](Decoder& d, const Operands& x, const Type&) {
    return d.map([](float a, float b) { return std::fabs(b) > 0x1p126F ? a * std::copysign(0.0F, b) : a / b; }, x[0],
                 x[1]);
  });
}

Value reciprocal(Decoder& d, const Operands& x, const Type&) {
  return d.map_float([](auto a) { return 1 / a; }, x[0]);
}

Value square_root(Decoder& d, const Operands& x, const Type&) {
  return x[0].wide ? d.map_scalar([](double a) { return std::sqrt(a); }, x[0])
                   : d.map_scalar([](float a) { return std::sqrt(a); }, x[0]);
}

Value reciprocal_root(Decoder& d, const Operands& x, const Type&) {
  return d.map_scalar([](double a) { return 1 / std::sqrt(a); }, to_double(d, x[0]));
}

// rcp and rsqrt. With .approx.ftz.f64 they see and give only the upper 32 bits, as a seed for Newton's method.
template <Compute kCompute>
void decode_reciprocal(Decoder& d) {
  if (!d.take("approx") || !d.last_type()->is_wide() || !d.take("ftz")) {
    return decode_arithmetic(d, "f32 f64", 1, kCompute);
  }
  const Type& type = d.take_type("f64");
  const auto coarsen = [&](Value value) {
    const auto upper = [](double a) { return a == a ? std::bit_cast<uint64_t>(a) >> 32 << 32 : 0x7FFFFFFF00000000; };
    return flush(d, d.map_scalar(upper, value), type);
  };
  d.write(0, type, coarsen(kCompute(d, {coarsen(d.read(1, type))}, type)));
}

void decode_sqrt(Decoder& d) { decode_arithmetic(d, d.take("approx") ? "f32" : "f32 f64", 1, square_root); }

template <float (*kFunction)(float)>
void decode_approximation(Decoder& d) {
  d.need_any("approx");
  decode_arithmetic(d, is_among(d.mnemonic(), "ex2 tanh") ? "f32 f16 f16x2 bf16 bf16x2" : "f32", 1,
                    [](Decoder& d, const Operands& x, const Type&) {
                      return d.map_scalar([](float a) { return kFunction(a); }, x[0]);
                    });
}

// A NaN loses to a number, and -0 is less than +0.
template <bool kMaximum>
Value extremum(Decoder& d, Value a, Value b) {
  const auto choose = []<class T>(T x, T y) -> T {
    const auto x_bits = std::bit_cast<Stored<T>>(x);
    const auto y_bits = std::bit_cast<Stored<T>>(y);
    const T of_equals = std::bit_cast<T>(kMaximum ? x_bits & y_bits : x_bits | y_bits);
    return x == y ? of_equals : (kMaximum ? x > y : x < y) || std::isnan(y) ? x : y;
  };
  return d.map_float(choose, a, b);
}

template <bool kMaximum, bool kKeepsNan>
Value compute_extremum(Decoder& d, const Operands& x, const Type&) {
  Value result = x[0];
  for (size_t i = 1; i < x.size(); ++i) result = extremum<kMaximum>(d, result, x[i]);
  if (!kKeepsNan) return result;
  for (const Value operand : x)
    result = d.map_float([](auto a, auto b) { return std::isnan(b) ? b : a; }, result, operand);
  return result;
}

template <bool kMaximum>
void decode_extremum(Decoder& d) {
  const bool has_three = d.operand_count() == 4;
  if (has_three) d.need_capability(100);
  decode_arithmetic(d, kFloatTypes, has_three ? 3 : 2,
                    d.take("NaN") ? compute_extremum<kMaximum, true> : compute_extremum<kMaximum, false>);
}

// abs and neg.
void decode_float_sign(Decoder& d) {
  const Type& type = d.take_type(kFloatTypes);
  const uint64_t sign = sign_bit(type.element());
  const bool negates = d.mnemonic() == "neg";
  std::vector<Value> elements = read_element_bits(d, 1, type, d.take("ftz"));
  for (Value& bits : elements) {
    bits = d.map_bits([](auto x, auto keep, auto flip) { return (x & keep) ^ flip; }, bits,
                      negates ? UINT64_MAX : ~sign, negates ? sign : 0);
  }
  d.write(0, type, d.join(elements, type.element().bits));
}

// The sign is the first operand's.
void decode_copysign(Decoder& d) {
  const Type& type = d.take_type("f32 f64");
  d.write(0, type,
          d.map_bits([](auto a, auto b, auto sign) { return (a & sign) | (b & ~sign); }, d.read(1, type),
                     d.read(2, type), sign_bit(type)));
}

void decode_testp(Decoder& d) {
  // PTX counts zero as normal.
  enum Class : uint32_t { Normal = 1, Subnormal = 2, Infinite = 4, Nan = 8 };
  constexpr std::pair<std::string_view, uint32_t> kTests[] = {{"finite", Normal | Subnormal},
                                                              {"infinite", Infinite},
                                                              {"number", Normal | Subnormal | Infinite},
                                                              {"notanumber", Nan},
                                                              {"normal", Normal},
                                                              {"subnormal", Subnormal}};
  const auto test = [](auto x, auto sign, auto exponent, auto classes) {
    const auto size = x & ~sign;
    const Class found = size > exponent                    ? Nan
                        : size == exponent                 ? Infinite
                        : size == 0 || (x & exponent) != 0 ? Normal
                                                           : Subnormal;
    return (found & classes) != 0;
  };
  const Type& type = d.take_type("f32 f64");
  for (const auto& [name, classes] : kTests) {
    if (!d.take(name)) continue;
    return d.write(0, "pred", d.map_bits(test, d.read(1, type), sign_bit(type), exponent_bits(type), classes));
  }
  d.lacks();
}

constexpr Opcode kFloatingOpcodes[] = {
    {"add", decode_binary<std::plus<>>},
    {"sub", decode_binary<std::minus<>>},
    {"mul", decode_binary<std::multiplies<>>},
    {"fma", decode_fma},
    {"mad", decode_fma},
    {"div", decode_div},
    {"rcp", decode_reciprocal<reciprocal>},
    {"rsqrt", decode_reciprocal<reciprocal_root>},
    {"sqrt", decode_sqrt},
    {"sin", decode_approximation<sinf>},
    {"cos", decode_approximation<cosf>},
    {"lg2", decode_approximation<log2f>},
    {"ex2", decode_approximation<exp2f>},
    {"tanh", decode_approximation<tanhf>},
    {"min", decode_extremum<false>},
    {"max", decode_extremum<true>},
    {"abs", decode_float_sign},
    {"neg", decode_float_sign},
    {"copysign", decode_copysign},
    {"testp", decode_testp},
};

}  // namespace

std::span<const Opcode> float_opcodes() { return kFloatingOpcodes; }

}  // namespace heddle::emulator
