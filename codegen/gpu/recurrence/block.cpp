// Recurrences whose elements read each other's, as those of an LSTM do. A block takes one lane through all the steps.
//
//                          weights [term][element]         Each stage lies in shared memory, and a barrier follows it.
//                        | t0 t1 t2 t3 t4 t5 t6 t7 |       So do the weights if there is room. Otherwise they come from
//     | state before |   | t0 t1 t2 t3 t4 t5 t6 t7 |       the L2 cache at each step.
//                        | t0 t1 t2 t3 t4 t5 t6 t7 |
#include <algorithm>
#include <numeric>

#include "codegen/gpu/parts/access.h"
#include "codegen/gpu/parts/frame.h"
#include "codegen/gpu/recurrence/recurrence.h"
#include "codegen/loop/stages.h"
#include "runtime/support/arithmetic.h"

namespace heddle::gpu {
namespace {

using namespace loop;

constexpr int64_t kMostStageThreads = 512, kTermsPerTrip = 8;

int64_t ring_bytes(const RecurrenceKernel& kernel) {
  constexpr int64_t kAlignment = 64;
  int64_t bytes = 0;
  for (int id = 0; const RecurrenceKernel::Stage& stage : kernel.stages)
    bytes += round_up((kernel.history_of(id++) + 1) * stage.size * size_of(widened(stage.dtype)), kAlignment);
  return bytes;
}

class BlockSteps : InFrame {
 public:
  explicit BlockSteps(Frame& frame) : InFrame{frame} {
    for (const auto& stage : kernel_.stages) threads_ = std::max(threads_, round_up(stage.size, kWarpSize));
    threads_ = std::min(threads_, kMostStageThreads);
  }

  void build() {
    frame_.launch(maximum(element_count(kernel_.lanes), 1), threads_, [&](Term block, Term thread) {
      thread_ = thread;
      lanes_ = unflatten(block, kernel_.lanes);
      for (int id = 0; id < std::ssize(kernel_.stages); ++id) {
        const Array& ring = rings_.array(id);
        share(ring.size.fixed(), [&](Term i) { lowering_.write(ring, i, constant(0, {ring.dtype})); });
        copy_weights(kernel_.stages[id]);
      }
      builder_.run(Intrinsic::Barrier);
      for_each_step(lowering_, kernel_.steps, [&](Term step) {
        for (int id = 0; id < std::ssize(kernel_.stages); ++id) {
          share(kernel_.stages[id].size, [&](Term element) { compute(id, {step, lanes_, element}); });
          builder_.run(Intrinsic::Barrier);
        }
      });
    });
  }

 private:
  void share(int64_t count, const std::function<void(Term)>& body) {
    lowering_.loop(ceil_div(count, threads_),
                   [&](Term turn) { frame_.when_below(turn * threads_ + thread_, count, body); });
  }

  void copy_weights(const RecurrenceKernel::Stage& stage) {
    auto& copies = weights_.emplace_back();
    for (const Term weight : kernel_.weights_of(stage)) {
      const int64_t count = stage.size * stage.terms, bytes = round_up(count * size_of(weight.dtype()), 64);
      if (bytes > room_ || kernel_.steps.usual() < 2 || !is_always_safe(frame_.kernel, weight)) continue;
      room_ -= bytes;
      const Array& array = copies.emplace_back(weight, builder_.allocate(weight.dtype(), count)).second;
      share(count, [&](Term i) {
        const StagePoint point{0, lanes_, floor_mod(i, stage.size), floor_div(i, stage.size)};
        lowering_.write(array, i, lowering_.value(point(weight)));
      });
    }
  }

  Term term_at(int id, const StagePoint& point) {
    const RecurrenceKernel::Stage& stage = kernel_.stages[id];
    const Term body = transform_reads(stage.body, [&](Term term) {
      const auto copy = std::ranges::find(weights_[id], term, &Copy::first);
      if (copy == weights_[id].end()) return term;
      return lowering_.local(lowering_.load(copy->second, point.term * stage.size + point.element));
    });
    return body_at(kernel_, body, point, [&](const RecurrenceKernel::Recall& recall) {
      const Term start = rings_.start(recall.stage, point.step, recall.lag);
      return lowering_.local(lowering_.load(rings_.array(recall.stage), start + recall.element));
    });
  }

  Expr reduced(int id, StagePoint point) {
    const RecurrenceKernel::Stage& stage = kernel_.stages[id];
    const int64_t trip = point.step == 0 ? 1 : std::gcd(stage.terms, kTermsPerTrip);
    const Expr total = builder_.variable(constant(identity(*stage.op, stage.body.dtype())));
    lowering_.loop(stage.terms / trip, [&](Term number) {
      for (int64_t i = 0; i < trip; ++i) {
        point.term = number * trip + i;
        const Term term = term_at(id, point);
        builder_.assign(total, stage.op == ReduceOp::Sum && term.is(ScalarOp::Mul) && is_float(term.dtype())
                                   ? fma(lowering_.value(term.operand(0)), lowering_.value(term.operand(1)), total)
                                   : apply(combiner(*stage.op), {total, lowering_.value(term)}));
      }
    });
    return total;
  }

  void compute(int id, const StagePoint& point) {
    const RecurrenceKernel::Stage& stage = kernel_.stages[id];
    const Expr value =
        builder_.let(rounded(stage, stage.op ? reduced(id, point) : lowering_.value(term_at(id, point))));
    lowering_.write(rings_.array(id), rings_.start(id, point.step) + point.element, value);
    store_stage(lowering_, kernel_, stage, point, value);
  }

  using Copy = std::pair<Term, Array>;

  const RecurrenceKernel& kernel_ = std::get<RecurrenceKernel>(frame_.kernel.form);
  const StageRings rings_{builder_, kernel_, 1};
  int64_t threads_ = kWarpSize, room_ = frame_.target.gpu->max_shared_bytes - ring_bytes(kernel_);
  Term thread_;
  Terms lanes_;
  std::vector<std::vector<Copy>> weights_;  // By stage: Reads, and where their values are kept.
};

Answer judge_block(const Job& job) {
  if (ring_bytes(std::get<RecurrenceKernel>(job.kernel.form)) > job.target.gpu->max_shared_bytes)
    return refuse("its stages would not fit in shared memory");
  return {in_frame(job, [](Frame& frame) { BlockSteps(frame).build(); })};
}

}  // namespace

// One multiprocessor does this many multiplications in about the time of the launches. With more lanes than
// multiprocessors, a tiled product would share its weights among them.
bool suits_one_block(const RecurrenceKernel& kernel, const Architecture& gpu) {
  constexpr int64_t kMostWork = 128 << 10;
  int64_t work = 0;
  for (const RecurrenceKernel::Stage& stage : kernel.stages) work += stage.size * stage.terms;
  const int64_t waves = ceil_div(element_count(kernel.lanes).usual(), gpu.multiprocessors);
  return ring_bytes(kernel) <= gpu.max_shared_bytes && work <= kMostWork && kernel.weight_count() * waves <= kMostWork;
}

ScheduleFamily block_steps_family() { return {is_one_of<RecurrenceKernel>, {{"steps-block", judge_block}}}; }

}  // namespace heddle::gpu
