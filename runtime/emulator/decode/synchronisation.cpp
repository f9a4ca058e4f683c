// Barriers, fences, and the handing over of registers.
#include <algorithm>

#include "runtime/emulator/decode/opcodes.h"
#include "runtime/emulator/machine/cluster.h"
#include "runtime/emulator/machine/fault.h"

namespace heddle::emulator {
namespace {

// The rows are the barrier, the thread count and the vote; the last two may be absent.
template <bool kWaits>
void arrive(Warp& warp, const Op& op, Mask lanes) {
  const auto value = [&](int row) { return warp.row<uint32_t>(op.rows[row])[first_lane(lanes)]; };
  Block::Arrival arrival{.barrier = value(0), .waits = kWaits};
  if (op.rows[1] != kNoRow) arrival.threads = value(1);
  if (op.rows[2] != kNoRow) arrival.votes = std::popcount(warp.lanes_where(op.rows[2]) & lanes);
  warp.block().arrive(warp, arrival);
}

void read_tally(Warp& warp, const Op& op, Mask lanes) {
  for (const int lane : LanesOf{lanes}) {
    warp.row<uint32_t>(op.rows[0])[lane] = warp.barrier_votes;
    warp.row<uint32_t>(op.rows[1])[lane] = warp.barrier_voters;
  }
}

void synchronise_lanes(Warp& warp, const Op& op, Mask lanes) {
  warp.order_lanes(op, lanes, Orders::Accesses);
  warp.synchronise_lanes();
}

void fence(Warp& warp, const Op&, Mask) {
  Clock& fences = warp.block().cluster().fences;
  warp.clock.join(fences);
  warp.release(fences);
}

void fence_proxy(Warp& warp, const Op&, Mask) { warp.fence_proxy(); }

// The immediate is the new count. A warp that wants more waits until others have given enough up.
template <bool kGrows>
void set_registers(Warp& warp, const Op& op, Mask lanes) {
  if (!warp.thread_registers) return;
  const int growth = op.immediate - *warp.thread_registers;
  if (kGrows ? growth < 0 : growth > 0) {
    fail_lane(first_lane(lanes), CUDA_ERROR_ILLEGAL_INSTRUCTION, "it can't {} the thread's {} registers to {}",
              kGrows ? "raise" : "lower", *warp.thread_registers, op.immediate);
  }
  if (growth > warp.block().spare_registers) {
    return warp.stall(first_lane(lanes), [](Warp& stalled, const Op& wait, int) {
      return fmt::format("it waits for {} more registers a thread, and other warps have given up only {}",
                         wait.immediate - *stalled.thread_registers, stalled.block().spare_registers);
    });
  }
  warp.block().spare_registers -= growth;
  warp.thread_registers = op.immediate;
  warp.block().cluster().note_progress();
}

// The barrier is in operand `first`, and its thread count in the next if that is before `end`.
void emit_arrival(Decoder& d, Handler handler, int first, int end, Value vote) {
  const Value barrier = d.read(first, "u32");
  const Value threads = first + 1 < end ? d.read(first + 1, "u32") : Value{};
  Op& op = d.emit(handler, {barrier.row, threads.row, vote.row});
  op.flow = Flow::Barrier;
  op.is_aligned = d.take("aligned") || d.mnemonic() == "bar";
}

void decode_barrier_reduction(Decoder& d) {
  const std::string_view reduction = d.need_any("popc and or");
  const Type& type = d.take_type(reduction == "popc" ? "u32" : "pred");
  const int last = d.operand_count() > 3 ? 3 : 2;
  emit_arrival(d, arrive<true>, 1, last, d.read(last, "pred"));
  const Value votes = d.temporary();
  const Value voters = d.temporary();
  d.emit(read_tally, {votes.row, voters.row}).with(Effect::Other, 2);
  const auto decide = [](uint32_t yes, uint32_t all, bool unanimous) { return unanimous ? yes == all : yes != 0; };
  d.write(0, type, reduction == "popc" ? votes : d.map_scalar(decide, votes, voters, reduction == "and"));
}

void decode_barrier(Decoder& d) {
  if (d.take("cluster")) return decode_cluster_barrier(d);
  if (d.take("warp")) {
    d.need_any("sync");
    emit_collective(d, synchronise_lanes, {}, d.read(0, "b32"));
    return;
  }
  d.take("cta");
  const std::string_view form = d.need_any("sync arrive red");
  if (form == "red") return decode_barrier_reduction(d);
  if (form == "arrive") return emit_arrival(d, arrive<false>, 0, 2, {});
  emit_arrival(d, arrive<true>, 0, d.operand_count(), {});
}

// Only shared memory's proxies are told apart.
void decode_proxy_fence(Decoder& d) {
  const std::string_view proxy = d.need_any("async async::generic alias tensormap::generic");
  if (proxy != "alias") d.need_capability(90);
  const bool acquires = d.take_any("acquire release") == "acquire";
  if (proxy.ends_with("generic")) d.need_any("cta cluster gpu sys");
  if (proxy == "tensormap::generic" && acquires) {
    d.address(0, Space::Generic);
    d.small_integer(1);
  }
  if (!proxy.starts_with("async")) return;
  if (d.take_any("global shared::cta shared::cluster sync_restrict::shared::cta sync_restrict::shared::cluster") !=
      "global") {
    d.emit(fence_proxy);
  }
}

void decode_fence(Decoder& d) {
  if (d.take("proxy")) return decode_proxy_fence(d);
  d.take_any("sc acq_rel acquire release");
  d.need_any("cta cluster gl gpu sys");
  // These order little, and the barrier that follows them is taken to order everything.
  if (d.take_any("mbarrier_init sync_restrict::shared::cta sync_restrict::shared::cluster").empty()) d.emit(fence);
}

void decode_setmaxnreg(Decoder& d) {
  d.need_capability(90);
  const bool grows = d.need_any("inc dec") == "inc";
  for (const std::string_view modifier : {"sync", "aligned", "u32"}) d.need_any(modifier);
  const int count = d.small_integer(0);
  if (count < 24 || count > 256 || count % 8 != 0) {
    d.reject(d.operand(0).offset, fmt::format("expected a multiple of 8 from 24 to 256, found {}", count));
  }
  Op& op = d.emit(grows ? set_registers<true> : set_registers<false>);
  op.flow = Flow::Barrier;
  op.immediate = count;
}

// Launches never overlap here, so a wait only lifts the limits on what its threads may touch.
void wait_for_earlier_kernels(Warp& warp, const Op&, Mask lanes) {
  warp.early_lanes &= ~lanes;
  warp.block().grid().has_waited.store(true, std::memory_order_relaxed);
}

// A kernel that starts early is checked as if the one before had let it start at once.
void decode_griddepcontrol(Decoder& d) {
  const bool waits = d.need_any("wait launch_dependents") == "wait";
  d.need_capability(90);
  if (waits) d.emit(wait_for_earlier_kernels);
}

// Hardware sleeps for a millisecond at the most.
void sleep(Warp& warp, const Op& op, Mask lanes) {
  warp.block().cluster().time += std::min(word(warp, op, 0, first_lane(lanes)), 1'000'000U);
}

void decode_nanosleep(Decoder& d) { d.emit(sleep, {d.read(0, d.take_type("u32")).row}); }

constexpr Opcode kSynchronisationOpcodes[] = {
    {"bar", decode_barrier},           {"barrier", decode_barrier},     {"fence", decode_fence},
    {"membar", decode_fence},          {"nanosleep", decode_nanosleep}, {"griddepcontrol", decode_griddepcontrol},
    {"setmaxnreg", decode_setmaxnreg},
};

}  // namespace

Op& emit_collective(Decoder& d, Handler handler, std::vector<Row> rows, Value members) {
  Op& op = d.emit(handler, std::move(rows));
  op.flow = Flow::Collective;
  op.members = members.row;
  op.is_aligned = members.row == kNoRow;
  return op;
}

std::span<const Opcode> synchronisation_opcodes() { return kSynchronisationOpcodes; }

}  // namespace heddle::emulator
