// atom and red. Lanes go in order, and a kernel that has them runs on one thread, so they need no host atomics.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "runtime/emulator/decode/opcodes.h"
#include "runtime/emulator/machine/access.h"
#include "runtime/tensor/half.h"

namespace heddle::emulator {
namespace {

template <class T, bool kGreatest>
uint64_t extremum(uint64_t old, uint64_t b, uint64_t) {
  return (static_cast<T>(old) < static_cast<T>(b)) == kGreatest ? b : old;
}

template <uint16_t (*kNarrow)(double), float (*kWiden)(uint16_t)>
uint64_t add_halves(uint64_t old, uint64_t b, uint64_t) {
  const auto add = [&](int shift) { return uint64_t{kNarrow(kWiden(old >> shift) + kWiden(b >> shift))} << shift; };
  return add(0) | add(16);
}

float flushed(float value) {
  return std::isnormal(value) || !std::isfinite(value) ? value : std::copysign(0.0F, value);
}

uint64_t add_singles(uint64_t old, uint64_t b, uint64_t) {
  return to_stored(flushed(flushed(from_stored<float>(old)) + flushed(from_stored<float>(b))));
}

struct Update {
  std::string_view name, types;
  uint64_t (*apply)(uint64_t old, uint64_t b, uint64_t c);  // Its arguments are extended with zeros.
};

constexpr Update kUpdates[] = {
    {"and", "b32 b64", [](uint64_t old, uint64_t b, uint64_t) { return old & b; }},
    {"or", "b32 b64", [](uint64_t old, uint64_t b, uint64_t) { return old | b; }},
    {"xor", "b32 b64", [](uint64_t old, uint64_t b, uint64_t) { return old ^ b; }},
    {"exch", "b32 b64", [](uint64_t, uint64_t b, uint64_t) { return b; }},
    {"cas", "b16 b32 b64", [](uint64_t old, uint64_t b, uint64_t c) { return old == b ? c : old; }},
    {"inc", "u32", [](uint64_t old, uint64_t b, uint64_t) { return old >= b ? 0 : old + 1; }},
    {"dec", "u32", [](uint64_t old, uint64_t b, uint64_t) { return old == 0 || old > b ? b : old - 1; }},
    {"add", "u32 s32 u64 s64", [](uint64_t old, uint64_t b, uint64_t) { return old + b; }},
    {"add", "f16 f16x2", add_halves<to_f16, from_f16>},
    {"add", "bf16 bf16x2", add_halves<to_bf16, from_bf16>},
    {"add", "f32", add_singles},
    {"add", "f64",
     [](uint64_t old, uint64_t b, uint64_t) { return to_stored(from_stored<double>(old) + from_stored<double>(b)); }},
    {"min", "u32 u64", extremum<uint64_t, false>},
    {"max", "u32 u64", extremum<uint64_t, true>},
    {"min", "s32", extremum<int32_t, false>},
    {"max", "s32", extremum<int32_t, true>},
    {"min", "s64", extremum<int64_t, false>},
    {"max", "s64", extremum<int64_t, true>},
};

// The rows are the old value, b and c, all wide. The immediate is the update's index.
template <int kBytes>
void apply(Warp& warp, const Op& op, Mask lanes) {
  const Pointers at = update(warp, {op.address, kBytes}, lanes, kUpdates[op.immediate].name == "exch");
  for (const int lane : LanesOf{lanes}) {
    const auto value = [&](int row) -> uint64_t& { return warp.row<uint64_t>(op.rows[row])[lane]; };
    uint64_t old = 0;
    std::memcpy(&old, at[lane], kBytes);
    const uint64_t updated = kUpdates[op.immediate].apply(old, value(1), value(2));
    std::memcpy(at[lane], &updated, kBytes);
    value(0) = old;
  }
}

void decode_atomic(Decoder& d) {
  const bool returns = d.mnemonic() == "atom";
  const std::string_view name = d.need_any("and or xor exch cas inc dec add min max");
  const Type& type = d.take_type("b16 b32 b64 u32 u64 s32 s64 f16 f16x2 bf16 bf16x2 f32 f64");
  const auto* found = std::ranges::find_if(
      kUpdates, [&](const Update& each) { return each.name == name && is_among(type.name, each.types); });
  if (found == std::end(kUpdates)) d.lacks();
  d.take("noftz");
  const int count = take_vector_size(d);
  const int at = returns ? 1 : 0;
  const int end = at + (name == "cas" ? 3 : 2);
  if (d.take("L2::cache_hint")) d.read(end, "b64");
  Address address = take_address(d, at, Ordering::Relaxed);

  const Type bits{.kind = ptx::Kind::Bits, .bits = type.bits};
  const Handler handler = type.bits == 16 ? apply<2> : type.bits == 32 ? apply<4> : apply<8>;
  d.kernel.note_write(address.space, type.bits / 8);
  std::vector<Value> olds;
  for (int i = 0; i < count; ++i, address.offset += type.bits / 8) {
    const Value b = d.widen(d.read(d.elements(at + 1, count)[i], type), bits);
    const Value c = name == "cas" ? d.widen(d.read(at + 2, type), bits) : b;
    Op& op = d.emit(handler, {olds.emplace_back(d.temporary(true)).row, b.row, c.row}).with(Effect::Other, 1);
    op.address = address;
    op.immediate = static_cast<int>(found - kUpdates);
  }
  for (int i = 0; returns && i < count; ++i) d.write(d.elements(0, count)[i], type, olds[i]);
}

constexpr Opcode kOpcodes[] = {{"atom", decode_atomic}, {"red", decode_atomic}};

}  // namespace

std::span<const Opcode> atomic_opcodes() { return kOpcodes; }

}  // namespace heddle::emulator
