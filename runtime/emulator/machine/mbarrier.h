// An mbarrier's state. Its eight bytes of shared memory hold only a ticket, by which its block finds this.
#pragma once

#include <string>

#include "runtime/emulator/machine/clock.h"

namespace heddle::emulator {

class Warp;

// Misuse is a Fault of the lane.
class Mbarrier {
 public:
  Mbarrier(size_t position, Agent agent) : position_(position), agent_(agent) {}

  size_t position() const { return position_; }
  void init(int lane, uint32_t count);

  // Returns the phase that it arrived in. A warp that drops out arrives at no later phase.
  uint32_t arrive(Warp& warp, int lane, uint32_t count, bool drops);
  // Makes the phase wait for earlier copies too. That is one of its expected arrivals if it `counts`, and else an
  // extra.
  void arrive_after(Warp& warp, int lane, Stamp copies, bool counts);
  void expect_bytes(int lane, int64_t bytes);
  // It releases, as an arrival does.
  void complete_bytes(Warp& warp, int lane, int64_t bytes);
  // For copies that complete in the current phase.
  Stamp stamp() const { return {agent_, ended_ + 1}; }

  // Whether the phase with this number or this parity has ended. If so, the warp sees what came before that.
  bool test_phase(Warp& warp, uint32_t phase);
  bool test_parity(Warp& warp, int lane, uint32_t parity);
  // "its phase 3 still needs 2 arrivals and 4096 bytes".
  std::string describe_need() const;

 private:
  void end_phase_if_complete();

  size_t position_;
  Agent agent_;
  uint32_t ended_ = 0;  // Phases, through all its lives.
  uint32_t first_ = 0;  // Of those, before it was last initialised.
  bool is_last_phase_seen_ = true;
  int64_t expected_ = 0, pending_ = 0, pending_bytes_ = 0;
  Clock arrived_, released_;
};

}  // namespace heddle::emulator
