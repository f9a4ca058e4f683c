// Moves, logic, shifts and bit fields.
#include <algorithm>

#include "runtime/emulator/decode/opcodes.h"

namespace heddle::emulator {
namespace {

constexpr std::string_view kLogicTypes = "pred b16 b32 b64";
constexpr std::string_view kWordTypes = "u32 s32 u64 s64";

constexpr uint64_t low_bits(uint32_t count) { return count >= 64 ? UINT64_MAX : (uint64_t{1} << count) - 1; }

void decode_mov(Decoder& d) {
  const Type& type = d.take_type("pred b16 b32 b64 u16 u32 u64 s16 s32 s64 f32 f64");
  const auto count_of = [&](int index) -> int {
    const ptx::Operand& operand = d.operand(index);
    if (operand.form != ptx::Operand::Form::Vector || operand.items.size() == 1) return 1;
    if (type.bits < 16) d.lacks();
    return operand.items.size() == 4 && type.bits >= 32 ? 4 : 2;
  };
  const auto piece_type = [&](int count) -> const Type& {
    return count == 1 ? type : ptx::type_named(fmt::format("b{}", type.bits / count));
  };
  const int sources = count_of(1);
  std::vector<Value> pieces;
  for (const ptx::Operand& source : d.elements(1, sources)) pieces.push_back(d.read(source, piece_type(sources)));
  const int targets = count_of(0);
  pieces = d.split(d.join(pieces, type.bits / sources), type.bits / targets, targets);
  for (int i = 0; i < targets; ++i) d.write(d.elements(0, targets)[i], piece_type(targets), pieces[i]);
}

template <class Function>
void decode_logic(Decoder& d) {
  const Type& type = d.take_type(kLogicTypes);
  const Value a = d.read(1, type);
  d.write(0, type, d.map_bits(Function(), a, d.read(2, type)));
}

void decode_not(Decoder& d) {
  const Type& type = d.take_type(kLogicTypes);
  d.write(0, type, d.map_bits(std::bit_not<>(), d.read(1, type)));
}

void decode_cnot(Decoder& d) {
  const Type& type = d.take_type("b16 b32 b64");
  d.write(0, type, d.map_scalar([](uint64_t a) -> uint64_t { return a == 0; }, d.widen(d.read(1, type), type)));
}

void decode_lop3(Decoder& d) {
  const Type& type = d.take_type("b32");
  const auto look_up = [](uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
    uint32_t result = 0;
    for (int row = 0; row < 8; ++row) {
      result |= (0 - (table >> row & 1)) & (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    }
    return result;
  };
  d.write(0, type, d.map_scalar(look_up, d.read(1, type), d.read(2, type), d.read(3, type), d.read(4, type)));
}

// An amount past the width shifts everything out.
void decode_shift(Decoder& d) {
  const bool left = d.mnemonic() == "shl";
  const Type& type = d.take_type(left ? "b16 b32 b64" : "b16 b32 b64 u16 u32 u64 s16 s32 s64");
  const Value a = d.read(1, type);
  Value amount = d.read(2, "u32");
  if (a.wide) amount = d.widen(amount, ptx::type_named("u32"));
  const auto shift_left = []<class T>(T x, T by) -> T { return by < 8 * sizeof(T) ? x << by : 0; };
  const auto shift_right = []<class T>(T x, T by) -> T {
    constexpr std::make_unsigned_t<T> kMost = 8 * sizeof(T) - 1;
    const std::make_unsigned_t<T> count = by;
    return std::is_signed_v<T> || count <= kMost ? x >> std::min(count, kMost) : 0;
  };
  d.write(0, type,
          left ? d.map_bits(shift_left, a, amount) : d.map_integer(type, shift_right, d.extend(a, type), amount));
}

void decode_shf(Decoder& d) {
  const bool left = d.need_any("l r") == "l";
  const bool clamps = d.need_any("clamp wrap") == "clamp";
  const Type& type = d.take_type("b32");
  const auto funnel = [](uint64_t both, uint32_t amount, bool leftwards, bool clamp) -> uint32_t {
    const uint32_t by = clamp ? std::min(amount, 32U) : amount & 31;
    return both >> (leftwards ? 32 - by : by);
  };
  d.write(0, type, d.map_scalar(funnel, d.join({d.read(1, type), d.read(2, type)}, 32), d.read(3, type), left, clamps));
}

// For each mode, the general form's selectors for the four values of the mode's own.
struct PermuteMode {
  std::string_view name;
  uint64_t selectors;
};
constexpr PermuteMode kPermuteModes[] = {
    {"f4e", 0x6543'5432'4321'3210}, {"b4e", 0x0123'7012'6701'5670}, {"rc8", 0x3333'2222'1111'0000},
    {"ecl", 0x3333'3222'3211'3210}, {"ecr", 0x3210'2210'1110'0000}, {"rc16", 0x3232'1010'3232'1010},
};

void decode_prmt(Decoder& d) {
  const Type& type = d.take_type("b32");
  Value selectors = d.read(3, type);
  for (const PermuteMode& mode : kPermuteModes) {
    if (!d.take(mode.name)) continue;
    selectors = d.map_scalar([](uint64_t table, uint32_t c) -> uint32_t { return table >> (c & 3) * 16; },
                             mode.selectors, selectors);
  }
  const auto permute = [](uint32_t a, uint32_t b, uint32_t c) {
    const auto pick = [&](uint32_t selector) -> uint32_t {
      const uint32_t byte = (selector & 4 ? b : a) >> (selector & 3) * 8 & 0xFF;
      return selector & 8 ? (byte >> 7) * 0xFF : byte;
    };
    return pick(c) | pick(c >> 4) << 8 | pick(c >> 8) << 16 | pick(c >> 12) << 24;
  };
  d.write(0, type, d.map(permute, d.read(1, type), d.read(2, type), selectors));
}

// The value is extended to 64 bits first, so a field that runs off the top is filled as PTX wants.
void decode_bfe(Decoder& d) {
  const Type& type = d.take_type(kWordTypes);
  const auto extract = [](uint64_t a, uint32_t position, uint32_t length, bool is_signed) -> uint64_t {
    position &= 0xFF;
    length = std::min(length & 0xFF, 64U);
    if (!is_signed || length == 0) return position < 64 ? a >> position & low_bits(length) : 0;
    return static_cast<int64_t>(a) >> std::min(position, 63U) << (64 - length) >> (64 - length);
  };
  d.write(0, type,
          d.map_scalar(extract, d.widen(d.read(1, type), type), d.read(2, "u32"), d.read(3, "u32"), type.is_signed()));
}

void decode_bfi(Decoder& d) {
  const Type& type = d.take_type("b32 b64");
  const auto insert = [](uint64_t field, uint64_t base, uint32_t position, uint32_t length) {
    position &= 0xFF;
    if (position >= 64) return base;
    const uint64_t mask = low_bits(length & 0xFF) << position;
    return (base & ~mask) | (field << position & mask);
  };
  d.write(0, type,
          d.map_scalar(insert, d.widen(d.read(1, type), type), d.widen(d.read(2, type), type), d.read(3, "u32"),
                       d.read(4, "u32")));
}

void decode_bmsk(Decoder& d) {
  const bool clamps = d.need_any("clamp wrap") == "clamp";
  const Type& type = d.take_type("b32");
  const auto mask = [](uint32_t position, uint32_t length, bool clamp) -> uint32_t {
    if (!clamp) return low_bits(length & 31) << (position & 31);
    return position >= 32 ? 0 : low_bits(length) << position;
  };
  d.write(0, type, d.map_scalar(mask, d.read(1, type), d.read(2, type), clamps));
}

// Finds the nth set bit, counting up or down from a base.
void decode_fns(Decoder& d) {
  const Type& type = d.take_type("b32");
  const auto find = [](uint32_t mask, uint32_t base, int32_t nth) -> uint32_t {
    if (nth == 0) return base < 32 && (mask >> base & 1) != 0 ? base : UINT32_MAX;
    const int step = nth > 0 ? 1 : -1;
    for (uint32_t bit = base; bit < 32; bit += step) {
      if ((mask >> bit & 1) != 0 && (nth -= step) == 0) return bit;
    }
    return UINT32_MAX;
  };
  d.write(0, type, d.map_scalar(find, d.read(1, type), d.read(2, type), d.read(3, type)));
}

void decode_szext(Decoder& d) {
  const bool clamps = d.need_any("clamp wrap") == "clamp";
  const Type& type = d.take_type("u32 s32");
  const auto extend = [](uint32_t a, uint32_t length, bool clamp, bool is_signed) -> uint32_t {
    length = clamp ? std::min(length, 32U) : length & 31;
    const bool negative = is_signed && length > 0 && (a >> (length - 1) & 1) != 0;
    return negative ? a | ~low_bits(length) : a & low_bits(length);
  };
  d.write(0, type, d.map_scalar(extend, d.read(1, type), d.read(2, type), clamps, type.is_signed()));
}

// popc and clz.
void decode_count(Decoder& d) {
  const Type& type = d.take_type("b32 b64");
  const auto count = [](uint64_t a, uint32_t bits, bool ones) -> uint32_t {
    return ones ? std::popcount(a) : bits - std::bit_width(a);
  };
  d.write(0, "u32", d.map_scalar(count, d.widen(d.read(1, type), type), type.bits, d.mnemonic() == "popc"));
}

void decode_bfind(Decoder& d) {
  const bool as_shift = d.take("shiftamt");
  const Type& type = d.take_type(kWordTypes);
  const auto find = [](uint64_t a, uint32_t bits, bool is_signed, bool shift) -> uint32_t {
    const uint32_t width = std::bit_width(is_signed && a >> 63 != 0 ? ~a : a);
    return shift && width != 0 ? bits - width : width - 1;
  };
  d.write(0, "u32", d.map_scalar(find, d.widen(d.read(1, type), type), type.bits, type.is_signed(), as_shift));
}

void decode_brev(Decoder& d) {
  const Type& type = d.take_type("b32 b64");
  const auto reverse = [](uint64_t a, uint32_t bits) {
    uint64_t result = 0;
    for (uint32_t i = 0; i < bits; ++i) result = result << 1 | (a >> i & 1);
    return result;
  };
  d.write(0, type, d.map_scalar(reverse, d.widen(d.read(1, type), type), type.bits));
}

constexpr Opcode kBitsOpcodes[] = {
    {"mov", decode_mov},
    {"and", decode_logic<std::bit_and<>>},
    {"or", decode_logic<std::bit_or<>>},
    {"xor", decode_logic<std::bit_xor<>>},
    {"not", decode_not},
    {"cnot", decode_cnot},
    {"lop3", decode_lop3},
    {"shl", decode_shift},
    {"shr", decode_shift},
    {"shf", decode_shf},
    {"prmt", decode_prmt},
    {"bfe", decode_bfe},
    {"bfi", decode_bfi},
    {"bmsk", decode_bmsk},
    {"fns", decode_fns},
    {"szext", decode_szext},
    {"popc", decode_count},
    {"clz", decode_count},
    {"bfind", decode_bfind},
    {"brev", decode_brev},
};

}  // namespace

std::span<const Opcode> bit_opcodes() { return kBitsOpcodes; }

}  // namespace heddle::emulator
