// Recurrences whose state stays in registers. A few neighbouring threads take one lane through all the steps.
//
//     elements of the widest stages   │ t0 t0 t0 t0 │ t1 t1 t1 t1 │ t2 t2 t2 t2 │ t3 t3 t3 t3 │
//     elements of a narrower stage    │ all │
//
// A sum over the widest stages is combined by shuffles. Nothing that a step loads depends on the step before, so the
// loop takes several steps in each trip, and makes all of their loads first.
#include <algorithm>
#include <bit>

#include "codegen/gpu/parts/access.h"
#include "codegen/gpu/parts/frame.h"
#include "codegen/gpu/recurrence/recurrence.h"
#include "codegen/loop/stages.h"
#include "compiler/builder/idioms.h"
#include "runtime/support/arithmetic.h"

namespace heddle::gpu {
namespace {

using namespace loop;
using Stage = RecurrenceKernel::Stage;

// What one thread may hold from step to step, compute in one, and load ahead.
constexpr int64_t kMostHeld = 32, kMostPoints = 192, kLoadsAhead = 48;
constexpr int64_t kMostStepsPerTrip = 8;

// How the threads of a lane share its stages.
class LanePlan {
 public:
  LanePlan(const RecurrenceKernel& kernel, int64_t threads) : kernel(kernel), threads(threads) {
    for (const Stage& stage : kernel.stages) widest_ = std::max(widest_, stage.size);
  }

  bool is_spread(const Stage& stage) const { return threads > 1 && stage.size == widest_; }
  bool shares_terms(const Stage& stage) const { return threads > 1 && !is_spread(stage) && stage.terms == widest_; }
  int64_t slots_of(const Stage& stage) const { return is_spread(stage) ? widest_ / threads : stage.size; }
  int64_t terms_of(const Stage& stage) const { return shares_terms(stage) ? widest_ / threads : stage.terms; }

  // `place` is the thread's among those of its lane.
  StagePoint point(StagePoint at, const Stage& stage, Term place, int64_t slot, int64_t term) const {
    at.element = slot + (is_spread(stage) ? first_of(place) : 0);
    at.term = term + (shares_terms(stage) ? first_of(place) : 0);
    return at;
  }

  void for_each_point(const StagePoint& at, Term place,
                      const std::function<void(const Stage&, const StagePoint&)>& visit) const {
    for (const Stage& stage : kernel.stages) {
      for (int64_t i = 0; i < slots_of(stage) * terms_of(stage); ++i)
        visit(stage, point(at, stage, place, i / terms_of(stage), i % terms_of(stage)));
    }
  }

  // Nothing if another thread holds the element, or if it varies.
  std::optional<int64_t> slot_of(const RecurrenceKernel::Recall& recall, Term place) const {
    const Stage& stage = kernel.stages[recall.stage];
    const std::optional<int64_t> slot = (recall.element - (is_spread(stage) ? first_of(place) : 0)).as_int();
    return slot && *slot >= 0 && *slot < slots_of(stage) && recall.lag.as_int() ? slot : std::nullopt;
  }

  int64_t points() const {
    int64_t count = 0;
    for (const Stage& stage : kernel.stages) count += slots_of(stage) * terms_of(stage);
    return count;
  }

  std::string_view objection() const {
    if (widest_ % threads != 0) return "its lanes' elements can't be shared evenly among so many threads";
    int64_t held = 0;
    for (int id = 0; const Stage& stage : kernel.stages) {
      const int64_t words = ceil_div(size_of(widened(stage.dtype)), 4);
      held = std::max(held + kernel.history_of(id++) * slots_of(stage) * words, slots_of(stage));
    }
    if (held > kMostHeld || points() > kMostPoints) return "its lanes would not fit in registers";
    bool is_own = true;
    const Term place = index(kernel.term_id() + 1, threads);
    for_each_point({{}, Terms(kernel.lanes.size())}, place, [&](const Stage& stage, const StagePoint& at) {
      body_at(kernel, stage.body, at, [&](const RecurrenceKernel::Recall& recall) {
        is_own = is_own && slot_of(recall, place);
        return local(INT16_MAX, widened(kernel.stages[recall.stage].dtype));
      });
    });
    return is_own ? "" : "a thread would need elements that others hold";
  }

