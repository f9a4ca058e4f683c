#include "runtime/emulator/machine/block.h"

#include <algorithm>

#include "runtime/emulator/fault.h"
#include "runtime/support/arithmetic.h"
#include "runtime/support/text.h"

namespace heddle::emulator {
namespace {

std::string collapse_spaces(std::string_view text) {
  std::string result;
  for (const char c : text) {
    if (c > ' ') {
      result += c;
    } else if (!result.ends_with(' ')) {
      result += ' ';
    }
  }
  if (result.ends_with(' ')) result.pop_back();
  return result;
}

}  // namespace

std::string to_string(const Dim3& dim) { return fmt::format("({}, {}, {})", dim[0], dim[1], dim[2]); }

Dim3 coordinates(uint64_t index, const Dim3& extent) {
  if (index < extent[0]) return {static_cast<uint32_t>(index), 0, 0};
  const auto rest = static_cast<uint32_t>(index / extent[0]);
  return {static_cast<uint32_t>(index % extent[0]), rest % extent[1], rest / extent[1]};
}

void Block::run(const Grid& grid, uint64_t index) {
  grid_ = &grid;
  index_ = index;
  position_ = coordinates(index, grid.size);
  thread_count_ = grid.block_size[0] * grid.block_size[1] * grid.block_size[2];
  live_warps_ = warp_count_ = ceil_div(thread_count_, kWarpSize);
  warps_.resize(std::max<size_t>(warps_.size(), warp_count_));
  barriers_ = {};
  shared.reset(grid.shared, warp_count_);
  try {
    run_warps();
  } catch (Fault& fault) {
    fault.message = fmt::format("{}: {}", place(*running_, fault.lane), fault.message);
    throw;
  }
}

void Block::run_warps() {
  for (bool first_round = true; live_warps_ > 0; first_round = false) {
    bool ran = false;
    for (Warp& warp : warps()) {
      // Starting it only now finds its registers still in the cache.
      if (first_round) warp.start(*this, &warp - warps_.data());
      if (warp.exited() || warp.barrier) continue;
      ran = true;
      running_ = &warp;
      warp.run();
      if (!warp.exited()) continue;
      --live_warps_;
      for (int number = 0; number < kBarriers; ++number) release_if_complete(number);
    }
    if (ran) continue;
    running_ = &*std::ranges::find_if(warps(), [](const Warp& warp) { return !warp.exited(); });
    const Barrier& barrier = barriers_[*running_->barrier];
    fail_lane(first_lane(running_->live()), CUDA_ERROR_LAUNCH_FAILED,
              "deadlock: barrier {} needs {} but only {} can arrive", *running_->barrier,
              plural(expected_warps(barrier), "warp"), barrier.arrived_warps);
  }
}

int Block::expected_warps(const Barrier& barrier) const {
  return barrier.threads ? static_cast<int>(*barrier.threads / kWarpSize) : live_warps_;
}

void Block::arrive(Warp& warp, const Arrival& arrival) {
  const int lane = first_lane(warp.live());
  if (arrival.barrier >= kBarriers) {
    fail_lane(lane, CUDA_ERROR_ILLEGAL_INSTRUCTION, "there is no barrier {}; a block has {}", arrival.barrier,
              kBarriers);
  }
  if (arrival.threads && (*arrival.threads == 0 || *arrival.threads % kWarpSize != 0)) {
    fail_lane(lane, CUDA_ERROR_ILLEGAL_INSTRUCTION, "a barrier's thread count must be a multiple of 32, found {}",
              *arrival.threads);
  }
  Barrier& barrier = barriers_[arrival.barrier];
  barrier.threads = arrival.threads;
  ++barrier.arrived_warps;
  barrier.votes += arrival.votes;
  barrier.voters += std::popcount(warp.live());
  if (arrival.waits) warp.barrier = arrival.barrier;
  release_if_complete(static_cast<int>(arrival.barrier));
}

void Block::release_if_complete(int number) {
  Barrier& barrier = barriers_[number];
  if (barrier.arrived_warps == 0 || barrier.arrived_warps < expected_warps(barrier)) return;
  for (Warp& warp : warps()) {
    if (warp.barrier != number) continue;
    warp.barrier.reset();
    warp.barrier_votes = barrier.votes;
    warp.barrier_voters = barrier.voters;
  }
  barrier = {};
  shared.synchronise();
}

std::string Block::place(const Warp& warp, int lane) const {
  const ptx::Statement& statement = *warp.current_op().statement;
  const std::string_view text = grid_->source.text;
  return fmt::format("kernel {}, line {} ({}), block {}, thread {}", quote(grid_->name),
                     ptx::line_number(grid_->source, statement.offset),
                     collapse_spaces(text.substr(statement.offset, statement.end - statement.offset)),
                     to_string(position_), to_string(coordinates(warp.index() * kWarpSize + lane, grid_->block_size)));
}

}  // namespace heddle::emulator
