#include "codegen/gpu/hopper/ring.h"

#include "runtime/cuda/architectures.h"

namespace heddle::gpu {

using namespace loop;

Ring::Ring(Frame& frame, int64_t stages, bool is_paired)
    : frame_(frame),
      stages_(stages),
      is_paired_(is_paired),
      mbarriers_(frame.builder.allocate(DType::U64, 2 * stages, size_of(DType::U64))) {}

void Ring::initialise(int64_t warps, int64_t finishes) const {
  for (int64_t stage = 0; stage < stages_; ++stage) {
    frame_.builder.run(Intrinsic::InitMbarrier, {full(stage), i32(1 + finishes)});
    frame_.builder.run(Intrinsic::InitMbarrier, {empty(stage), i32(is_paired_ ? 2 * warps : warps)});
  }
}

// In the first round this waits for the phase before an mbarrier's first, which counts as over.
void Ring::await_room(Term use) const { wait(empty(stage(use)), floor_div(use, stages_) + 1); }

void Ring::finish_gathering(Term use) const { frame_.builder.run(Intrinsic::ArriveAfterCopies, {full(stage(use))}); }

void Ring::finish_storing(Term use) const {
  frame_.builder.run(Intrinsic::FenceAsyncProxy);
  frame_.builder.run(Intrinsic::Arrive, {full(stage(use))});
}

void Ring::drain(Term uses) const {
  frame_.lowering.loop(stages_, [&](Term later) { await_room(frame_.opaque(uses + later)); });
}

Expr Ring::expect(Term use, int64_t bytes) const {
  frame_.builder.run(Intrinsic::ArriveExpecting, {full(stage(use)), i32(bytes)});
  return full(stage(use));
}

void Ring::await(Term use) const { wait(full(stage(use)), floor_div(use, stages_)); }

void Ring::release(Term use) const {
  const Expr mbarrier = empty(stage(use));
  Builder& builder = frame_.builder;
  if (!is_paired_) return builder.when(call(Intrinsic::Elect), [&] { builder.run(Intrinsic::Arrive, {mbarrier}); });
  const Expr lane = builder.let(apply(ScalarOp::And, {call(Intrinsic::ThreadIndex), i32(kWarpSize - 1)}));
  builder.when(less(lane, i32(2)), [&] { builder.run(Intrinsic::ArriveInCluster, {mbarrier, lane}); });
}

Expr Ring::full(Term stage) const { return frame_.lowering.address(mbarriers_, stage); }

Expr Ring::empty(Term stage) const { return frame_.lowering.address(mbarriers_, stage + stages_); }

void Ring::wait(const Expr& mbarrier, Term round) const {
  frame_.builder.run(Intrinsic::WaitMbarrier, {mbarrier, frame_.lowering.offset(floor_mod(round, 2))});
}

}  // namespace heddle::gpu
