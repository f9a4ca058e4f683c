// cp.async.bulk, with and without a tensor map.
#include "runtime/emulator/machine/bulk_copy.h"

#include "runtime/emulator/decode/opcodes.h"
#include "runtime/emulator/machine/tensor_map.h"
#include "runtime/support/text.h"

namespace heddle::emulator {
namespace {

// A copy's rows. Addresses are wide. From kExtent come a tensor's coordinates, as many as the immediate, or else a
// size.
enum CopyRow : uint8_t { kShared, kOther, kMbarrier, kRanks, kExtent };

uint64_t address(Warp& warp, const Op& op, CopyRow row, int lane) { return warp.row<uint64_t>(op.rows[row])[lane]; }

Box box_of(const BulkCopier& copier, Warp& warp, const Op& op, int lane, Action action) {
  if (op.immediate == 0) return copier.plain_box(address(warp, op, kOther, lane), word(warp, op, kExtent, lane));
  std::array<int32_t, EncodedMap::kMaxRank> corner{};
  for (int axis = 0; axis < op.immediate; ++axis)
    corner[axis] = static_cast<int32_t>(word(warp, op, kExtent + axis, lane));
  return copier.tensor_box(address(warp, op, kOther, lane), std::span(corner).first(op.immediate), action);
}

void load(Warp& warp, const Op& op, Mask lanes) {
  for (const int lane : LanesOf{lanes}) {
    BulkCopier copier(warp, lane);
    copier.load(box_of(copier, warp, op, lane, Action::Read), address(warp, op, kShared, lane),
                address(warp, op, kMbarrier, lane),
                op.rows[kRanks] == kNoRow ? std::nullopt : std::optional(word(warp, op, kRanks, lane)));
  }
}

void store(Warp& warp, const Op& op, Mask lanes) {
  for (const int lane : LanesOf{lanes}) {
    BulkCopier copier(warp, lane);
    copier.store(box_of(copier, warp, op, lane, Action::Write), address(warp, op, kShared, lane),
                 lanes == kLaneBit[lane]);
  }
}

void copy_between_blocks(Warp& warp, const Op& op, Mask lanes) {
  for (const int lane : LanesOf{lanes}) {
    BulkCopier(warp, lane)
        .copy_between_blocks(address(warp, op, kShared, lane), address(warp, op, kOther, lane),
                             word(warp, op, kExtent, lane), address(warp, op, kMbarrier, lane));
  }
}

void commit(Warp& warp, const Op&, Mask lanes) {
  for (auto& [lane, queue] : warp.bulk_stores) {
    if ((lanes & kLaneBit[lane]) != 0) queue.commit();
  }
}

// The immediate is how many of the newest groups may stay pending.
template <bool kOnlyReads>
void wait(Warp& warp, const Op& op, Mask lanes) {
  for (auto& [lane, stores] : warp.bulk_stores) {
    if ((lanes & kLaneBit[lane]) == 0) continue;
    Clock& clock = warp.private_clock(lane);
    stores.wait(op.immediate, clock);
    if (!kOnlyReads) stores.land(clock.time_of(stores.next().agent));
  }
}

// Fills kOther and what follows kRanks, from the operand that names the side that isn't kShared's.
void read_other_side(Decoder& d, int index, Space space, int rank, int& next, std::vector<Row>& rows) {
  if (rank == 0) {
    rows[kOther] = d.wide_address(d.address(index, space)).row;
    rows.push_back(d.read(next++, "u32").row);
    return;
  }
  ptx::Operand map = d.operand(index);
  if (map.items.size() != 1 || map.items[0].items.size() != rank) {
    d.reject(map.offset, fmt::format("expected [map, {{...}}] with {}", plural(rank, "coordinate")));
  }
  for (const ptx::Operand& coordinate : map.items[0].items) rows.push_back(d.read(coordinate, "s32").row);
  map.items.clear();
  rows[kOther] = d.wide_address(d.address(map, Space::Generic)).row;
}

int take_rank(Decoder& d) {
  if (!d.take("tensor")) return 0;
  d.take("tile");
  return d.need_any("1d 2d 3d 4d 5d")[0] - '0';
}

void decode_prefetch(Decoder& d) {
  const int rank = take_rank(d);
  d.need_any("L2");
  d.need_any("global");
  std::vector<Row> rows(kExtent, kNoRow);
  int next = 1;
  read_other_side(d, 0, Space::Global, rank, next, rows);
  if (d.take("L2::cache_hint")) d.read(next, "b64");
}

void decode_copy(Decoder& d) {
  const int rank = take_rank(d);
  const bool stores = d.need_any("global shared::cta shared::cluster") == "global";
  const bool from_shared = d.need_any(stores ? "shared::cta" : rank > 0 ? "global" : "global shared::cta") != "global";
  d.need_any(stores ? "bulk_group" : "mbarrier::complete_tx::bytes");
  std::vector<Row> rows(kExtent, kNoRow);
  int next = 2;
  rows[kShared] = d.wide_address(d.address(stores ? 1 : 0, Space::Shared)).row;
  read_other_side(d, stores ? 0 : 1, from_shared && !stores ? Space::Shared : Space::Global, rank, next, rows);
  if (!stores) rows[kMbarrier] = d.wide_address(d.address(next++, Space::Shared)).row;
  if (!from_shared && d.take("multicast::cluster")) {
    rows[kRanks] = d.extend(d.read(next++, "b16"), ptx::type_named("u16")).row;
  }
  if (d.take("L2::cache_hint")) d.read(next, "b64");
  d.emit(stores ? store : from_shared ? copy_between_blocks : load, std::move(rows)).immediate = rank;
}

}  // namespace

void decode_bulk_copy(Decoder& d) {
  d.need_capability(90);
  const std::string_view form = d.take_any("commit_group wait_group prefetch");
  if (form.empty()) return decode_copy(d);
  if (form == "prefetch") return decode_prefetch(d);
  if (form == "commit_group") {
    d.emit(commit);
    return;
  }
  const int spared = d.small_integer(0);
  d.emit(d.take("read") ? wait<true> : wait<false>).immediate = spared;
}

}  // namespace heddle::emulator
