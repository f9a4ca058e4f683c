#include "runtime/emulator/machine/access.h"

#include <cstring>

#include "runtime/emulator/fault.h"
#include "runtime/emulator/machine/block.h"

namespace heddle::emulator {
namespace {

constexpr std::string_view kActionNames[] = {"read", "write", "atomic update"};

// A region as one warp sees it.
struct Mapping {
  const Region* region = nullptr;
  std::byte* data = nullptr;
  uint64_t lane_stride = 0;
};

Mapping map_in(const Layout& layout, std::byte* storage, uint64_t address, uint64_t lane_stride = 0) {
  const Region* region = layout.find(address);
  return region != nullptr ? Mapping{region, storage + region->position, lane_stride} : Mapping{};
}

Mapping map(Warp& warp, Space space, uint64_t address) {
  const Grid& grid = warp.block().grid();
  switch (space) {
    case Space::Global: {
      const GlobalMemory::Allocation* allocation = grid.global.find(address);
      return allocation != nullptr ? Mapping{&allocation->region, allocation->data.get()} : Mapping{};
    }
    case Space::Shared: return map_in(grid.shared, warp.block().shared.data(), address);
    case Space::Local: return map_in(grid.kernel.locals, warp.local_memory(), address, grid.kernel.locals.bytes());
    case Space::Const: return map_in(grid.constants, grid.constant_data, address);
    case Space::Param: return map_in(grid.kernel.parameters, grid.parameters, address);
    case Space::Generic:
    case Space::Register: break;
  }
  HEDDLE_UNREACHABLE();
}

void check_lane(const Access& access, int lane, Space space, uint64_t address, const Region* region) {
  const std::string_view action = kActionNames[static_cast<int>(access.action)];
  const auto describe = [&] { return describe_access(action, access.bytes, space, address, region); };
  if (region == nullptr || !region->holds(address, access.bytes)) {
    throw Fault(CUDA_ERROR_ILLEGAL_ADDRESS, describe_stray_access(action, access.bytes, space, address, region), lane);
  }
  if ((address & (access.alignment - 1)) != 0) {
    fail_lane(lane, CUDA_ERROR_MISALIGNED_ADDRESS, "{} is not aligned to {} bytes", describe(), access.alignment);
  }
  const bool allowed = access.action == Action::Read || space == Space::Global || space == Space::Shared ||
                       (space == Space::Local && access.action == Action::Write);
  if (!allowed) fail_lane(lane, CUDA_ERROR_INVALID_ADDRESS_SPACE, "{} is not allowed in that space", describe());
}

HEDDLE_VECTORISED void compute_addresses(Warp& warp, const Address& address, PerLane<uint64_t>& __restrict addresses) {
  const uint64_t offset = address.offset;
  if (address.wide) {
    const uint64_t* base = warp.row<uint64_t>(address.base);
    for (int lane = 0; lane < kWarpSize; ++lane) addresses[lane] = base[lane] + offset;
  } else {
    const uint32_t* base = warp.row<uint32_t>(address.base);
    for (int lane = 0; lane < kWarpSize; ++lane) addresses[lane] = static_cast<uint32_t>(base[lane] + offset);
  }
}

// Sets the pointer of each lane whose access is sound and within the region, and returns those lanes.
HEDDLE_VECTORISED Mask point_into(const Mapping& mapping, uint64_t start, const Access& access,
                                  const PerLane<uint64_t>& addresses, Pointers& __restrict at) {
  const uint64_t last = mapping.region->size - access.bytes;
  const uint64_t misalignment = access.alignment - 1;
  const uint64_t stride = mapping.lane_stride;
  auto data = reinterpret_cast<uintptr_t>(mapping.data);
  auto pointers = std::bit_cast<PerLane<uintptr_t>>(at);
  uint64_t inside = 0;
  for (int lane = 0; lane < kWarpSize; ++lane, data += stride) {
    const uint64_t offset = addresses[lane] - start;
    const uint64_t sound = 0 - uint64_t((offset <= last) & ((addresses[lane] & misalignment) == 0));
    inside |= sound & kLaneBit[lane];
    pointers[lane] |= sound & (data + offset);
  }
  at = std::bit_cast<Pointers>(pointers);
  return inside;
}

template <int kBytes>
void deposit_sized(const Pointers& to, const Payloads& payloads, Mask lanes) {
  for (const int lane : LanesOf{lanes}) std::memcpy(to[lane], payloads[lane].data(), kBytes);
}

}  // namespace

Pointers locate(Warp& warp, const Access& access, Mask lanes) {
  Block& block = warp.block();
  PerLane<uint64_t> addresses;
  compute_addresses(warp, access.address, addresses);
  Pointers at{};
  Mask in_shared = 0;
  // Each round serves the lanes that share a region with the lowest one left: nearly always, all of them.
  while (lanes != 0) {
    const int lane = first_lane(lanes);
    const bool generic = access.address.space == Space::Generic;
    const Space space = generic ? space_of(addresses[lane]) : access.address.space;
    const uint64_t base = generic ? window(space) : 0;
    const Mapping mapping = map(warp, space, addresses[lane] - base);
    check_lane(access, lane, space, addresses[lane] - base, mapping.region);
    const Mask served = lanes & point_into(mapping, base + mapping.region->address, access, addresses, at);
    lanes &= ~served;
    if (space == Space::Shared) in_shared |= served;
    if (space != Space::Global) continue;
    const int64_t bytes = std::popcount(served) * access.bytes;
    if (access.action != Action::Write) block.counts.global_bytes_read += bytes;
    if (access.action != Action::Read) block.counts.global_bytes_written += bytes;
    const int width = std::min(std::countr_zero<unsigned>(access.alignment), 4);
    block.counts.global_bytes_by_width[width] += access.action == Action::Update ? 2 * bytes : bytes;
  }

  const Ordering ordering = access.address.ordering;
  if (ordering == Ordering::Synchronising) block.shared.synchronise();
  if (in_shared != 0) {
    const bool writes = access.action != Action::Read;
    block.shared.check_races({warp.index(), access.bytes, writes, ordering, access.payloads}, at, in_shared);
    block.counts.bank_conflicts += block.shared.bank_conflicts(access.bytes, at, in_shared);
  }
  return at;
}

void write(Warp& warp, const Address& address, int bytes, const Payloads& payloads, Mask lanes) {
  deposit(locate(warp, {address, Action::Write, bytes, bytes, &payloads}, lanes), bytes, payloads, lanes);
}

void deposit(const Pointers& to, int bytes, const Payloads& payloads, Mask lanes) {
  static constexpr std::array kBySizeLog2 = {deposit_sized<1>, deposit_sized<2>,  deposit_sized<4>,
                                             deposit_sized<8>, deposit_sized<16>, deposit_sized<32>};
  kBySizeLog2[std::countr_zero(static_cast<unsigned>(bytes))](to, payloads, lanes);
}

}  // namespace heddle::emulator
