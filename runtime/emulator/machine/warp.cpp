#include "runtime/emulator/machine/warp.h"

#include <algorithm>

#include "runtime/emulator/fault.h"
#include "runtime/emulator/machine/block.h"

namespace heddle::emulator {
namespace {

constexpr int kBranchesPerTurn = 1 << 14;

}  // namespace

void Warp::start(Block& block, int index) {
  const Kernel& kernel = block.kernel();
  block_ = &block;
  ops_ = current_ = kernel.ops.data();
  index_ = index;
  live_ = first_lanes(block.thread_count() - index * kWarpSize);
  branches_left_ = kBranchesPerTurn;
  paths_.assign(1, {0, live_});
  barrier.reset();
  async_copies.copies.clear();
  local_.resize(kernel.locals.bytes() * kWarpSize);
  std::ranges::fill(local_, kPoison);
  fill_registers();
}

void Warp::fill_registers() {
  const Kernel& kernel = block_->kernel();
  registers_.resize(std::max(registers_.size(), kernel.register_bytes / sizeof(CacheLine)));
  std::fill_n(row<std::byte>(0), kernel.register_bytes, kPoison);
  for (const ConstantRow& constant : kernel.constants) {
    if (constant.wide) {
      std::fill_n(row<uint64_t>(constant.row), kWarpSize, constant.value);
    } else {
      std::fill_n(row<uint32_t>(constant.row), kWarpSize, constant.value);
    }
  }
  for (const SpecialRow& special : kernel.specials) {
    for (const int lane : LanesOf{live_}) row<uint32_t>(special.row)[lane] = special.value(*this, lane);
  }
}

Mask Warp::lanes_where(Row predicate) {
  const uint32_t* values = row<uint32_t>(predicate);
  Mask lanes = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) lanes |= (0 - (values[lane] & 1)) & kLaneBit[lane];
  return lanes;
}

void Warp::run() {
  // A path that used a whole turn may be spinning on a lock that the path furthest ahead holds.
  bool starved = branches_left_ <= 0;
  branches_left_ = kBranchesPerTurn;
  while (!exited() && !barrier && branches_left_ > 0) {
    const Path path = take_path(starved);
    follow(path, starved ? UINT32_MAX : rank_limit());
    starved = false;
  }
}

// The rank at which the running path must give way.
uint32_t Warp::rank_limit() const {
  uint32_t limit = UINT32_MAX;
  for (const Path& path : paths_) {
    if (!path.waiting) limit = std::min(limit, ops_[path.pc].rank);
  }
  return limit;
}

Warp::Path Warp::take_path(bool last) {
  const auto chosen = std::ranges::min_element(paths_, {}, [&](const Path& path) {
    return std::pair(path.waiting, last ? ~ops_[path.pc].rank : ops_[path.pc].rank);
  });
  const Path path = *chosen;
  paths_.erase(chosen);
  if (path.waiting) {
    current_ = &ops_[path.pc];
    fail_lane(first_lane(path.lanes), CUDA_ERROR_LAUNCH_FAILED,
              "deadlock: lanes 0x{:08x} wait here for lanes 0x{:08x} of their warp, which wait elsewhere", path.lanes,
              members(*current_, path.lanes) & ~path.lanes);
  }
  return path;
}

void Warp::park(Path path) {
  const auto same = std::ranges::find(paths_, path.pc, &Path::pc);
  if (same == paths_.end()) {
    paths_.push_back(path);
  } else {
    *same = {path.pc, path.lanes | same->lanes};
  }
}

void Warp::follow(Path path, uint32_t limit) {
  do {
    const Op& op = *(current_ = &ops_[path.pc]);
    const Mask lanes = op.guard == kNoRow ? path.lanes : path.lanes & (lanes_where(op.guard) ^ op.guard_flip);
    if (lanes == 0) {
      ++path.pc;
      continue;
    }
    switch (op.flow) {
      [[likely]] case Flow::Next:
        op.run(*this, op, lanes);
        ++path.pc;
        break;
      case Flow::Branch:
        --branches_left_;
        if (lanes != path.lanes) {
          park({path.pc + 1, path.lanes & ~lanes});
          return park({op.target, lanes});
        }
        path.pc = op.target;
        if (branches_left_ <= 0) return park(path);
        break;
      case Flow::Collective:
      case Flow::Barrier:
        if (!run_collective(op, path, lanes)) return park({path.pc, path.lanes, true});
        ++path.pc;
        if (op.flow == Flow::Barrier) return park(path);
        break;
      case Flow::Exit:
        // Nothing waits for a lane that has exited.
        live_ &= ~lanes;
        for (Path& other : paths_) other.waiting = false;
        return;
    }
  } while (ops_[path.pc].rank < limit);
  park(path);
}

Mask Warp::members(const Op& op, Mask lanes) {
  if (op.members == kNoRow) return live_;
  Mask all = 0;
  for (const int lane : LanesOf{lanes}) {
    const Mask mask = row<Mask>(op.members)[lane];
    if ((mask & kLaneBit[lane]) == 0) {
      fail_lane(lane, CUDA_ERROR_ILLEGAL_INSTRUCTION, "the member mask 0x{:08x} leaves out this lane", mask);
    }
    all |= mask;
  }
  return all & live_;
}

// Returns false if it must wait for other lanes.
bool Warp::run_collective(const Op& op, Path path, Mask lanes) {
  const Mask needed = members(op, lanes);
  if (const Mask skipping = needed & path.lanes & ~lanes) {
    fail_lane(first_lane(skipping), CUDA_ERROR_ILLEGAL_INSTRUCTION,
              "lanes 0x{:08x} must take part in this instruction, but their guard is false", skipping);
  }
  if ((needed & ~lanes) != 0) return false;
  op.run(*this, op, lanes);
  return true;
}

}  // namespace heddle::emulator
