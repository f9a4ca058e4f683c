// Warpgroups: four warps that multiply together with wgmma, fed by a producer in another warp.
//
// A warpgroup sums 64 rows, and each warp 16 of them. For every 8 columns a thread holds four sums:
//
//     column    0 1  2 3  4 5  6 7
//     row 0     t0   t1   t2   t3      sums 0 and 1
//     row 1     t4   t5   t6   t7
//     row 8     t0   t1   t2   t3      sums 2 and 3
//
// So 8 consecutive sums, rounded to 16 bits, are a 16 x 16 fragment as stmatrix stores it and as wgmma takes its A.
#pragma once

#include "codegen/gpu/hopper/panels.h"

namespace heddle::gpu {

inline constexpr int64_t kGroupWarps = 4, kGroupThreads = 128;
inline constexpr int64_t kGroupRows = 64, kWarpRows = 16;
// How many sums a multiprocessor's tensor cores take through 128 bytes of k in a cycle.
inline constexpr double kSumsPerCycle = 32;

// A thread of a consumer warpgroup.
struct Consumer {
  Term group, warp, lane;  // The warp is within the group.

  // Where its i-th sum lies, among its warp's rows.
  Term row(int i) const { return floor_div(lane, 4) + i / 2 % 2 * 8; }
  Term column(int i) const { return floor_mod(lane, 4) * 2 + (i / 4 * 8 + i % 2); }
  // For ldmatrix and stmatrix, each thread gives the address of one row of one 8 x 8 of a fragment.
  Term fragment_row() const { return floor_mod(lane, kWarpRows); }
  Term fragment_column() const { return floor_div(lane, kWarpRows) * 8; }
};

// The thread's warp in its block, as a value that ptxas knows the warp agrees on.
loop::Expr own_warp(Frame& frame, Term thread);
// For a thread of the block's first `groups` warpgroups. `warp` is its own_warp.
Consumer consumer_of(Frame& frame, Term thread, const loop::Expr& warp, int64_t groups);

// Two consumer warpgroups that take turns meet at a barrier for each: SyncNamed awaits a group's turn, and ArriveNamed
// gives it. The group counts modulo 2.
void meet(Frame& frame, loop::Intrinsic how, Term group);

// The threads of a block: consumer warpgroups, and then the producer.
struct Team {
  int64_t groups;
  // The producer is then a whole warpgroup, which gives registers up. There must be two consumers: each gets 232, or
  // 208 if the producer gathers.
  bool moves_registers = false;
  // The producer is then a whole warpgroup, and all its threads produce.
  bool gathers = false;
  // Blocks then run in clusters of two, which use each other's mbarriers.
  bool is_paired = false;

  int64_t threads() const;
  // For the body of a Frame::launch_early. One thread runs `prepare`, which initialises mbarriers, and the block waits
  // for it and for the kernel before. Then one thread runs `produce`, or if they gather, all of the producer's.
  void run(Frame& frame, Term thread, const std::function<void()>& prepare, const std::function<void()>& produce,
           const std::function<void(const Consumer&)>& consume) const;
};

// An operand of wgmma: a descriptor of a place in a tile, or for A a fragment in registers.
struct WgmmaOperand {
  loop::Expr value;
  DType dtype;
  bool is_transposed = false;
};

// The part of a tile that starts at this row of A or column of B, and at this k. Only 16-bit tiles may be other than
// k-major, and `outer` is then at the start of a panel.
WgmmaOperand describe(Frame& frame, const PanelTile& tile, bool is_k_major, Term outer, Term k, Term stage);

// A warpgroup's 64 rows of sums. From `multiply` until they are settled, nothing else may touch them:
//
//     FenceWgmmas; multiply; multiply; CommitWgmmas; ... WaitWgmmas; settle
class Sums {
 public:
  Sums(loop::Builder& builder, int64_t columns, DType dtype = DType::F32);

  // Adds a product to the sums, or with `adds` false replaces them.
  void multiply(const WgmmaOperand& a, const WgmmaOperand& b, bool adds = true) const;
  // Call this after the wait; and between assigning to the sums and the next fence.
  void settle() const;
  // A variable with a lane for each of the thread's sums. It starts as zero.
  const loop::Expr& values() const { return values_; }

 private:
  loop::Builder& builder_;
  loop::Expr values_;
};

}  // namespace heddle::gpu
