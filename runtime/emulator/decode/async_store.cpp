// st.async and red.async. A thread writes to the shared memory of a block of its cluster, and an mbarrier there counts
// the bytes. They may be read once its phase has ended.
#include <cstring>

#include "runtime/emulator/decode/opcodes.h"
#include "runtime/emulator/decode/updates.h"
#include "runtime/emulator/machine/access.h"
#include "runtime/emulator/machine/block.h"
#include "runtime/emulator/machine/fault.h"
#include "runtime/emulator/machine/places.h"

namespace heddle::emulator {
namespace {

// An op's rows. The op's address is the destination's, and is wide, as the mbarrier's is. From kWords comes the value.
enum StoreRow : uint8_t { kStoreMbarrier, kWords };

int size_of(const Op& op) { return static_cast<int>((op.rows.size() - kWords) * sizeof(uint32_t)); }

Mbarrier& find_mbarrier(Warp& warp, const Op& op, int lane) {
  const auto find = [&](Row row, Action action, uint64_t bytes) {
    warp.need_defined(row, kLaneBit[lane], "the address");
    return find_place(warp, {lane, action, op.address.space, warp.row<uint64_t>(row)[lane], bytes, bytes, true});
  };
  const Place destination = find(op.address.base, Action::Write, size_of(op));
  const Place barrier = find(op.rows[kStoreMbarrier], Action::Update, sizeof(uint64_t));
  if (destination.space != Space::Shared || barrier.block != destination.block) {
    fail_lane(lane, CUDA_ERROR_ILLEGAL_ADDRESS,
              "the destination and the mbarrier must be in one block's shared memory");
  }
  return barrier.block->find_mbarrier(warp, lane, barrier.position);
}

void pack_words(Warp& warp, const Op& op, Payloads& payloads) {
  for (size_t row = kWords; row < op.rows.size(); ++row) {
    const uint32_t* words = warp.row<uint32_t>(op.rows[row]);
    for (int lane = 0; lane < kWarpSize; ++lane) {
      std::memcpy(&payloads[lane][(row - kWords) * sizeof(uint32_t)], &words[lane], sizeof(uint32_t));
    }
  }
}

void store_async(Warp& warp, const Op& op, Mask lanes) {
  for (const int lane : LanesOf{lanes}) {
    Mbarrier& barrier = find_mbarrier(warp, op, lane);
    store(warp, op, size_of(op), kLaneBit[lane], pack_words, barrier.stamp());
    barrier.complete_bytes(warp, lane, size_of(op));
  }
}

// The immediate is the update's index.
void reduce_async(Warp& warp, const Op& op, Mask lanes) {
  const int bytes = size_of(op);
  Payloads payloads;
  pack_words(warp, op, payloads);
  for (const int lane : LanesOf{lanes}) {
    Mbarrier& barrier = find_mbarrier(warp, op, lane);
    std::byte* at = update(warp, {op.address, bytes, bytes, barrier.stamp()}, kLaneBit[lane], Atomic::Combines)[lane];
    uint64_t old = 0, operand = 0;
    std::memcpy(&old, at, bytes);
    std::memcpy(&operand, payloads[lane].data(), bytes);
    const uint64_t updated = update_at(op.immediate).apply(old, operand, 0);
    std::memcpy(at, &updated, bytes);
    barrier.complete_bytes(warp, lane, bytes);
  }
}

Op& emit_async(Decoder& d, Handler handler, const Type& type, int count) {
  d.need_capability(90);
  d.need_any("mbarrier::complete_tx::bytes");
  const Space space = take_space(d, "shared::cluster");
  const Value destination = d.wide_address(d.address(0, space));
  std::vector<Row> rows{d.wide_address(d.address(2, space)).row};
  for (const ptx::Operand& element : d.elements(1, count)) {
    for (const Value word : d.split(d.read(element, type), 32, type.bits / 32)) rows.push_back(word.row);
  }
  d.kernel.note_write(Space::Shared, count * type.bits / 8);
  Op& op = d.emit(handler, std::move(rows));
  op.address = {.base = destination.row, .space = space, .may_be_remote = true};
  return op;
}

}  // namespace

void decode_async_store(Decoder& d) {
  d.take_any("weak cluster");
  const Type& type = d.take_type("b32 b64 u32 u64 s32 s64 f32 f64");
  const int count = take_vector_size(d);
  if (count * type.bits > 128) d.lacks();
  emit_async(d, store_async, type, count).with(Effect::Transfer, 0);
}

void decode_async_reduction(Decoder& d) {
  d.need_any("relaxed");
  d.need_any("cluster");
  const std::string_view name = d.need_any(kReductions);
  const Type& type = d.take_type("b32 u32 s32 u64");
  const std::optional<int> index = find_remote_update(name, type.name);
  if (!index) d.lacks();
  Op& op = emit_async(d, reduce_async, type, 1);
  op.address.ordering = Ordering::Relaxed;
  op.immediate = *index;
}

}  // namespace heddle::emulator
