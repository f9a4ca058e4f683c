// This process as one rank of an MPI job. Open MPI is loaded and started by the first call that needs it.
#pragma once

#include <memory>
#include <span>

#include "runtime/cluster/fabric.h"

namespace heddle {

struct Ranks {
  int own = 0, count = 1;
  int local = 0;  // Among the ranks on this machine.
};

// A RunError if there is no MPI.
const Ranks& ranks();
inline int rank_of(int32_t device) { return device == kHostDevice ? 0 : device; }

// Every rank makes these calls, in the same order.
void broadcast(std::span<std::byte> bytes, int from_rank);
void wait_for_ranks();
// `groups` has the devices of each collective that it will run.
std::unique_ptr<Fabric> make_rank_fabric(std::span<const std::vector<int32_t>> groups);

// One of these ends the process's part in the job, if MPI has been started. The second ends every rank with this exit
// code, since the others may be waiting for this one.
void finish_ranks();
void abort_ranks(int exit_code);

}  // namespace heddle
