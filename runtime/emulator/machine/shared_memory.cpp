#include "runtime/emulator/machine/shared_memory.h"

#include <algorithm>
#include <cstring>

#include "runtime/emulator/fault.h"

namespace heddle::emulator {
namespace {

// A mark holds the warp's number and its complement, so the OR of two warps' marks is the mark of no warp.
constexpr uint16_t kWarpBits = 0x3FF;
constexpr uint16_t kWritten = 1 << 10;
constexpr uint16_t kPlain = 1 << 11;

uint16_t mark_of(const SharedAccess& access) {
  return access.warp | (31 - access.warp) << 5 | (access.writes ? kWritten : 0) |
         (access.ordering == Ordering::Plain ? kPlain : 0);
}

bool is_race(uint16_t history, uint16_t mark) {
  const uint16_t merged = history | mark;
  return merged >= (kWritten | kPlain) && merged != (kWritten | kPlain | mark);
}

// Adds the mark for each lane that surely has no race, and returns the others. It takes four bytes' marks at a time.
template <int kBytes>
Mask add_marks(uint16_t* history, const std::byte* data, uint16_t mark, const Pointers& at, Mask lanes) {
  constexpr size_t kStep = std::min(kBytes, 4);
  const uint64_t marks = mark * uint64_t{0x0001'0001'0001'0001};
  Mask suspects = 0;
  for (const int lane : LanesOf{lanes}) {
    uint16_t* place = history + (at[lane] - data);
    std::array<uint64_t, kBytes / kStep> words{};
    uint64_t all = 0;
    for (size_t i = 0; i < words.size(); ++i) {
      std::memcpy(&words[i], place + i * kStep, 2 * kStep);
      all |= words[i];
      words[i] |= marks;
    }
    all |= all >> 32;
    if (is_race(all | all >> 16, mark)) {
      suspects |= kLaneBit[lane];
    } else {
      std::memcpy(place, words.data(), 2 * kBytes);
    }
  }
  return suspects;
}

// By the logarithm of the size.
constexpr std::array kAddMarks = {add_marks<1>, add_marks<2>, add_marks<4>, add_marks<8>, add_marks<16>, add_marks<32>};

// Lanes that want the same unit share one pass.
int count_passes(const PerLane<uint32_t>& units, Mask lanes, uint32_t unit_banks) {
  PerLane<uint32_t> first;
  Mask seen = 0;
  Mask colliding = 0;
  for (const int lane : LanesOf{lanes}) {
    const uint32_t bank = units[lane] & (unit_banks - 1);
    if ((seen & kLaneBit[bank]) == 0) first[bank] = units[lane];
    seen |= kLaneBit[bank];
    if (first[bank] != units[lane]) colliding |= kLaneBit[lane];
  }
  return 1 + (colliding == 0 ? 0 : count_passes(units, colliding, unit_banks));
}

}  // namespace

void SharedMemory::reset(const Layout& layout, int warps) {
  layout_ = &layout;
  data_.resize(layout.bytes());
  std::ranges::fill(data_, kPoison);
  history_.assign(warps > 1 ? layout.bytes() : 0, 0);
  touched_ = false;
}

void SharedMemory::synchronise() {
  if (touched_) std::ranges::fill(history_, 0);
  touched_ = false;
}

void SharedMemory::check_races(const SharedAccess& access, const Pointers& at, Mask lanes) {
  if (history_.empty()) return;
  touched_ = true;
  const auto add = kAddMarks[std::countr_zero(static_cast<unsigned>(access.bytes))];
  for (const int lane : LanesOf{add(history_.data(), data(), mark_of(access), at, lanes)}) {
    examine(access, at[lane] - data(), lane);
  }
}

void SharedMemory::examine(const SharedAccess& access, size_t position, int lane) {
  const uint16_t mark = mark_of(access);
  const std::byte* present = &data_[position];
  // Poison in written bytes means that an asynchronous copy is under way. It is compared when it lands.
  const bool harmless = access.payloads != nullptr &&
                        (std::memcmp(present, (*access.payloads)[lane].data(), access.bytes) == 0 ||
                         std::all_of(present, present + access.bytes, [](std::byte b) { return b == kPoison; }));
  for (uint16_t& history : std::span(&history_[position], access.bytes)) {
    if (!is_race(history, mark)) {
      history |= mark;
    } else if (harmless && (history & kWritten) != 0) {
      history = mark;
    } else {
      const Region& region = *std::ranges::find_if(
          layout_->regions(), [&](const Region& each) { return position < each.position + each.size; });
      const bool one_warp = std::popcount<unsigned>(history & kWarpBits) == 5;
      fail_lane(lane, CUDA_ERROR_LAUNCH_FAILED, "{} races with a {} by {}: there is no barrier between them",
                describe_access(access.writes ? "write" : "read", access.bytes, Space::Shared,
                                region.address + position - region.position, &region),
                (history & kWritten) != 0 ? "write" : "read",
                one_warp ? fmt::format("warp {}", history & 31) : "another warp");
    }
  }
}

// There are 32 banks of 4 bytes. Wider accesses are served 128 bytes' worth of lanes at a time.
int SharedMemory::bank_conflicts(int bytes, const Pointers& at, Mask lanes) const {
  const int shift = std::countr_zero(static_cast<unsigned>(std::max(bytes, 4)));
  const int group = 128 >> shift;
  PerLane<uint32_t> units;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    units[lane] = (reinterpret_cast<uintptr_t>(at[lane]) - reinterpret_cast<uintptr_t>(data_.data())) >> shift;
  }
  int conflicts = 0;
  for (int lane = 0; lane < kWarpSize; lane += group) {
    conflicts += count_passes(units, lanes & first_lanes(group) << lane, group) - 1;
  }
  return conflicts;
}

}  // namespace heddle::emulator