  const RecurrenceKernel& kernel;
  const int64_t threads;

 private:
  Term first_of(Term place) const { return place * (widest_ / threads); }

  int64_t widest_ = 1;
};

class LaneSchedule : InFrame {
 public:
  LaneSchedule(Frame& frame, int64_t threads)
      : InFrame{frame}, plan_(std::get<RecurrenceKernel>(frame.kernel.form), threads) {}

  // Threads past the last lane repeat it, since a shuffle needs the whole warp.
  void build() {
    const Dim lanes = element_count(kernel_.lanes), all = lanes * plan_.threads;
    const int64_t threads = all.usual() >= frame_.target.gpu->multiprocessors * kItemThreads ? kItemThreads : kWarpSize;
    frame_.launch(maximum(ceil_div(all, threads), 1), threads, [&](Term block, Term thread) {
      const Term lane = floor_div(block * threads + thread, plan_.threads);
      place_ = floor_mod(thread, plan_.threads);
      is_real_ = lt(lane, lanes);
      lanes_ = unflatten(lowering_.index(lowering_.offset(minimum(lane, lanes - 1)), lanes), kernel_.lanes);
      for (int axis = 0; Term& each : lanes_) each = lowering_.index(lowering_.offset(each), kernel_.lanes[axis++]);
      build_steps();
    });
  }

 private:
  void build_steps() {
    for (int id = 0; const Stage& stage : kernel_.stages) {
      for (Exprs& slots : held_.emplace_back(kernel_.history_of(id++) + 1)) {
        for (int64_t i = 0; i < plan_.slots_of(stage); ++i)
          slots.push_back(builder_.variable(constant(0, {widened(stage.dtype)}), "state"));
      }
    }
    take_step(0);
    lowering_.when(gt(kernel_.steps, 1), [&] {
      Terms repeated = loads_of(later_step(kernel_));
      const auto moving = static_cast<int64_t>(std::erase_if(repeated, [](Term read) { return uses_index(read, 0); }));
      load(repeated, kMostHeld);
      const int64_t trip =
          std::clamp<int64_t>(kLoadsAhead / std::max({moving, plan_.points() / 2, int64_t{1}}), 1, kMostStepsPerTrip);
      const Dim later = maximum(kernel_.steps - 1, 0), trips = floor_div(later, trip);
      lowering_.loop(trips, [&](Term number) {
        for (int64_t i = 0; i < trip; ++i) load(loads_of(number * trip + i + 1), kLoadsAhead / trip);
        for (int64_t i = 0; i < trip; ++i) take_step(number * trip + i + 1);
      });
      lowering_.loop(floor_mod(later, trip), [&](Term number) { take_step(number + trips * trip + 1); });
    });
    for (int id = 0; id < std::ssize(kernel_.stages); ++id) {
      if (kernel_.stages[id].keeps_only_last) store(id, kernel_.steps - 1);
    }
  }

  Terms loads_of(Term step) const {
    Terms bodies;
    plan_.for_each_point({step, lanes_}, place_,
                         [&](const Stage& stage, const StagePoint& at) { bodies.push_back(at(stage.body)); });
    Terms reads = unconditional_reads(bodies);
    std::erase_if(reads, [](Term read) { return read.has(TermKind::Local); });
    return reads;
  }

  void load(const Terms& reads, int64_t most) {
    for (int64_t i = 0; i < std::min(most, std::ssize(reads)); ++i) lowering_.value(reads[i]);
  }

