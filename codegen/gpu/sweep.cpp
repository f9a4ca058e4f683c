// Scans, scatters and sorts. codegen/loop/sweep.h cuts one into items that share nothing, and a thread takes an item.
//
//     line 0 | t0 t0 t0 t0 t0 t0 |     A scan's item is a whole line, which its thread goes along step by step.
//     line 1 | t1 t1 t1 t1 t1 t1 |
#include "codegen/loop/sweep.h"

#include "codegen/gpu/parts/frame.h"

namespace heddle::gpu {
namespace {

void emit_sweep(Frame& frame) {
  constexpr int64_t kGrain = 8;
  loop::build_sweep(frame.builder, frame.lowering, std::get<SweepKernel>(frame.kernel.form), kGrain,
                    [&](Dim count, Dim, const auto& body) { frame.launch_items(count, body); });
}

Answer judge_sweep(const Job& job) { return {in_frame(job, emit_sweep), {Tier::Plain}}; }

}  // namespace

ScheduleFamily sweep_family() { return {is_one_of<SweepKernel>, {{"plain", judge_sweep}}}; }

}  // namespace heddle::gpu
