// The mbarriers of a ring of stages, which one thread fills by box copies and some warps read.
//
//     producer:  claim(u) ... LoadBox ...          waits for empty[s], and arms full[s]
//     consumer:  await(u) ... Wgmma ... release(u)  waits for full[s]; each warp arrives at empty[s]
//
// Both sides count their uses of the ring from 0, across all of a block's work, and use u has stage s = u % stages. A
// wait knows only a round's parity, so a consumer may await u only once u - stages is known to have arrived.
#pragma once

#include "codegen/gpu/frame.h"

namespace heddle::gpu {

class Ring {
 public:
  Ring(Frame& frame, int64_t stages);

  // One thread calls this, before the block's threads part. That many warps release each use.
  void initialise(int64_t warps) const;
  Term stage(Term use) const { return floor_mod(use, stages_); }

  // Gives the mbarrier on which that many bytes must then be loaded.
  loop::Expr claim(Term use, int64_t bytes) const;
  void await(Term use) const;
  // All of a warp's threads call this, when they have waited for its Wgmmas that read the stage.
  void release(Term use) const;

 private:
  loop::Expr full(Term stage) const;
  loop::Expr empty(Term stage) const;
  void wait(const loop::Expr& mbarrier, Term round) const;

  Frame& frame_;
  int64_t stages_;
  loop::Array mbarriers_;
};

}  // namespace heddle::gpu
