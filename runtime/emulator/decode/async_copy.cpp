// cp.async.
#include <cstring>

#include "runtime/emulator/decode/opcodes.h"
#include "runtime/emulator/machine/access.h"
#include "runtime/emulator/machine/cluster.h"
#include "runtime/emulator/machine/fault.h"

namespace heddle::emulator {
namespace {

// Reads each lane's source bytes and pads them with zeros. A lane that reads none may have any address.
Payloads read_sources(Warp& warp, const Address& source, int bytes, const uint32_t* sizes, Mask lanes, Doubts& doubts) {
  Payloads payloads{};
  while (lanes != 0) {
    const uint32_t size = sizes[first_lane(lanes)];
    if (size > bytes) {
      fail_lane(first_lane(lanes), CUDA_ERROR_ILLEGAL_INSTRUCTION, "the source size {} is more than the copy's {}",
                size, bytes);
    }
    Mask alike = 0;
    for (const int lane : LanesOf{lanes}) alike |= sizes[lane] == size ? kLaneBit[lane] : 0;
    lanes &= ~alike;
    if (size == 0) continue;
    const Pointers from = read(warp, {source, static_cast<int>(size), bytes}, alike, doubts);
    for (const int lane : LanesOf{alike}) std::memcpy(payloads[lane].data(), from[lane], size);
  }
  return payloads;
}

// The rows are the source's address and size, the address is the destination's, and the immediate is the size.
void issue(Warp& warp, const Op& op, Mask lanes) {
  if (!warp.copies) warp.copies.emplace(warp.block().cluster().add_agent());
  const int bytes = op.immediate;
  const Address source{.base = op.rows[0], .space = Space::Global};
  warp.need_defined(op.rows[1], lanes, "the size");
  Doubts doubts;
  const Payloads payloads = read_sources(warp, source, bytes, warp.row<uint32_t>(op.rows[1]), lanes, doubts);
  write(warp, {op.address, bytes, bytes, warp.copies->next()}, lanes, payloads, doubts);
}

void commit(Warp& warp, const Op&, Mask) {
  if (warp.copies) warp.copies->commit();
}

// The immediate is how many of the newest groups may stay pending.
void wait(Warp& warp, const Op& op, Mask) {
  if (warp.copies) warp.copies->wait(op.immediate, warp.clock);
}

// The optional operand is a size, or a predicate that says to read nothing.
Value read_source_size(Decoder& d, int bytes, bool present) {
  if (!present) return d.constant(bytes);
  if (d.register_bits(3, ptx::type_named("u32")) != 1) return d.read(3, "u32");
  return d.select(d.read(3, "pred"), d.constant(0), d.constant(bytes));
}

void decode_copy(Decoder& d) {
  const bool skips_l1 = d.need_any("ca cg") == "cg";
  d.need_any("shared shared::cta");
  d.need_any("global");
  const bool has_policy = d.take("L2::cache_hint");
  d.take_cache_hints();
  const int bytes = d.small_integer(2);
  if (bytes != 16 && (skips_l1 || (bytes != 4 && bytes != 8))) {
    d.reject(d.operand(2).offset,
             fmt::format("expected a size of {}, found {}", skips_l1 ? "16" : "4, 8 or 16", bytes));
  }
  const bool has_size = d.operand_count() > (has_policy ? 4 : 3);
  const Value size = read_source_size(d, bytes, has_size);
  if (has_policy) d.read(has_size ? 4 : 3, "b64");

  const Value source = d.wide_address(d.address(1, Space::Global));
  d.kernel.note_write(Space::Shared, bytes);
  const Address to = d.address(0, Space::Shared);
  Op& op = d.emit(issue, {source.row, size.row}).with(Effect::Transfer, 0);
  op.address = to;
  op.immediate = bytes;
}

void decode_cp(Decoder& d) {
  d.need_any("async");
  if (d.take("bulk")) return decode_bulk_copy(d);
  if (d.take("mbarrier")) return decode_copies_arrival(d);
  const std::string_view form = d.take_any("commit_group wait_group wait_all");
  if (form.empty()) return decode_copy(d);
  if (form != "wait_group") d.emit(commit);
  if (form == "commit_group") return;
  const int spared = form == "wait_all" ? 0 : d.small_integer(0);
  d.emit(wait).immediate = spared;
}

constexpr Opcode kAsyncCopyOpcodes[] = {{"cp", decode_cp}};

}  // namespace

std::span<const Opcode> async_copy_opcodes() { return kAsyncCopyOpcodes; }

}  // namespace heddle::emulator
