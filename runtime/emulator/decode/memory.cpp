// Loads, stores and conversions of addresses.
#include <cstring>

#include "runtime/emulator/decode/opcodes.h"
#include "runtime/emulator/machine/access.h"

namespace heddle::emulator {
namespace {

constexpr std::string_view kMemoryTypes = "b8 b16 b32 b64 u8 u16 u32 u64 s8 s16 s32 s64 f32 f64";
constexpr std::string_view kSpaces =
    "global shared shared::cta shared::cluster local const param param::entry param::func";

template <class T>
void unpack(Warp& warp, const Op& op, const Pointers& at, Mask lanes) {
  size_t offset = 0;
  for (const Row row : op.rows) {
    Stored<T>* values = warp.row<Stored<T>>(row);
    const auto load_lane = [&](int lane) {
      T value;
      std::memcpy(&value, at[lane] + offset, sizeof(T));
      values[lane] = value;
    };
    if (lanes == kAllLanes) {
      for (int lane = 0; lane < kWarpSize; ++lane) load_lane(lane);
    } else {
      for (const int lane : LanesOf{lanes}) load_lane(lane);
    }
    offset += sizeof(T);
  }
}

template <class T>
void pack(Warp& warp, const Op& op, Payloads& payloads) {
  int bytes = 0;
  for (const Row row : op.rows) {
    const Stored<T>* values = warp.row<Stored<T>>(row);
    for (int lane = 0; lane < kWarpSize; ++lane) std::memcpy(&payloads[lane][bytes], &values[lane], sizeof(T));
    bytes += sizeof(T);
  }
}

template <class T>
void ld(Warp& warp, const Op& op, Mask lanes) {
  load(warp, op, static_cast<int>(op.rows.size() * sizeof(T)), lanes, unpack<T>);
}

template <class T>
void st(Warp& warp, const Op& op, Mask lanes) {
  store(warp, op, static_cast<int>(op.rows.size() * sizeof(T)), lanes, pack<T>);
}

// By the logarithm of the element's size.
constexpr Handler kLoads[] = {ld<uint8_t>, ld<uint16_t>, ld<uint32_t>, ld<uint64_t>};
constexpr Handler kStores[] = {st<uint8_t>, st<uint16_t>, st<uint32_t>, st<uint64_t>};

struct Transfer {
  const Type& type;
  std::span<const ptx::Operand> elements;
  Address address;
};

Transfer decode_transfer(Decoder& d, int data_operand) {
  if (d.take("L2::cache_hint")) d.read(2, "b64");
  const Type& type = d.take_type(kMemoryTypes);
  const int count = take_vector_size(d);
  if (count * type.bits > 8 * kMaxAccessBytes) d.lacks();
  if (count * type.bits > 128) d.need_capability(100);
  return {type, d.elements(data_operand, count), take_address(d, 1 - data_operand, Ordering::Plain)};
}

void decode_ld(Decoder& d) {
  const auto [type, elements, address] = decode_transfer(d, 0);
  // The load fills a lane with zeros. Any other extension is a step of its own.
  const auto is_direct = [&type = type, &d](const ptx::Operand& element) {
    const int bits = d.register_bits(element, type);
    return bits == type.bits || (bits <= 32 && !type.is_signed());
  };
  std::vector<Row> rows;
  for (const ptx::Operand& element : elements) {
    rows.push_back((is_direct(element) ? d.target(element, type, Fit::OrWider) : d.temporary(type.is_wide())).row);
  }
  emit_load(d, address, type.bits / 8, rows);
  for (size_t i = 0; i < rows.size(); ++i) {
    if (!is_direct(elements[i])) d.write(elements[i], type, {rows[i], type.is_wide()}, Fit::OrWider);
  }
}

void decode_st(Decoder& d) {
  if (d.take("async")) return decode_async_store(d);
  const Transfer transfer = decode_transfer(d, 1);
  std::vector<Row> rows;
  for (const ptx::Operand& element : transfer.elements)
    rows.push_back(d.read(element, transfer.type, Fit::OrWider).row);
  emit_store(d, transfer.address, transfer.type.bits / 8, std::move(rows));
}

// An address that is not in the window converts to one that no access accepts.
void decode_cvta(Decoder& d) {
  const bool from_generic = d.take("to");
  const uint64_t base = window(take_space(d, kSpaces));
  const Type& type = d.take_type("u64");
  d.write(0, type,
          d.map([](uint64_t a, uint64_t b) { return a + b; }, d.read(1, type), from_generic ? 0 - base : base));
}

void decode_isspacep(Decoder& d) {
  const Space space = take_space(d, kSpaces);
  const auto test = [](uint64_t a, uint32_t wanted) { return space_of(a) == static_cast<Space>(wanted); };
  d.write(0, "pred", d.map_scalar(test, d.read(1, "u64"), static_cast<uint32_t>(space)));
}

void decode_prefetch(Decoder& d) {
  d.take_any("L1 L2 tensormap");
  take_address(d, 0, Ordering::Plain);
}

void decode_createpolicy(Decoder& d) {
  d.need_any("fractional");
  d.take_cache_hints();
  const Type& type = d.take_type("b64");
  if (d.operand_count() > 1) d.read(1, "f32");
  d.write(0, type, d.constant(0, true));
}

Address take_space_and_address(Decoder& d, int index, std::string_view spaces) {
  const bool may_be_remote = d.take("shared::cluster");
  Address address = d.address(index, may_be_remote ? Space::Shared : take_space(d, spaces));
  address.may_be_remote = may_be_remote;
  return address;
}

constexpr Opcode kMemoryOpcodes[] = {
    {"ld", decode_ld},
    {"ldu", decode_ld},
    {"st", decode_st},
    {"cvta", decode_cvta},
    {"isspacep", decode_isspacep},
    {"prefetch", decode_prefetch},
    {"prefetchu", decode_prefetch},
    {"createpolicy", decode_createpolicy},
};

}  // namespace

Space take_space(Decoder& d, std::string_view choices) {
  const std::string_view name = d.take_any(choices);
  return ptx::find_space(name.substr(0, name.find(':'))).value_or(Space::Generic);
}

Address take_address(Decoder& d, int index, Ordering unqualified) {
  Address address = take_space_and_address(d, index, kSpaces);
  d.take_cache_hints();
  d.take_any("cta cluster gpu sys");
  d.take("weak");
  address.is_volatile = d.take("volatile");
  address.ordering = !d.take_any("acquire release acq_rel").empty() ? Ordering::Synchronising
                     : d.take("relaxed") || address.is_volatile     ? Ordering::Relaxed
                                                                    : unqualified;
  const bool may_be_global = address.space == Space::Global || address.space == Space::Generic;
  if (address.ordering != Ordering::Plain && may_be_global) d.kernel.blocks_interact = true;
  return address;
}

Address take_shared_address(Decoder& d, int index) { return take_space_and_address(d, index, "shared shared::cta"); }

Op& emit_load(Decoder& d, const Address& address, int bytes, std::vector<Row> rows) {
  Op& op = d.emit(kLoads[std::countr_zero<unsigned>(bytes)], std::move(rows));
  op.address = address;
  return op.with(Effect::Transfer, op.rows.size());
}

Op& emit_store(Decoder& d, const Address& address, int bytes, std::vector<Row> rows) {
  d.kernel.note_write(address.space, bytes * static_cast<int>(rows.size()));
  Op& op = d.emit(kStores[std::countr_zero<unsigned>(bytes)], std::move(rows));
  op.address = address;
  return op.with(Effect::Transfer, 0);
}

int take_vector_size(Decoder& d) {
  const std::string_view size = d.take_any("v2 v4 v8");
  return size.empty() ? 1 : size[1] - '0';
}

std::span<const Opcode> memory_opcodes() { return kMemoryOpcodes; }

}  // namespace heddle::emulator
