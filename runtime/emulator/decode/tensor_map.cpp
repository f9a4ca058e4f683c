// The instructions by which a kernel makes its own tensor maps.
#include "runtime/emulator/machine/tensor_map.h"

#include <algorithm>
#include <cstring>

#include "runtime/emulator/decode/opcodes.h"
#include "runtime/emulator/machine/access.h"

namespace heddle::emulator {
namespace {

constexpr int kPieceBytes = 16;

struct Field {
  std::string_view name;
  size_t offset;
  int bytes;
  int count = 0;  // If it is an array.
};

constexpr Field kFields[] = {
    {"global_address", offsetof(EncodedMap, address), 8},
    {"global_dim", offsetof(EncodedMap, extents), 8, EncodedMap::kMaxRank},
    {"global_stride", offsetof(EncodedMap, strides), 8, EncodedMap::kMaxRank - 1},
    {"box_dim", offsetof(EncodedMap, box), 2, EncodedMap::kMaxRank},
    {"element_stride", offsetof(EncodedMap, steps), 2, EncodedMap::kMaxRank},
    {"rank", offsetof(EncodedMap, rank), 2},
    {"elemtype", offsetof(EncodedMap, type), 2},
    {"interleave_layout", offsetof(EncodedMap, interleave), 2},
    {"swizzle_mode", offsetof(EncodedMap, swizzle), 2},
    {"fill_mode", offsetof(EncodedMap, fill), 2},
};

// PTX numbers three of the types differently from cuda.h.
int driver_type(int type) {
  constexpr int kFirstMoved = 8;
  constexpr std::array kMoved = {CU_TENSOR_MAP_DATA_TYPE_FLOAT32_FTZ, CU_TENSOR_MAP_DATA_TYPE_FLOAT64,
                                 CU_TENSOR_MAP_DATA_TYPE_BFLOAT16};
  return type >= kFirstMoved && type - kFirstMoved < kMoved.size() ? kMoved[type - kFirstMoved] : type;
}

void decode_replace(Decoder& d) {
  d.need_target("sm_90a");
  d.need_any("tile");
  d.need_any("b1024");
  const auto* field = std::ranges::find_if(kFields, [&](const Field& each) { return d.take(each.name); });
  if (field == std::end(kFields)) d.lacks();
  const int axis = field->count > 0 ? d.small_integer(1) : 0;
  if (axis > 0 && axis >= field->count) d.reject(d.operand(1).offset, "a tensor map has no such axis");
  const Type& type = d.take_type(field->name == "global_address" || field->name == "global_stride" ? "b64" : "b32");
  Value value =
      field->name == "elemtype" ? d.constant(driver_type(d.small_integer(1))) : d.read(field->count > 0 ? 2 : 1, type);
  if (field->name == "rank") value = d.map_scalar([](uint32_t last_axis) { return last_axis + 1; }, value);
  Address address = d.address(0, take_space(d, "global shared::cta"));
  address.offset += field->offset + static_cast<size_t>(axis * field->bytes);
  emit_store(d, address, field->bytes, {(field->bytes == 8 ? d.widen(value, type) : value).row});
}

// The row is the source's address, and the op's address is the destination's. One lane does the whole copy.
void copy_map(Warp& warp, const Op& op, Mask lanes) {
  const int lane = first_lane(lanes);
  Address from{.base = op.rows[0], .space = Space::Shared}, to = op.address;
  for (; from.offset < sizeof(CUtensorMap); from.offset += kPieceBytes, to.offset += kPieceBytes) {
    Doubts doubts;
    Payloads payloads;
    std::memcpy(payloads[lane].data(), read(warp, {from, kPieceBytes}, kLaneBit[lane], doubts)[lane], kPieceBytes);
    if (doubts.lanes != 0) warp.registers.make_twins(op);
    write(warp, {to, kPieceBytes}, kLaneBit[lane], payloads, doubts);
  }
}

void decode_tensormap(Decoder& d) {
  if (d.need_any("replace cp_fenceproxy") == "replace") return decode_replace(d);
  d.need_capability(90);
  for (const std::string_view modifier :
       {"global", "shared::cta", "tensormap::generic", "release", "cta cluster gpu sys", "sync", "aligned"}) {
    d.need_any(modifier);
  }
  if (d.small_integer(2) != sizeof(CUtensorMap)) d.reject(d.operand(2).offset, "expected a size of 128");
  const Value from = d.wide_address(d.address(1, Space::Shared));
  const Address to = d.address(0, Space::Global);
  emit_collective(d, copy_map, {from.row}, {}).address = to;
}

constexpr Opcode kTensorMapOpcodes[] = {{"tensormap", decode_tensormap}};

}  // namespace

std::span<const Opcode> tensor_map_opcodes() { return kTensorMapOpcodes; }

}  // namespace heddle::emulator
