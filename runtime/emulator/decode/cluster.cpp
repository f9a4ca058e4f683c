// Clusters: their barrier, and the addresses of other blocks' shared memory.
#include "runtime/emulator/machine/cluster.h"

#include "runtime/emulator/decode/opcodes.h"

namespace heddle::emulator {
namespace {

// The address, of any width and shared or generic, has the rank in its lower half.
void decode_mapa(Decoder& d) {
  d.need_capability(90);
  d.take("shared::cluster");
  const Type& type = d.take_type("u32 u64");
  const auto move_to_rank = [](uint64_t address, uint32_t rank) {
    return (address >> 32 << 32) | (uint64_t{std::min(rank, 254U) + 1} << kRankShift) | (address & kSharedOffsetMask);
  };
  d.write(0, type, d.map_scalar(move_to_rank, d.widen(d.read(1, type), type), d.read(2, "u32")));
}

void decode_getctarank(Decoder& d) {
  d.need_capability(90);
  d.take("shared::cluster");
  const Handler find_rank = [](Warp& warp, const Op& op, Mask lanes) {
    for (const int lane : LanesOf{lanes}) {
      const uint32_t tag = warp.row<uint32_t>(op.rows[1])[lane] >> kRankShift;
      warp.row<uint32_t>(op.rows[0])[lane] = tag == 0 ? warp.block().rank() : tag - 1;
    }
  };
  const Value address = d.narrow(d.read(1, d.take_type("u32 u64")));
  d.emit(find_rank, {d.target(0, "u32").row, address.row}).with(Effect::Pure, 1);
}

constexpr Opcode kClusterOpcodes[] = {{"mapa", decode_mapa}, {"getctarank", decode_getctarank}};

}  // namespace

// An arrival is taken to release even if it is relaxed, since a fence may have done that for it.
void decode_cluster_barrier(Decoder& d) {
  d.need_capability(90);
  const bool waits = d.need_any("arrive wait") == "wait";
  d.take_any(waits ? "acquire" : "release relaxed");
  const bool is_aligned = d.take("aligned");
  const Handler arrive = [](Warp& warp, const Op&, Mask) { warp.block().cluster().arrive(warp); };
  const Handler wait = [](Warp& warp, const Op&, Mask) { warp.block().cluster().wait(warp); };
  Op& op = d.emit(waits ? wait : arrive);
  op.flow = Flow::Barrier;
  op.is_aligned = is_aligned;
}

std::span<const Opcode> cluster_opcodes() { return kClusterOpcodes; }

}  // namespace heddle::emulator
