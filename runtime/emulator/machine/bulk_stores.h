// One thread's bulk stores. A wait that covers their shared memory alone leaves their global bytes as good as
// unwritten.
#pragma once

#include <vector>

#include "runtime/emulator/machine/clock.h"
#include "runtime/emulator/machine/global_memory.h"

namespace heddle::emulator {

class BulkStores : public CopyQueue {
 public:
  using CopyQueue::CopyQueue;

  void add(GlobalStorage& storage, uint64_t position, uint64_t bytes) {
    pieces_.push_back({&storage, position, bytes, next().time});
  }
  // Marks what was stored up to that time as written.
  void land(uint32_t time) {
    const auto end = std::ranges::upper_bound(pieces_, time, {}, &Piece::time);
    for (const Piece& piece : std::span(pieces_.begin(), end)) piece.storage->mark_written(piece.position, piece.bytes);
    pieces_.erase(pieces_.begin(), end);
  }

 private:
  struct Piece {
    GlobalStorage* storage;
    uint64_t position, bytes;
    uint32_t time;
  };
  std::vector<Piece> pieces_;
};

}  // namespace heddle::emulator
