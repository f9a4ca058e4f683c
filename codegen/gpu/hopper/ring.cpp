#include "codegen/gpu/hopper/ring.h"

namespace heddle::gpu {

using namespace loop;

Ring::Ring(Frame& frame, int64_t stages)
    : frame_(frame),
      stages_(stages),
      mbarriers_(frame.builder.allocate(Space::Shared, DType::U64, 2 * stages, size_of(DType::U64))) {}

void Ring::initialise(int64_t warps) const {
  for (int64_t stage = 0; stage < stages_; ++stage) {
    frame_.builder.run(Intrinsic::InitMbarrier, {full(stage), i32(1)});
    frame_.builder.run(Intrinsic::InitMbarrier, {empty(stage), i32(warps)});
  }
}

// In the first round this waits for the phase before an mbarrier's first, which counts as over.
Expr Ring::claim(Term use, int64_t bytes) const {
  wait(empty(stage(use)), floor_div(use, stages_) + 1);
  frame_.builder.run(Intrinsic::ArriveExpecting, {full(stage(use)), i32(bytes)});
  return full(stage(use));
}

void Ring::await(Term use) const { wait(full(stage(use)), floor_div(use, stages_)); }

void Ring::release(Term use) const {
  const Expr mbarrier = empty(stage(use));
  frame_.builder.when(call(Intrinsic::Elect), [&] { frame_.builder.run(Intrinsic::Arrive, {mbarrier}); });
}

Expr Ring::full(Term stage) const { return frame_.lowering.address(mbarriers_, stage); }

Expr Ring::empty(Term stage) const { return frame_.lowering.address(mbarriers_, stage + stages_); }

void Ring::wait(const Expr& mbarrier, Term round) const {
  frame_.builder.run(Intrinsic::WaitMbarrier, {mbarrier, frame_.lowering.offset(floor_mod(round, 2))});
}

}  // namespace heddle::gpu
