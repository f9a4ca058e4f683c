// The mbarrier instructions. An op's address is the mbarrier's.
#include <utility>

#include "runtime/emulator/decode/opcodes.h"
#include "runtime/emulator/machine/cluster.h"
#include "runtime/emulator/machine/fault.h"
#include "runtime/emulator/machine/places.h"

namespace heddle::emulator {
namespace {

uint64_t address_in(Warp& warp, const Address& address, int lane) {
  return address.wide ? warp.row<uint64_t>(address.base)[lane] + address.offset
                      : static_cast<uint32_t>(warp.row<uint32_t>(address.base)[lane] + address.offset);
}

Place locate(Warp& warp, const Op& op, int lane) {
  warp.need_defined(op.address.base, kLaneBit[lane], "the address");
  const Place place = find_place(warp, {lane, Action::Update, op.address.space, address_in(warp, op.address, lane),
                                        sizeof(uint64_t), sizeof(uint64_t), op.address.may_be_remote});
  if (place.space != Space::Shared) {
    fail_lane(lane, CUDA_ERROR_INVALID_ADDRESS_SPACE, "an mbarrier must be in shared memory, found it in {} memory",
              to_string(place.space));
  }
  return place;
}

Mbarrier& find(Warp& warp, const Op& op, int lane) {
  const Place place = locate(warp, op, lane);
  return place.block->find_mbarrier(warp, lane, place.position);
}

// Visits each lane with its mbarrier, which is nearly always the same as the last lane's.
template <class Visit>
void for_each_lane(Warp& warp, const Op& op, Mask lanes, Visit visit) {
  Mbarrier* barrier = nullptr;
  uint64_t address = 0;
  for (const int lane : LanesOf{lanes}) {
    const uint64_t last = std::exchange(address, address_in(warp, op.address, lane));
    if (barrier == nullptr || address != last) barrier = &find(warp, op, lane);
    visit(*barrier, lane);
  }
}

void init(Warp& warp, const Op& op, Mask lanes) {
  for (const int lane : LanesOf{lanes}) {
    const Place place = locate(warp, op, lane);
    place.block->make_mbarrier(warp, lane, place.position).init(lane, word(warp, op, 0, lane));
  }
}

void invalidate(Warp& warp, const Op& op, Mask lanes) {
  for (const int lane : LanesOf{lanes}) {
    const Place place = locate(warp, op, lane);
    place.block->destroy_mbarrier(warp, lane, place.position);
  }
}

// The rows are the phase arrived in, the count, and the bytes to expect first. The immediate says to drop out.
void arrive(Warp& warp, const Op& op, Mask lanes) {
  for_each_lane(warp, op, lanes, [&](Mbarrier& barrier, int lane) {
    barrier.expect_bytes(lane, word(warp, op, 2, lane));
    warp.row<uint64_t>(op.rows[0])[lane] = barrier.arrive(warp, lane, word(warp, op, 1, lane), op.immediate != 0);
  });
}

// The immediate says that the arrival counts.
void arrive_after_copies(Warp& warp, const Op& op, Mask lanes) {
  const Stamp copies = warp.copies ? warp.copies->close() : Stamp();
  for_each_lane(warp, op, lanes,
                [&](Mbarrier& barrier, int lane) { barrier.arrive_after(warp, lane, copies, op.immediate != 0); });
}

// The immediate says that they have come, rather than that they will.
void count_bytes(Warp& warp, const Op& op, Mask lanes) {
  for_each_lane(warp, op, lanes, [&](Mbarrier& barrier, int lane) {
    const uint32_t bytes = word(warp, op, 0, lane);
    op.immediate != 0 ? barrier.complete_bytes(warp, lane, bytes) : barrier.expect_bytes(lane, bytes);
  });
}

// The rows are the answer, and the parity if the immediate says so or else the phase.
void test(Warp& warp, const Op& op, Mask lanes) {
  const Mbarrier* last = nullptr;
  uint64_t last_asked = 0;
  bool has_ended = false;
  for_each_lane(warp, op, lanes, [&](Mbarrier& barrier, int lane) {
    const uint64_t asked = op.immediate != 0 ? word(warp, op, 1, lane) : warp.row<uint64_t>(op.rows[1])[lane];
    if (&barrier != last || asked != last_asked) {
      has_ended = op.immediate != 0 ? barrier.test_parity(warp, lane, asked) : barrier.test_phase(warp, asked);
    }
    last = &barrier;
    last_asked = asked;
    warp.row<uint32_t>(op.rows[0])[lane] = has_ended;
    if (has_ended || warp.is_stalled()) return;
    warp.stall(lane, [](Warp& stalled, const Op& wait, int waiter) {
      return "it waits for an mbarrier, and " + find(stalled, wait, waiter).describe_need();
    });
  });
}

Op& emit_at(Decoder& d, int index, Handler handler, std::vector<Row> rows, int results = 0) {
  d.take_type("b64");
  const Address address = take_shared_address(d, index);
  Op& op = d.emit(handler, std::move(rows)).with(Effect::Other, results);
  op.address = address;
  return op;
}

void decode_arrive(Decoder& d, bool drops) {
  const bool expects = d.take("expect_tx");
  if (expects) d.need_capability(90);
  d.take("noComplete");
  const Value count = !expects && d.operand_count() > 2 ? d.read(2, "u32") : d.constant(1);
  const Value bytes = expects ? d.read(2, "u32") : d.constant(0);
  emit_at(d, 1, arrive, {d.target(0, "b64").row, count.row, bytes.row}, 1).immediate = drops;
}

void decode_wait(Decoder& d, bool may_suspend) {
  if (may_suspend) d.need_capability(90);
  if (may_suspend && d.operand_count() > 3) d.read(3, "u32");
  const bool by_parity = d.take("parity");
  Op& op = emit_at(d, 1, test, {d.target(0, "pred").row, d.read(2, by_parity ? "u32" : "b64").row}, 1);
  op.flow = Flow::Poll;
  op.immediate = by_parity;
}

// Every arrival is taken to release, and every wait to acquire.
void decode_mbarrier(Decoder& d) {
  const std::string_view form = d.need_any("init inval arrive arrive_drop test_wait try_wait expect_tx complete_tx");
  d.take_any("release acquire relaxed");
  d.take_any("cta cluster");
  if (form.starts_with("arrive")) return decode_arrive(d, form == "arrive_drop");
  if (form.ends_with("wait")) return decode_wait(d, form == "try_wait");
  if (form.ends_with("tx")) {
    d.need_capability(90);
    emit_at(d, 0, count_bytes, {d.read(1, "u32").row}).immediate = form == "complete_tx";
    return;
  }
  d.kernel.note_write(Space::Shared, sizeof(uint64_t));
  form == "init" ? emit_at(d, 0, init, {d.read(1, "u32").row}) : emit_at(d, 0, invalidate, {});
}

constexpr Opcode kMbarrierOpcodes[] = {{"mbarrier", decode_mbarrier}};

}  // namespace

void decode_copies_arrival(Decoder& d) {
  d.need_any("arrive");
  const bool counts = d.take("noinc");
  emit_at(d, 0, arrive_after_copies, {}).immediate = counts;
}

std::span<const Opcode> mbarrier_opcodes() { return kMbarrierOpcodes; }

}  // namespace heddle::emulator
