// Instructions that pass values between a warp's lanes.
#include <algorithm>

#include "runtime/emulator/decode/opcodes.h"

namespace heddle::emulator {
namespace {

// The lanes that take part with this one.
Mask peers(Warp& warp, const Op& op, Mask lanes, int lane) { return warp.row<Mask>(op.members)[lane] & lanes; }

// Computes every lane's result before it writes any, since the result's row may be an operand's too.
template <class Compute>
void set_lanes(Warp& warp, Row row, Mask lanes, Compute compute) {
  PerLane<uint32_t> results;
  for (const int lane : LanesOf{lanes}) results[lane] = compute(lane);
  for (const int lane : LanesOf{lanes}) warp.row<uint32_t>(row)[lane] = results[lane];
}

// Takes one of these modifiers, and gives its position.
int need_index(Decoder& d, std::initializer_list<std::string_view> names) {
  const auto* found = std::ranges::find_if(names, [&](std::string_view name) { return d.take(name); });
  if (found == names.end()) d.lacks();
  return static_cast<int>(found - names.begin());
}

enum class Shuffle { Up, Down, Butterfly, Index };

// The lane to read, unless it is out of range.
std::optional<int> shuffle_source(Shuffle mode, int lane, uint32_t b, uint32_t c) {
  const int step = static_cast<int>(b & 31);
  const int segment = static_cast<int>(c >> 8 & 31);
  const int first = lane & segment;
  const int bound = first | (static_cast<int>(c & 31) & ~segment);
  const int source = mode == Shuffle::Up          ? lane - step
                     : mode == Shuffle::Down      ? lane + step
                     : mode == Shuffle::Butterfly ? lane ^ step
                                                  : first | (step & ~segment);
  return (mode == Shuffle::Up ? source >= bound : source <= bound) ? std::optional(source) : std::nullopt;
}

// The rows are the value, whether it was in range, a, b and c. What comes from a lane that takes no part is undefined,
// which is a fault only once it is used.
void shuffle(Warp& warp, const Op& op, Mask lanes) {
  const auto row = [&](int index) { return warp.row<uint32_t>(op.rows[index]); };
  const uint32_t *a = row(2), *b = row(3), *c = row(4);
  const uint32_t undefined = std::to_integer<uint32_t>(warp.registers.undefined_byte()) * 0x01010101;
  uint32_t* in_range = row(1);
  set_lanes(warp, op.rows[0], lanes, [&](int lane) {
    const std::optional<int> found = shuffle_source(static_cast<Shuffle>(op.immediate), lane, b[lane], c[lane]);
    in_range[lane] = found.has_value();
    const int source = found.value_or(lane);
    if ((peers(warp, op, lanes, lane) & kLaneBit[source]) != 0) return a[source];
    if (warp.registers.undefined_byte() == kPoison) warp.note_stray_shuffle(lane, source);
    return undefined;
  });
}

void decode_shfl(Decoder& d) {
  d.need_any("sync");
  const int mode = need_index(d, {"up", "down", "bfly", "idx"});
  const Type& type = d.take_type("b32");
  const auto [result, in_range] = d.pair(0);
  std::vector<Row> rows{d.target(*result, type).row,
                        (in_range != nullptr ? d.target(*in_range, "pred") : d.temporary()).row};
  for (const int operand : {1, 2, 3}) rows.push_back(d.read(operand, type).row);
  emit_collective(d, shuffle, std::move(rows), d.read(4, type)).with(Effect::Pure, 2).immediate = mode;
}

enum class Vote { All, Any, Uniform, Ballot };

void vote(Warp& warp, const Op& op, Mask lanes) {
  const Mask votes = warp.lanes_where(op.rows[1]);
  set_lanes(warp, op.rows[0], lanes, [&](int lane) -> uint32_t {
    const Mask voters = peers(warp, op, lanes, lane);
    const Mask yes = votes & voters;
    switch (static_cast<Vote>(op.immediate)) {
      case Vote::All: return yes == voters;
      case Vote::Any: return yes != 0;
      case Vote::Uniform: return yes == voters || yes == 0;
      case Vote::Ballot: return yes;
    }
    HEDDLE_UNREACHABLE();
  });
}

void decode_vote(Decoder& d) {
  d.need_any("sync");
  const int mode = need_index(d, {"all", "any", "uni", "ballot"});
  const Type& type = d.take_type(static_cast<Vote>(mode) == Vote::Ballot ? "b32" : "pred");
  emit_collective(d, vote, {d.target(0, type).row, d.read(1, "pred").row}, d.read(2, "b32"))
      .with(Effect::Pure, 1)
      .immediate = mode;
}

struct Reduction {
  std::string_view name, types;
  uint32_t (*combine)(uint32_t a, uint32_t b);
};

constexpr Reduction kReductions[] = {
    {"add", "u32 s32", [](uint32_t a, uint32_t b) { return a + b; }},
    {"min", "u32", [](uint32_t a, uint32_t b) { return std::min(a, b); }},
    {"max", "u32", [](uint32_t a, uint32_t b) { return std::max(a, b); }},
    {"min", "s32", [](uint32_t a, uint32_t b) -> uint32_t { return std::min<int32_t>(a, b); }},
    {"max", "s32", [](uint32_t a, uint32_t b) -> uint32_t { return std::max<int32_t>(a, b); }},
    {"and", "b32", [](uint32_t a, uint32_t b) { return a & b; }},
    {"or", "b32", [](uint32_t a, uint32_t b) { return a | b; }},
    {"xor", "b32", [](uint32_t a, uint32_t b) { return a ^ b; }},
};

void reduce(Warp& warp, const Op& op, Mask lanes) {
  const uint32_t* values = warp.row<uint32_t>(op.rows[1]);
  Mask group = 0;
  uint32_t total = 0;
  set_lanes(warp, op.rows[0], lanes, [&](int lane) {
    if (std::exchange(group, peers(warp, op, lanes, lane)) == peers(warp, op, lanes, lane)) return total;
    total = values[lane];
    for (const int other : LanesOf{group & ~kLaneBit[lane]})
      total = kReductions[op.immediate].combine(total, values[other]);
    return total;
  });
}

void decode_redux(Decoder& d) {
  d.need_any("sync");
  const std::string_view name = d.need_any("add min max and or xor");
  const Type& type = d.take_type("u32 s32 b32");
  const auto* found = std::ranges::find_if(
      kReductions, [&](const Reduction& each) { return each.name == name && is_among(type.name, each.types); });
  if (found == std::end(kReductions)) d.lacks();
  emit_collective(d, reduce, {d.target(0, type).row, d.read(1, type).row}, d.read(2, "b32"))
      .with(Effect::Pure, 1)
      .immediate = static_cast<int>(found - kReductions);
}

// The rows are the lanes that hold the same, whether all do, and the wide value.
void match(Warp& warp, const Op& op, Mask lanes) {
  const uint64_t* values = warp.row<uint64_t>(op.rows[2]);
  set_lanes(warp, op.rows[0], lanes, [&](int lane) {
    Mask same = 0;
    for (const int other : LanesOf{peers(warp, op, lanes, lane)})
      same |= values[other] == values[lane] ? kLaneBit[other] : 0;
    warp.row<uint32_t>(op.rows[1])[lane] = same == peers(warp, op, lanes, lane);
    return same;
  });
}

void decode_match(Decoder& d) {
  d.need_any("sync");
  const bool all = d.need_any("any all") == "all";
  const Type& type = d.take_type("b32 b64");
  const auto [result, unanimous] = d.pair(0);
  const Value same = d.temporary();
  const Value agree = d.temporary();
  emit_collective(d, match, {same.row, agree.row, d.widen(d.read(1, type), type).row}, d.read(2, "b32"))
      .with(Effect::Pure, 2);
  if (unanimous != nullptr) d.write(*unanimous, "pred", agree);
  d.write(*result, "b32", all ? d.select(agree, same, d.constant(0)) : same);
}

void elect(Warp& warp, const Op& op, Mask lanes) {
  set_lanes(warp, op.rows[1], lanes, [&](int lane) { return first_lane(peers(warp, op, lanes, lane)) == lane; });
  set_lanes(warp, op.rows[0], lanes, [&](int lane) { return first_lane(peers(warp, op, lanes, lane)); });
}

void decode_elect(Decoder& d) {
  d.need_any("sync");
  d.need_capability(90);
  const auto [leader, elected] = d.pair(0);
  if (elected == nullptr) d.reject(leader->offset, "expected a register and a predicate, joined by '|'");
  emit_collective(d, elect, {d.target(*leader, "b32").row, d.target(*elected, "pred").row}, d.read(1, "b32"))
      .with(Effect::Pure, 2);
}

void decode_activemask(Decoder& d) {
  const Handler active = [](Warp& warp, const Op& op, Mask lanes) {
    set_lanes(warp, op.rows[0], lanes, [&](int) { return lanes; });
  };
  d.emit(active, {d.target(0, d.take_type("b32")).row}).with(Effect::Pure, 1);
}

constexpr Opcode kWarpWideOpcodes[] = {
    {"shfl", decode_shfl},   {"vote", decode_vote},   {"redux", decode_redux},
    {"match", decode_match}, {"elect", decode_elect}, {"activemask", decode_activemask},
};

}  // namespace

std::span<const Opcode> warp_opcodes() { return kWarpWideOpcodes; }

}  // namespace heddle::emulator
