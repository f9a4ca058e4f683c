// cp.async.bulk and cp.reduce.async.bulk, with and without a tensor map.
#include "runtime/emulator/machine/bulk_copy.h"

#include <bit>

#include "runtime/emulator/decode/opcodes.h"
#include "runtime/emulator/decode/updates.h"
#include "runtime/emulator/machine/fault.h"
#include "runtime/emulator/machine/tensor_map.h"
#include "runtime/support/text.h"

namespace heddle::emulator {
namespace {

// A copy's rows. Addresses are wide. From kExtent come a tensor's coordinates and its im2col offsets, or else a size.
enum CopyRow : uint8_t { kShared, kOther, kMbarrier, kRanks, kExtent };

// An op's immediate.
struct CopyForm {
  uint8_t rank;  // 0 if there is no tensor map.
  bool is_im2col;
  // An index for update_at, and the size of an element, which is 0 unless the copy reduces. With a tensor map only the
  // update's name counts, since the map has the type.
  uint8_t update, element_bytes;
};

uint64_t address(Warp& warp, const Op& op, CopyRow row, int lane) { return warp.row<uint64_t>(op.rows[row])[lane]; }

Box box_of(Warp& warp, const Op& op, int lane, Action action) {
  const auto form = std::bit_cast<CopyForm>(op.immediate);
  if (form.rank == 0) return plain_box(lane, address(warp, op, kOther, lane), word(warp, op, kExtent, lane));
  std::array<int32_t, 2 * EncodedMap::kMaxRank> storage{};
  const std::span<int32_t> numbers = std::span(storage).first(op.rows.size() - kExtent);
  for (int i = 0; i < numbers.size(); ++i) numbers[i] = static_cast<int32_t>(word(warp, op, kExtent + i, lane));
  return tensor_box(
      warp, lane,
      {address(warp, op, kOther, lane), numbers.first(form.rank), form.is_im2col, numbers.subspan(form.rank)}, action);
}

// `type` is a tensor map's, if there is one.
std::optional<BulkReduction> reduction_of(const Op& op, int lane, std::string_view type) {
  const auto form = std::bit_cast<CopyForm>(op.immediate);
  if (form.element_bytes == 0) return std::nullopt;
  const Update& named = update_at(form.update);
  if (form.rank == 0) return BulkReduction{named.apply, form.element_bytes};
  const Type& element = ptx::type_named(type.substr(0, type.find('.')));
  const bool is_bitwise = is_among(named.name, "and or xor") && !element.is_float();
  const std::optional<int> index = find_update(named.name, is_bitwise ? fmt::format("b{}", element.bits) : type);
  if (!index || (named.name == "add" && type == "s64")) {
    fail_lane(lane, CUDA_ERROR_ILLEGAL_INSTRUCTION, "a tensor of {} has no reduction {}", element.name,
              quote(named.name));
  }
  return BulkReduction{update_at(*index).apply, element.bits / 8};
}

void load(Warp& warp, const Op& op, Mask lanes) {
  for (const int lane : LanesOf{lanes}) {
    BulkCopier(warp, lane)
        .load(box_of(warp, op, lane, Action::Read), address(warp, op, kShared, lane),
              address(warp, op, kMbarrier, lane),
              op.rows[kRanks] == kNoRow ? std::nullopt : std::optional(word(warp, op, kRanks, lane)));
  }
}

void store(Warp& warp, const Op& op, Mask lanes) {
  for (const int lane : LanesOf{lanes}) {
    const Box box = box_of(warp, op, lane, Action::Write);
    BulkCopier(warp, lane, reduction_of(op, lane, box.type))
        .store(box, address(warp, op, kShared, lane), lanes == kLaneBit[lane]);
  }
}

void copy_between_blocks(Warp& warp, const Op& op, Mask lanes) {
  for (const int lane : LanesOf{lanes}) {
    BulkCopier(warp, lane, reduction_of(op, lane, {}))
        .copy_between_blocks(address(warp, op, kShared, lane), address(warp, op, kOther, lane),
                             word(warp, op, kExtent, lane), address(warp, op, kMbarrier, lane));
  }
}

void commit_bulk(Warp& warp, const Op&, Mask lanes) {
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

// `im2col` is that mode's name for this direction.
CopyForm take_mode(Decoder& d, std::string_view im2col) {
  if (!d.take("tensor")) return {};
  const bool is_im2col = !d.take("tile") && d.take(im2col);
  return {static_cast<uint8_t>(d.need_any(is_im2col ? "3d 4d 5d" : "1d 2d 3d 4d 5d")[0] - '0'), is_im2col};
}

Row read_u16(Decoder& d, OperandRef operand) { return d.extend(d.read(operand, "b16"), ptx::type_named("u16")).row; }

void read_offsets(Decoder& d, const CopyForm& form, int& next, std::vector<Row>& rows) {
  if (!form.is_im2col) return;
  for (const ptx::Operand& offset : d.elements(next++, form.rank - 2)) rows.push_back(read_u16(d, offset));
}

void take_reduction(Decoder& d, bool is_global, CopyForm& form) {
  const std::string_view name = d.need_any(kReductions);
  const Type& type = form.rank > 0 ? ptx::type_named(is_among(name, "and or xor") ? "b32" : "u32")
                                   : d.take_type("b32 b64 u32 u64 s32 s64 f16 bf16 f32 f64");
  if (name == "add" && type.bits == 16) d.need_any("noftz");
  const std::optional<int> index = (is_global ? find_update : find_remote_update)(name, type.name);
  if (!index) d.lacks();
  form.update = *index;
  form.element_bytes = type.bits / 8;
  if (is_global) d.kernel.blocks_interact = true;
}

void decode_prefetch(Decoder& d) {
  const CopyForm form = take_mode(d, "im2col");
  d.need_any("L2");
  d.need_any("global");
  std::vector<Row> rows(kExtent, kNoRow);
  int next = 1;
  read_other_side(d, 0, Space::Global, form.rank, next, rows);
  read_offsets(d, form, next, rows);
  if (d.take("L2::cache_hint")) d.read(next, "b64");
}

void decode_any_copy(Decoder& d) {
  const bool stores = d.need_any("global shared::cta shared::cluster") == "global";
  CopyForm form = take_mode(d, stores ? "im2col_no_offs" : "im2col");
  const bool from_shared = d.need_any(stores          ? "shared::cta"
                                      : form.rank > 0 ? "global"
                                                      : "global shared::cta") != "global";
  if (from_shared && d.take("reduce")) take_reduction(d, stores, form);
  d.need_any(stores ? "bulk_group" : "mbarrier::complete_tx::bytes");
  std::vector<Row> rows(kExtent, kNoRow);
  int next = 2;
  rows[kShared] = d.wide_address(d.address(stores ? 1 : 0, Space::Shared)).row;
  read_other_side(d, stores ? 0 : 1, from_shared && !stores ? Space::Shared : Space::Global, form.rank, next, rows);
  if (!stores) {
    rows[kMbarrier] = d.wide_address(d.address(next++, Space::Shared)).row;
    read_offsets(d, form, next, rows);
  }
  if (!from_shared && d.take("multicast::cluster")) rows[kRanks] = read_u16(d, next++);
  if (d.take("L2::cache_hint")) d.read(next, "b64");
  d.emit(stores        ? store
         : from_shared ? copy_between_blocks
                       : load,
         std::move(rows))
      .immediate = std::bit_cast<int>(form);
}

}  // namespace

void decode_bulk_copy(Decoder& d) {
  d.need_capability(90);
  const std::string_view form = d.take_any("commit_group wait_group prefetch");
  if (form.empty()) return decode_any_copy(d);
  if (form == "prefetch") return decode_prefetch(d);
  if (form == "commit_group") {
    d.emit(commit_bulk);
    return;
  }
  const int spared = d.small_integer(0);
  d.emit(d.take("read") ? wait<true> : wait<false>).immediate = spared;
}

}  // namespace heddle::emulator
