// cvt, between any two integer or floating-point types.
#include <algorithm>
#include <cmath>

#include "runtime/emulator/decode/formats.h"
#include "runtime/emulator/decode/opcodes.h"

namespace heddle::emulator {
namespace {

constexpr std::string_view kSourceTypes = "u8 u16 u32 u64 s8 s16 s32 s64 f16 bf16 f32 f64";
constexpr std::string_view kResultTypes =
    "u8 u16 u32 u64 s8 s16 s32 s64 f16 bf16 f32 f64 f16x2 bf16x2 tf32 e4m3x2 e5m2x2";

uint64_t greatest(const Type& type) { return UINT64_MAX >> (64 - type.bits + (type.is_signed() ? 1 : 0)); }
uint64_t least(const Type& type) { return type.is_signed() ? ~greatest(type) : 0; }

Value integer_to_integer(Decoder& d, const Type& to, const Type& from) {
  const Value source = d.read(1, from, Fit::OrWider);
  if (!d.take("sat")) {
    if (to.is_wide()) return d.widen(source, from);
    return to.bits > from.bits ? d.extend(source, from) : source;
  }
  const auto saturate = [](uint64_t x, bool is_signed, int64_t low, uint64_t high) -> uint64_t {
    return is_signed && static_cast<int64_t>(x) < 0 ? std::max<int64_t>(x, low) : std::min(x, high);
  };
  return d.map_scalar(saturate, d.widen(source, from), from.is_signed(), least(to), greatest(to));
}

Value integer_to_float(Decoder& d, const Type& to, const Type& from) {
  const Rounding rounding = take_rounding(d).value_or(Rounding::Nearest);
  d.take("ftz");  // No integer is subnormal.
  const Value source = d.read(1, from, Fit::OrWider);
  const Value bits =
      from.is_wide() ? from_integer(d, source, from.is_signed(), to, rounding)
      : from.is_signed()
          ? from_working(d, d.map([](int32_t x) -> double { return x; }, d.extend(source, from)), to, rounding)
          : from_working(d, d.map([](uint32_t x) -> double { return x; }, d.extend(source, from)), to, rounding);
  return d.take("sat") ? from_working(d, clamp(d, to_working(d, bits, to), "sat"), to) : bits;
}

// .ftz concerns only f32.
Value read_float(Decoder& d, int index, const Type& type, bool flushes) {
  const Value bits = d.read(index, type, Fit::OrWider);
  return to_working(d, flushes && type.bits == 32 ? flush(d, bits, type) : bits, type);
}

Value round_to_integral(Decoder& d, Value working, Rounding rounding) {
  switch (rounding) {
    case Rounding::Nearest: return d.map_float([](auto x) { return std::nearbyint(x); }, working);
    case Rounding::Zero: return d.map_float([](auto x) { return std::trunc(x); }, working);
    case Rounding::Down: return d.map_float([](auto x) { return std::floor(x); }, working);
    case Rounding::Up: return d.map_float([](auto x) { return std::ceil(x); }, working);
  }
  HEDDLE_UNREACHABLE();
}

// It always saturates. NaN gives zero, unless either side has 64 bits: then only the top bit is set.
Value float_to_integer(Decoder& d, const Type& to, const Type& from) {
  const std::optional<Rounding> rounding = take_rounding(d, true);
  if (!rounding) d.lacks();
  d.take("sat");
  const Value integral = to_double(d, round_to_integral(d, read_float(d, 1, from, d.take("ftz")), *rounding));
  const auto convert = [](double x, int64_t low, uint64_t high, uint64_t for_nan) -> uint64_t {
    if (x != x) return for_nan;
    if (x <= static_cast<double>(low)) return low;
    if (x >= static_cast<double>(high)) return high;
    return x < 0 ? static_cast<int64_t>(x) : static_cast<uint64_t>(x);
  };
  return d.map_scalar(convert, integral, least(to), greatest(to), from.is_wide() || to.is_wide() ? sign_bit(to) : 0);
}

// .satfinite: an infinity becomes the greatest finite value, which is `unit` below it.
Value keep_finite(Decoder& d, Value bits, const Type& type, uint32_t unit) {
  const auto limit = [](uint32_t x, uint32_t sign, uint32_t infinity, uint32_t step) {
    return (x & (sign - 1)) == infinity ? x - step : x;
  };
  return d.map_scalar(limit, bits, sign_bit(type), exponent_bits(type), unit);
}

Value float_to_tf32(Decoder& d, const Type& to, const Type& from) {
  constexpr uint32_t kUnit = 1 << 13;
  const std::string_view rounding = d.need_any("rna rn rz");
  const auto round = [](uint32_t x, uint32_t bias, bool to_even) -> uint32_t {
    if ((x & 0x7FFFFFFF) > 0x7F800000) return 0x7FFFFFFF & ~(kUnit - 1);
    return (x + bias - (to_even && (x & kUnit) == 0 ? 1 : 0)) & ~(kUnit - 1);
  };
  const Value source = clamp(d, d.read(1, from), d.take_any("relu"));
  const Value bits = d.map_scalar(round, source, rounding == "rz" ? 0 : kUnit / 2, rounding == "rn");
  return d.take("satfinite") ? keep_finite(d, bits, to, kUnit) : bits;
}

// A packed result takes its upper half from the first operand.
Value float_to_float(Decoder& d, const Type& to, const Type& from) {
  const Type& element = to.element();
  const std::optional<Rounding> integral = take_rounding(d, true);
  const Rounding rounding = take_rounding(d).value_or(Rounding::Nearest);
  const bool flushes = d.take("ftz");
  const bool finite = element.bits == 16 && d.take("satfinite");
  const std::string_view limits = take_clamp(d);
  std::vector<Value> results;
  for (int operand = to.packed ? 2 : 1; operand >= 1; --operand) {
    Value value = read_float(d, operand, from, flushes);
    if (integral) value = round_to_integral(d, value, *integral);
    value = from_working(d, clamp(d, value, limits), element, rounding);
    if (flushes && element.bits == 32) value = flush(d, value, element);
    results.push_back(finite ? keep_finite(d, value, element, 1) : value);
  }
  return d.join(results, element.bits);
}

Float8 float8_of(const Type& pair) { return pair.name == "e4m3x2" ? Float8::E4m3 : Float8::E5m2; }

// The upper byte comes from the first of two f32s, or from the upper half of an f16x2.
Value float_to_float8(Decoder& d, const Type& to, const Type& from) {
  d.need_any("satfinite");
  const std::string_view limits = d.take_any("relu");
  std::vector<Value> values =
      from.packed ? read_elements(d, 1, from, false) : std::vector{d.read(2, from), d.read(1, from)};
  for (Value& value : values) value = to_float8(d, clamp(d, value, limits), float8_of(to));
  return d.join(values, 8);
}

Value float8_to_float(Decoder& d, const Type& to, const Type& from) {
  const Value pair = float8_pair_to_f16x2(d, d.read(1, "b16"), float8_of(from));
  if (!d.take("relu")) return pair;
  std::vector<Value> halves = d.split(pair, 16, 2);
  for (Value& half : halves) half = from_working(d, clamp(d, to_working(d, half, to.element()), "relu"), to.element());
  return d.join(halves, 16);
}

std::string_view source_types(const Type& to) {
  if (to.element().bits == 8 && to.packed) return "f32 f16x2";
  if (to.name == "f16x2") return "f32 e4m3x2 e5m2x2";
  return to.packed || to.name == "tf32" ? "f32" : kSourceTypes;
}

// It saturates two s32s to 16 bits or fewer, and packs them below the lowest bits of the third operand.
void decode_pack(Decoder& d) {
  d.need_any("sat");
  const std::string_view name = d.need_any("u16 s16 u8 s8 u4 s4 u2 s2");
  const int bits = name.ends_with("16") ? 16 : name[1] - '0';
  const Type element{.kind = name[0] == 's' ? ptx::Kind::Signed : ptx::Kind::Unsigned, .bits = bits};
  const Type& from = d.take_type("s32");
  const auto saturated = [&](int index) {
    return d.map([](int32_t x, int32_t low, int32_t high) { return std::clamp(x, low, high); }, d.read(index, from),
                 static_cast<uint32_t>(least(element)), greatest(element));
  };
  const Value pair = d.join({saturated(2), saturated(1)}, bits);
  d.write(0, "b32", bits == 16 ? pair : d.join({pair, d.read(3, d.take_type("b32"))}, 2 * bits));
}

void decode_cvt(Decoder& d) {
  if (d.take("pack")) return decode_pack(d);
  const Type& to = d.take_type(kResultTypes);
  const Type& from = d.take_type(source_types(to));
  if (to.packed && std::min(to.bits, from.bits) == 16) {
    d.need_capability(89);
    d.need_any("rn");
    return d.write(0, to, (to.bits == 16 ? float_to_float8 : float8_to_float)(d, to, from), Fit::OrWider);
  }
  const auto convert = !from.is_float()    ? (to.is_float() ? integer_to_float : integer_to_integer)
                       : !to.is_float()    ? float_to_integer
                       : to.name == "tf32" ? float_to_tf32
                                           : float_to_float;
  d.write(0, to, convert(d, to, from), Fit::OrWider);
}

constexpr Opcode kConversionOpcodes[] = {{"cvt", decode_cvt}};

}  // namespace

std::span<const Opcode> conversion_opcodes() { return kConversionOpcodes; }

}  // namespace heddle::emulator
