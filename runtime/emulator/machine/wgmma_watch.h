// Guards the registers that a warp lends to wgmma: a wgmma.fence must come between an ordinary access and a wgmma, and
// a wait between a wgmma and an ordinary access. PTX's registers are virtual, and ptxas removes the moves that a
// compiler leaves between them, so a move is no access: it hands on what is known of the value.
#pragma once

#include <span>
#include <vector>

#include "runtime/emulator/machine/kernel.h"

namespace heddle::emulator {

// Sets Op::is_watched.
void choose_watched_ops(Kernel& kernel);

class WgmmaWatch {
 public:
  void reset(const Kernel& kernel);

  void fence() { ++fences_; }
  // Groups are numbered from 1.
  void finish(uint32_t group) { finished_ = std::max(finished_, group); }
  // These two throw a Fault.
  void access(const Warp& warp, const Op& op, Mask lanes);
  void lend(const Warp& warp, std::span<const Row> sums, std::span<const Row> fragment, uint32_t group);

 private:
  struct Use {
    const Op* op = nullptr;
    uint32_t when = 0;  // How many fences came before it; or of a wgmma, its group.
  };
  struct Uses {
    Use write, any, wgmma;
    bool is_sum = false;  // Of that wgmma.
  };

  void need_finished(const Warp& warp, const Uses& uses, int lane) const;
  void need_fence(const Warp& warp, const Use& use) const;

  std::vector<Uses> uses_;  // By slot.
  uint32_t fences_ = 0, finished_ = 0;
};

}  // namespace heddle::emulator
