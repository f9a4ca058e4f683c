// Integer arithmetic. Values narrower than 32 bits are extended first wherever their upper bits would matter.
#include <algorithm>

#include "runtime/emulator/decode/opcodes.h"

namespace heddle::emulator {
namespace {

constexpr std::string_view kPackableTypes = "u16 u32 u64 s16 s32 s64 u16x2 s16x2";
constexpr std::string_view kWordTypes = "u32 s32 u64 s64";

__extension__ using Int128 = __int128;
__extension__ using Uint128 = unsigned __int128;

Value add(Decoder& d, Value a, Value b) {
  return d.map_bits([](auto x, auto y) { return x + y; }, a, b);
}
Value subtract(Decoder& d, Value a, Value b) {
  return d.map_bits([](auto x, auto y) { return x - y; }, a, b);
}
Value multiply(Decoder& d, Value a, Value b) {
  return d.map_bits([](auto x, auto y) { return x * y; }, a, b);
}

Value saturate_to_s32(Decoder& d, Value wide) {
  return d.map_scalar([](int64_t x) { return static_cast<int32_t>(std::clamp<int64_t>(x, INT32_MIN, INT32_MAX)); },
                      wide);
}

// Writes combine(a, b), for each half of a packed type.
template <class Combine>
void decode_binary(Decoder& d, const Type& type, Combine combine) {
  const Type& element = type.element();
  const int count = type.bits / element.bits;
  std::vector<Value> results = d.split(d.read(1, type), element.bits, count);
  const std::vector<Value> others = d.split(d.read(2, type), element.bits, count);
  for (int i = 0; i < count; ++i) results[i] = combine(results[i], others[i]);
  d.write(0, type, d.join(results, element.bits));
}

// a + b or a - b, with the carry flag coming in, going out, or both.
Value add_with_carry(Decoder& d, Value a, Value b, bool subtracts, bool carries_in, bool carries_out) {
  const Type& word = ptx::type_named("u32");
  const Value in = carries_in ? d.carry() : d.constant(0);
  const Value bit = d.map([](bool flag) { return uint64_t{flag}; }, in);
  const auto combine = subtracts ? subtract : add;
  const Value result = combine(d, combine(d, a, b), a.wide ? bit : d.narrow(bit));
  if (carries_out) {
    const auto overflows = [](uint64_t x, uint64_t y, uint64_t flag, bool minus, uint64_t most) {
      return minus ? x < Uint128{y} + flag : Uint128{x} + y + flag > most;
    };
    d.move(d.carry(), d.map_scalar(overflows, d.widen(a, word), d.widen(b, word), bit, subtracts,
                                   a.wide ? UINT64_MAX : UINT32_MAX));
  }
  return result;
}

// add, sub, addc and subc.
void decode_sum(Decoder& d) {
  const bool subtracts = d.mnemonic().starts_with("sub");
  const bool carries_in = d.mnemonic().ends_with('c');
  const bool carries_out = d.take("cc");
  const bool carries = carries_in || carries_out;
  const bool saturates = !carries && d.take("sat");
  const Type& type = d.take_type(carries ? kWordTypes : saturates ? "s32" : kPackableTypes);
  decode_binary(d, type, [&](Value a, Value b) {
    const auto combine = subtracts ? subtract : add;
    if (carries) return add_with_carry(d, a, b, subtracts, carries_in, carries_out);
    return saturates ? saturate_to_s32(d, combine(d, d.widen(a, type), d.widen(b, type))) : combine(d, a, b);
  });
}

Value high_product(Decoder& d, const Type& type, Value a, Value b) {
  if (!type.is_wide()) return d.split(multiply(d, d.widen(a, type), d.widen(b, type)), type.bits, 2)[1];
  if (type.is_signed()) return d.map_scalar([](int64_t x, int64_t y) -> int64_t { return Int128{x} * y >> 64; }, a, b);
  return d.map_scalar([](uint64_t x, uint64_t y) -> uint64_t { return Uint128{x} * y >> 64; }, a, b);
}

// mul, mad and madc.
void decode_product(Decoder& d) {
  const bool adds = d.mnemonic() != "mul";
  const bool carries_in = d.mnemonic() == "madc";
  const bool carries_out = adds && d.take("cc");
  const bool carries = carries_in || carries_out;
  const std::string_view part = d.need_any(carries ? "lo hi" : "lo hi wide");
  const Type& type = d.take_type(carries ? kWordTypes : part == "wide" ? "u16 s16 u32 s32" : kIntegerTypes);
  const Type& result_type = part == "wide" ? ptx::type_named(type.bits == 16 ? "b32" : "b64") : type;
  const Value a = d.read(1, type);
  const Value b = d.read(2, type);

  Value result = part == "lo"            ? multiply(d, a, b)
                 : part == "hi"          ? high_product(d, type, a, b)
                 : result_type.is_wide() ? multiply(d, d.widen(a, type), d.widen(b, type))
                                         : multiply(d, d.extend(a, type), d.extend(b, type));
  if (adds) {
    const Value c = d.read(3, result_type);
    result = carries ? add_with_carry(d, result, c, false, carries_in, carries_out) : add(d, result, c);
  }
  d.write(0, result_type, result);
}

// mul24 and mad24.
void decode_product24(Decoder& d) {
  const int shift = d.need_any("lo hi") == "hi" ? 16 : 0;
  const Type& type = d.take_type("u32 s32");
  const Type narrow{.kind = type.kind, .bits = 24};
  const Value product = multiply(d, d.widen(d.read(1, type), narrow), d.widen(d.read(2, type), narrow));
  const Value result = d.map_scalar([](uint64_t x, uint32_t by) -> uint32_t { return x >> by; }, product, shift);
  d.write(0, type, d.mnemonic() == "mad24" ? add(d, result, d.read(3, type)) : result);
}

// PTX leaves division by zero unspecified. Here it gives all ones.
void decode_division(Decoder& d) {
  const Type& type = d.take_type(kIntegerTypes);
  const auto divide_signed = [](int64_t x, int64_t y, bool remainder) -> uint64_t {
    if (y == 0) return UINT64_MAX;
    if (y == -1) return remainder ? 0 : 0 - static_cast<uint64_t>(x);
    return remainder ? x % y : x / y;
  };
  const auto divide_unsigned = [](uint64_t x, uint64_t y, bool remainder) {
    return y == 0 ? UINT64_MAX : remainder ? x % y : x / y;
  };
  const Value a = d.widen(d.read(1, type), type);
  const Value b = d.widen(d.read(2, type), type);
  const bool remainder = d.mnemonic() == "rem";
  d.write(
      0, type,
      type.is_signed() ? d.map_scalar(divide_signed, a, b, remainder) : d.map_scalar(divide_unsigned, a, b, remainder));
}

Value minimum(Decoder& d, const Type& type, Value a, Value b) {
  return d.map_integer(type, [](auto x, auto y) { return x < y ? x : y; }, d.extend(a, type), d.extend(b, type));
}
Value maximum(Decoder& d, const Type& type, Value a, Value b) {
  return d.map_integer(type, [](auto x, auto y) { return x > y ? x : y; }, d.extend(a, type), d.extend(b, type));
}

void decode_extremum(Decoder& d) {
  const bool relu = d.take("relu");
  const Type& type = d.take_type(relu ? "s32 s16x2" : kPackableTypes);
  decode_binary(d, type, [&](Value a, Value b) {
    const Value result = (d.mnemonic() == "min" ? minimum : maximum)(d, type.element(), a, b);
    return relu ? maximum(d, type.element(), result, d.constant(0)) : result;
  });
}

// neg and abs.
void decode_sign(Decoder& d) {
  const Type& type = d.take_type("s16 s32 s64");
  const Value a = d.read(1, type);
  const Value negated = subtract(d, d.constant(0, a.wide), a);
  d.write(0, type, d.mnemonic() == "neg" ? negated : maximum(d, type, a, negated));
}

Value distance(Decoder& d, const Type& type, Value a, Value b) {
  return subtract(d, maximum(d, type, a, b), minimum(d, type, a, b));
}

void decode_sad(Decoder& d) {
  const Type& type = d.take_type(kIntegerTypes);
  const Value a = d.read(1, type);
  const Value b = d.read(2, type);
  d.write(0, type, add(d, distance(d, type, a, b), d.read(3, type)));
}

// vabsdiff2 and vabsdiff4, on unsigned halves or bytes. nvcc makes CUDA's other SIMD intrinsics of ordinary arithmetic.
void decode_packed_difference(Decoder& d) {
  const int count = d.mnemonic() == "vabsdiff4" ? 4 : 2;
  for (int operand = 0; operand < 3; ++operand) d.take_type("u32");
  const Type part{.kind = ptx::type_named("u32").kind, .bits = 32 / count};
  std::vector<Value> parts = d.split(d.read(1, "b32"), part.bits, count);
  const std::vector<Value> others = d.split(d.read(2, "b32"), part.bits, count);
  Value sum = d.read(3, "b32");
  for (int i = 0; i < count; ++i) parts[i] = distance(d, part, parts[i], others[i]);
  if (!d.take("add")) return d.write(0, "b32", d.join(parts, part.bits));
  for (const Value each : parts) sum = add(d, sum, each);
  d.write(0, "b32", sum);
}

// dp4a, and dp2a, which multiplies two halves by the low or the high two bytes.
void decode_dot_product(Decoder& d) {
  const int count = d.mnemonic() == "dp4a" ? 4 : 2;
  const int first = count == 2 && d.need_any("lo hi") == "hi" ? 2 : 0;
  const Type a_part{.kind = d.take_type("u32 s32").kind, .bits = 32 / count};
  const Type b_byte{.kind = d.take_type("u32 s32").kind, .bits = 8};
  const std::vector<Value> a = d.split(d.read(1, "b32"), a_part.bits, count);
  const std::vector<Value> b = d.split(d.read(2, "b32"), 8, 4);
  Value sum = d.read(3, "b32");
  for (int i = 0; i < count; ++i)
    sum = add(d, sum, multiply(d, d.extend(a[i], a_part), d.extend(b[first + i], b_byte)));
  d.write(0, "b32", sum);
}

constexpr Opcode kIntegerOpcodes[] = {
    {"add", decode_sum},
    {"sub", decode_sum},
    {"addc", decode_sum},
    {"subc", decode_sum},
    {"mul", decode_product},
    {"mad", decode_product},
    {"madc", decode_product},
    {"mul24", decode_product24},
    {"mad24", decode_product24},
    {"div", decode_division},
    {"rem", decode_division},
    {"min", decode_extremum},
    {"max", decode_extremum},
    {"neg", decode_sign},
    {"abs", decode_sign},
    {"sad", decode_sad},
    {"dp4a", decode_dot_product},
    {"dp2a", decode_dot_product},
    {"vabsdiff2", decode_packed_difference},
    {"vabsdiff4", decode_packed_difference},
};

}  // namespace

std::span<const Opcode> integer_opcodes() { return kIntegerOpcodes; }

}  // namespace heddle::emulator
