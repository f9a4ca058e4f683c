// Runs one block at a time: its warps in turn, each as far as it can go.
#pragma once

#include "runtime/emulator/machine/shared_memory.h"
#include "runtime/emulator/machine/warp.h"
#include "runtime/session.h"

namespace heddle::emulator {

using Dim3 = std::array<uint32_t, 3>;

// "(128, 1, 1)".
std::string to_string(const Dim3& dim);
// The coordinates of a linear index, x fastest.
Dim3 coordinates(uint64_t index, const Dim3& extent);

// What all the blocks of a launch share.
struct Grid {
  const Kernel& kernel;
  std::string_view name;
  const Source& source;
  Dim3 size, block_size;
  const Layout& shared;
  uint32_t dynamic_shared_bytes;
  std::byte* parameters;
  const Layout& constants;
  std::byte* constant_data;
  const GlobalMemory& global;
  int multiprocessors;
};

class Block {
 public:
  static constexpr uint32_t kBarriers = 16;

  // A Fault says in which kernel, line, block and thread it happened.
  void run(const Grid& grid, uint64_t index);

  const Grid& grid() const { return *grid_; }
  const Kernel& kernel() const { return grid_->kernel; }
  uint64_t index() const { return index_; }
  const Dim3& position() const { return position_; }
  int thread_count() const { return thread_count_; }

  struct Arrival {
    uint32_t barrier;
    std::optional<uint32_t> threads;  // How many complete it, if not all that are live.
    bool waits;
    uint32_t votes;
  };
  void arrive(Warp& warp, const Arrival& arrival);

  SharedMemory shared;
  MemoryCounts counts;  // Of every block that this object has run.

 private:
  struct Barrier {
    std::optional<uint32_t> threads;
    int arrived_warps = 0;
    uint32_t votes = 0, voters = 0;
  };

  std::span<Warp> warps() { return {warps_.data(), static_cast<size_t>(warp_count_)}; }
  int expected_warps(const Barrier& barrier) const;
  void release_if_complete(int number);
  void run_warps();
  std::string place(const Warp& warp, int lane) const;

  const Grid* grid_ = nullptr;
  uint64_t index_ = 0;
  Dim3 position_{};
  int thread_count_ = 0, warp_count_ = 0, live_warps_ = 0;
  std::vector<Warp> warps_;  // It never shrinks, so that later launches reuse the registers.
  Warp* running_ = nullptr;
  std::array<Barrier, kBarriers> barriers_;
};

}  // namespace heddle::emulator
