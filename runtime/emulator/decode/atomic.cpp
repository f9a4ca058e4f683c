// atom and red. Lanes go in order, and a kernel that has them runs on one thread, so they need no host atomics.
#include <cstring>

#include "runtime/emulator/decode/opcodes.h"
#include "runtime/emulator/decode/updates.h"
#include "runtime/emulator/machine/access.h"
#include "runtime/emulator/machine/cluster.h"

namespace heddle::emulator {
namespace {

// The rows are the old value, b and c, all wide. The immediate is the update's index.
template <int kBytes>
void apply(Warp& warp, const Op& op, Mask lanes) {
  const std::string_view name = update_at(op.immediate).name;
  const Atomic kind = name == "exch" ? Atomic::Replaces : name == "cas" ? Atomic::Compares : Atomic::Combines;
  const Pointers at = update(warp, {op.address, kBytes}, lanes, kind);
  for (const int lane : LanesOf{lanes}) {
    const auto value = [&](int row) -> uint64_t& { return warp.row<uint64_t>(op.rows[row])[lane]; };
    uint64_t old = 0;
    std::memcpy(&old, at[lane], kBytes);
    const uint64_t updated = update_at(op.immediate).apply(old, value(1), value(2));
    std::memcpy(at[lane], &updated, kBytes);
    value(0) = old;
    if (updated != old) ++warp.block().cluster().changes;
  }
}

void decode_atomic(Decoder& d) {
  const bool returns = d.mnemonic() == "atom";
  if (!returns && d.take("async")) return decode_async_reduction(d);
  const std::string_view name = d.need_any("and or xor exch cas inc dec add min max");
  const Type& type = d.take_type("b16 b32 b64 u32 u64 s32 s64 f16 f16x2 bf16 bf16x2 f32 f64");
  const std::optional<int> index = find_update(name, type.name);
  if (!index) d.lacks();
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
    op.immediate = *index;
  }
  for (int i = 0; returns && i < count; ++i) d.write(d.elements(0, count)[i], type, olds[i]);
}

constexpr Opcode kAtomicOpcodes[] = {{"atom", decode_atomic}, {"red", decode_atomic}};

}  // namespace

std::span<const Opcode> atomic_opcodes() { return kAtomicOpcodes; }

}  // namespace heddle::emulator
