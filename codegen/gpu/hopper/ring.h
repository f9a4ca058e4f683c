// The mbarriers of a ring of stages, which one thread fills by box copies and some warps read.
//
//     producer:  await_room(u), expect(u), LoadBox  waits for empty[s], and arms full[s]
//     consumer:  await(u) ... Wgmma ... release(u)  waits for full[s]; each warp arrives at empty[s]
//
// Both sides count their uses of the ring from 0, across all of a block's work, and use u has stage s = u % stages. A
// wait knows only a round's parity, so a consumer may await u only once u - stages is known to have arrived.
//
// Two blocks that load for each other keep their rings in step: a stage is empty only when both have released it.
#pragma once

#include "codegen/gpu/parts/frame.h"

namespace heddle::gpu {

class Ring {
 public:
  Ring(Frame& frame, int64_t stages, bool is_paired = false);

  // One thread calls this, before the block's threads part. That many warps of each block release each use. A use is
  // full when its boxes have arrived, and threads that gather have finished that many times.
  void initialise(int64_t warps, int64_t finishes = 0) const;
  Term stage(Term use) const { return floor_mod(use, stages_); }

  void await_room(Term use) const;
  // Gives the mbarrier on which that many bytes of boxes must then be loaded.
  loop::Expr expect(Term use, int64_t bytes) const;
  // Each thread that gathers calls this after its copies, for every use.
  void finish_gathering(Term use) const;
  // It calls this too if it may have stored to the stage itself, which the other doesn't wait for.
  void finish_storing(Term use) const;
  // After that many uses. A block must not end while its partner may still arrive at its mbarriers.
  void drain(Term uses) const;

  void await(Term use) const;
  // All of a warp's threads call this, when they have waited for its Wgmmas that read the stage.
  void release(Term use) const;

 private:
  loop::Expr full(Term stage) const;
  loop::Expr empty(Term stage) const;
  void wait(const loop::Expr& mbarrier, Term round) const;

  Frame& frame_;
  int64_t stages_;
  bool is_paired_;
  loop::Array mbarriers_;
};

}  // namespace heddle::gpu
