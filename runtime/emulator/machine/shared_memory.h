// A block's shared memory, which watches its accesses for races between warps and for bank conflicts.
#pragma once

#include <vector>

#include "runtime/emulator/machine/kernel.h"

namespace heddle::emulator {

inline constexpr int kMaxAccessBytes = 32;

// Where each lane's access lands on the host.
using Pointers = PerLane<std::byte*>;
// What each lane is about to write.
using Payloads = PerLane<std::array<std::byte, kMaxAccessBytes>>;

struct SharedAccess {
  int warp;
  int bytes;
  bool writes;
  Ordering ordering;
  const Payloads* payloads;  // Null if unknown, or for a read.
};

class SharedMemory {
 public:
  void reset(const Layout& layout, int warps);
  std::byte* data() { return data_.data(); }

  // Call before the access. It is a fault if another warp has touched the same bytes since the last synchronisation,
  // and either writes. Warps may, though, write the same value.
  void check_races(const SharedAccess& access, const Pointers& at, Mask lanes);
  // Any barrier or fence is taken to order all warps, so a race may be missed but is never invented.
  void synchronise();

  // The number of extra passes that the access needs because lanes want different words of one bank.
  int bank_conflicts(int bytes, const Pointers& at, Mask lanes) const;

 private:
  void examine(const SharedAccess& access, size_t position, int lane);

  const Layout* layout_ = nullptr;
  std::vector<std::byte> data_;
  std::vector<uint16_t> history_;  // For each byte, the OR of its accesses' marks. Empty if there is only one warp.
  bool touched_ = false;
};

}  // namespace heddle::emulator