  void take_step(Term step) {
    for (std::vector<Exprs>& lags : held_) {
      for (size_t lag = lags.size() - 1; lag > 0; --lag) {
        for (size_t slot = 0; slot < lags[lag].size(); ++slot) builder_.assign(lags[lag][slot], lags[lag - 1][slot]);
      }
    }
    for (int id = 0; const Stage& stage : kernel_.stages) {
      for (int64_t slot = 0; slot < plan_.slots_of(stage); ++slot)
        builder_.assign(held_[id][0][slot], rounded(stage, compute(stage, step, slot)));
      if (!stage.keeps_only_last) store(id, step);
      ++id;
    }
  }

  Expr compute(const Stage& stage, Term step, int64_t slot) {
    const auto recall = [&](const RecurrenceKernel::Recall& each) {
      return lowering_.local(held_[each.stage][*each.lag.as_int()][*plan_.slot_of(each, place_)]);
    };
    Expr total;
    const auto add = [&](const Expr& value) {
      total = builder_.let(total ? apply(combiner(*stage.op), {total, value}) : value);
    };
    for (int64_t term = 0; term < plan_.terms_of(stage); ++term)
      add(lowering_.value(
          body_at(kernel_, stage.body, plan_.point({step, lanes_}, stage, place_, slot, term), recall)));
    for (int64_t distance = 1; plan_.shares_terms(stage) && distance < plan_.threads; distance *= 2)
      add(call(Intrinsic::ShuffleXor, {total, i32(distance)}));
    return total;
  }

  void store(int id, Term step) {
    const Stage& stage = kernel_.stages[id];
    for (int64_t slot = 0; slot < plan_.slots_of(stage); ++slot) {
      store_stage(lowering_, kernel_, stage, plan_.point({step, lanes_}, stage, place_, slot, 0), held_[id][0][slot],
                  plan_.is_spread(stage) ? is_real_ : is_real_ & eq(place_, 0));
    }
  }

  const LanePlan plan_;
  const RecurrenceKernel& kernel_ = plan_.kernel;
  Terms lanes_;
  Term place_, is_real_;
  std::vector<std::vector<Exprs>> held_;  // By stage, lag and slot.
};

// The time is one thread's work in a step, and grows only once the threads fill the GPU.
Answer judge_lanes(const int64_t& threads, const Job& job) {
  constexpr int64_t kStepCost = 4, kBusyThreads = 512;
  const LanePlan plan(std::get<RecurrenceKernel>(job.kernel.form), threads);
  if (const std::string_view objection = plan.objection(); !objection.empty()) return refuse(std::string(objection));
  const auto shuffles =
      std::ranges::count_if(plan.kernel.stages, [&](const Stage& stage) { return plan.shares_terms(stage); });
  const int64_t work = kStepCost + plan.points() + shuffles * std::countr_zero<uint64_t>(threads);
  const int64_t busy = job.target.gpu->multiprocessors * kBusyThreads;
  const auto waves = static_cast<double>(std::max(element_count(plan.kernel.lanes).usual() * threads, busy));
  return {in_frame(job, [threads](Frame& frame) { LaneSchedule(frame, threads).build(); }),
          {Tier::Tailored, waves * static_cast<double>(work)}};
}

constexpr Named<int64_t> kLaneConfigs[] = {{"steps-1", 1}, {"steps-4", 4}, {"steps-16", 16}, {"steps-32", 32}};

void advise_lanes(const Target& target, Advice& advice) {
  constexpr int64_t kBusyElements = 1024;
  advice.enough_recurrent_elements = target.gpu->multiprocessors * kBusyElements;
  advice.takes_recurrence = [&gpu = *target.gpu](const RecurrenceKernel& kernel) {
    const auto fits = [&](const Named<int64_t>& config) { return LanePlan(kernel, config.second).objection().empty(); };
    return suits_one_block(kernel, gpu) || std::ranges::any_of(kLaneConfigs, fits);
  };
}

}  // namespace

ScheduleFamily lanes_family() {
  return {is_one_of<RecurrenceKernel>, configs_of(judge_lanes, kLaneConfigs), advise_lanes};
}

}  // namespace heddle::gpu
