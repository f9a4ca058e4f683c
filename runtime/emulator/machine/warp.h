// Thirty-two threads that execute together. Lanes that branch apart become paths, which run in turn and merge where
// they meet.
#pragma once

#include <vector>

#include "runtime/emulator/machine/shared_memory.h"

namespace heddle::emulator {

class Block;

// The cp.async copies that a warp has issued and not yet waited for. Each lane has its own groups.
struct AsyncCopies {
  struct Copy {
    Mask lanes;  // Those still pending.
    int bytes;
    Pointers to;
    Payloads payloads;
    PerLane<uint32_t> groups;
  };
  std::vector<Copy> copies;  // Oldest first.
  PerLane<uint32_t> committed_groups{};
};

class Warp {
 public:
  void start(Block& block, int index);
  // Runs until it exits, waits at a barrier, or has had its turn. The last lets a warp spin until another acts.
  void run();
  bool exited() const { return live_ == 0; }

  Block& block() const { return *block_; }
  int index() const { return index_; }
  Mask live() const { return live_; }
  // The op that is running, or that ran last.
  const Op& current_op() const { return *current_; }

  template <class T>
  T* row(Row row) {
    return reinterpret_cast<T*>(reinterpret_cast<std::byte*>(registers_.data()) + row);
  }
  Mask lanes_where(Row predicate);
  // Lane 0's; each next lane's follows it.
  std::byte* local_memory() { return local_.data(); }

  std::optional<int> barrier;   // The one that it waits at.
  uint32_t barrier_votes = 0;   // For bar.red: how many threads at the last barrier voted true,
  uint32_t barrier_voters = 0;  // of how many.
  AsyncCopies async_copies;

 private:
  struct Path {
    uint32_t pc;
    Mask lanes;
    bool waiting = false;  // At a collective, for other lanes.
  };
  struct alignas(64) CacheLine {
    std::byte bytes[64];
  };

  void fill_registers();
  uint32_t rank_limit() const;
  Path take_path(bool last);
  void park(Path path);
  void follow(Path path, uint32_t limit);
  Mask members(const Op& op, Mask lanes);
  bool run_collective(const Op& op, Path path, Mask lanes);

  Block* block_ = nullptr;
  const Op* ops_ = nullptr;
  const Op* current_ = nullptr;
  int index_ = 0;
  Mask live_ = 0;
  int branches_left_ = 0;
  std::vector<Path> paths_;  // At different ops. The one that is running is not among them.
  std::vector<CacheLine> registers_;
  std::vector<std::byte> local_;
};

}  // namespace heddle::emulator
