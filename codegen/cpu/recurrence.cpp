// A task takes a few neighbouring lanes through all the steps. Their stages lie in scratch, which stays in L1.
//
//     across                               along
//
//               lanes ─▶                             elements ─▶
//     element 0 │ vector │ vector │        lane 0    │ vector │ vector │    A reduction takes a few lanes at once, so
//     element 1 │ vector │ vector │        lane 1    │ vector │ vector │    a product is a register tile, and each
//                                                                           weight serves them all.
//
// The first suits lanes that are neighbours in memory and have few elements, as in a selective scan. The second suits
// a stage with weights, as in an LSTM.
#include <algorithm>
#include <bit>

#include "codegen/cpu/cost.h"
#include "codegen/cpu/math.h"
#include "codegen/cpu/nest.h"
#include "codegen/cpu/streams.h"
#include "codegen/cpu/tile.h"
#include "codegen/loop/stages.h"
#include "codegen/schedule/family.h"
#include "compiler/builder/idioms.h"
#include "compiler/terms/bounds.h"
#include "runtime/support/arithmetic.h"

namespace heddle::cpu {
namespace {

using loop::Expr;
using loop::StagePoint;
using Stage = RecurrenceKernel::Stage;

// How many elements a task's stages may hold, for L1's sake and at all.
constexpr int64_t kNearState = 4096, kMostState = 64 << 10;
// More weights than this don't stay in one core's L2 cache, so a loop of products that all cores share is faster.
constexpr int64_t kMostWeights = 160 << 10;
constexpr int64_t kStepsAhead = 6;

int floats_per_register(const Target& target) { return target.vector_bytes / size_of(DType::F32); }
// A tile is as wide as leaves registers for six rows.
int tile_columns(const Target& target) { return floats_per_register(target) * target.cpu.vector_registers / 8; }
constexpr int kTileRows = 6;

Body steady_body(const RecurrenceKernel& kernel, const Stage& stage) {
  Body body{{StagePoint{loop::later_step(kernel), Terms(kernel.lanes.size())}(stage.body)}};
  if (stage.offset && !stage.keeps_only_last) body.store_offsets = {stage.offset};
  return body;
}

// The reads that each later step makes again, and that would be gathered along an axis of the lanes.
Terms repeated_gathers(const RecurrenceKernel& kernel, const Stage& stage, int axis, int lanes) {
  Terms reads =
      find_unconditional(steady_body(kernel, stage).values, [](Term term) { return term.kind() == TermKind::Read; });
  std::erase_if(reads, [&](Term read) {
    return uses_index(read, 0) || uses_index(read, kernel.term_id()) || read.has(TermKind::Local) ||
           count_gathers({{read}}, 1 + axis, kernel.lanes[axis], lanes) == 0;
  });
  return reads;
}

struct StepsPlan {
  bool is_across;
  int axis;       // Of the lanes: the one along which a task's lie. It is -1 if there are no lanes.
  int64_t count;  // How many a task takes.
  double cost = 0;
};

class StepLoops {
 public:
  StepLoops(Nest& nest, const RecurrenceKernel& kernel, const StepsPlan& plan)
      : nest_(nest), kernel_(kernel), plan_(plan), rings_(nest.builder, kernel, plan.count) {}

  void build() {
    strip_ = {plan_.axis < 0 ? 1 : kernel_.lanes[plan_.axis], plan_.count};
    const Dims grid = plan_.axis < 0 ? Dims() : with(kernel_.lanes, plan_.axis, strip_.count());
    nest_.tasks(grid, [&](const Terms& numbers) {
      lanes_ = numbers;
      if (plan_.axis >= 0) strip_.number = numbers[plan_.axis];
      plan_.is_across ? build_across() : build_along();
    });
  }

 private:
  Terms lanes_at(Term position) const { return plan_.axis < 0 ? lanes_ : with(lanes_, plan_.axis, position); }

  // `own` is the lane's place among the task's.
  Term place_of(int stage, Term own, Term element) const {
    return plan_.is_across ? element * plan_.count + own : own * kernel_.stages[stage].size + element;
  }

  Term term_at(Term body, const StagePoint& point, Term own) {
    return loop::body_at(kernel_, body, point, [&](const RecurrenceKernel::Recall& recall) {
      const Term offset =
          rings_.start(recall.stage, point.step, recall.lag) + place_of(recall.stage, own, recall.element);
      return lowering_.local(lowering_.load(rings_.array(recall.stage), offset));
    });
  }

  void add_term(const Stage& stage, const Expr& total, Term term, Term guard = {}) {
    const auto vector = [&](Term each) { return nest_.vector(each, total.lanes(), guard); };
    const bool is_product = stage.op == ReduceOp::Sum && term.is(ScalarOp::Mul) && stage.size > 1;
    builder_.assign(total, is_product
                               ? multiply_add(nest_.target, vector(term.operand(0)), vector(term.operand(1)), total)
                               : loop::apply(combiner(*stage.op), {total, vector(term)}));
  }

  Expr start_total(const Stage& stage, int lanes) {
    return builder_.variable(loop::constant(identity(*stage.op, stage.body.dtype()), lanes));
  }

  void keep(int id, const StagePoint& point, Term own, const Expr& result, Term guard = {}) {
    const Stage& stage = kernel_.stages[id];
    const Expr value = builder_.let(loop::rounded(stage, result));
    lowering_.write(rings_.array(id), rings_.start(id, point.step) + place_of(id, own, point.element), value);
    loop::store_stage(lowering_, kernel_, stage, point, value, guard);
  }

  // Successive steps are too far apart for the hardware to foresee.
  void prefetch_ahead(Term step, Term lane, int axis, const std::function<Dim(const Stage&)>& count) {
    for (const Stage& stage : kernel_.stages) {
      std::vector<Store> stores;
      if (stage.offset && !stage.keeps_only_last) stores.push_back({stage.output, stage.offset, 0});
      for (const Stream& stream : find_streams(nest_, {stage.body}, stores, axis)) {
        if (!uses_index(stream.offset, 0) || stream.offset.has(TermKind::Local)) continue;
        const StagePoint ahead{step + kStepsAhead, lanes_at(lane), 0, 0};
        nest_.prefetch({stream.array, ahead(stream.offset)}, count(stage));
      }
    }
  }

  void build_across() {
    const int lanes = static_cast<int>(std::min<int64_t>(plan_.count, 4 * floats_per_register(nest_.target)));
    copy_repeated_gathers(lanes);
    loop::for_each_step(lowering_, kernel_.steps, [&](Term step) {
      nest_.vectors(strip_, lanes, [&](const Vector& vector) {
        prefetch_ahead(step, vector.first, 1 + plan_.axis, [&](const Stage&) { return vector.lanes; });
        for (int id = 0; id < std::ssize(kernel_.stages); ++id) {
          nest_.elements({kernel_.stages[id].size}, [&](Term element) {
            compute_across(id, {step, lanes_at(vector.positions), element}, vector);
          });
        }
      });
    });
  }

  void copy_repeated_gathers(int lanes) {
    for (const Stage& stage : kernel_.stages) {
      auto& copies = copies_.emplace_back();
      for (const Term read : repeated_gathers(kernel_, stage, plan_.axis, lanes)) {
        const loop::Array& array =
            copies.emplace_back(read, nest_.scratch(widened(read.dtype()), stage.size * plan_.count)).second;
        // With one step, nothing shows that the read is in range.
        lowering_.when(gt(kernel_.steps, 1), [&] {
          nest_.vectors(strip_, lanes, [&](const Vector& vector) {
            nest_.elements({stage.size}, [&](Term element) {
              const StagePoint point{0, lanes_at(vector.positions), element};
              lowering_.write(array, element * plan_.count + vector.positions - strip_.first(),
                              nest_.vector(point(read), vector.lanes, vector.guard));
            });
          });
        });
      }
    }
  }

  void compute_across(int id, StagePoint point, const Vector& vector) {
    const Stage& stage = kernel_.stages[id];
    const Term own = vector.positions - strip_.first();
    const Term body = transform_reads(stage.body, [&](Term term) {
      const auto copy = std::ranges::find(copies_[id], term, &Copy::first);
      if (copy == copies_[id].end() || point.step == 0) return term;
      return lowering_.local(lowering_.load(copy->second, point.element * plan_.count + own));
    });
    if (!stage.op)
      return keep(id, point, own, nest_.vector(term_at(body, point, own), vector.lanes, vector.guard), vector.guard);
    const Expr total = start_total(stage, vector.lanes);
    nest_.elements({stage.terms}, [&](Term term) {
      point.term = term;
      add_term(stage, total, term_at(body, point, own), vector.guard);
    });
    keep(id, point, own, total, vector.guard);
  }

  // The last task repeats the last lane.
  StagePoint row_at(Term step, Term row) {
    const Term lane = minimum(strip_.first() + row, strip_.extent - 1);
    return {step, lanes_at(lane.is(ScalarOp::Min) ? lowering_.index(lowering_.value(lane), strip_.extent) : lane)};
  }

  void build_along() {
    loop::for_each_step(lowering_, kernel_.steps, [&](Term step) {
      for (int id = 0; id < std::ssize(kernel_.stages); ++id) {
        const Stage& stage = kernel_.stages[id];
        if (stage.op && runs_along_elements(stage)) {
          multiply_along(id, step);
        } else {
          nest_.elements({plan_.count},
                         [&](Term row) { stage.op ? reduce_along(id, step, row) : map_along(id, step, row); });
        }
      }
    });
  }

  bool runs_along_elements(const Stage& stage) const {
    const Body body = steady_body(kernel_, stage);
    return stage.size >= kSquare && count_gathers(body, kernel_.element_id(), stage.size, kSquare) <=
                                        count_gathers({body.values}, kernel_.term_id(), stage.terms, kSquare);
  }

  void map_along(int id, Term step, Term row) {
    const Stage& stage = kernel_.stages[id];
    StagePoint point = row_at(step, row);
    const int lanes = choose_vectors(steady_body(kernel_, stage), joined(Dims(kernel_.element_id(), 1), {stage.size}),
                                     kernel_.element_id(), nest_.target)
                          .lanes;
    nest_.vectors({stage.size}, lanes, [&](const Vector& vector) {
      point.element = vector.positions;
      keep(id, point, row, nest_.vector(term_at(stage.body, point, row), vector.lanes));
    });
  }

  void reduce_along(int id, Term step, Term row) {
    const Stage& stage = kernel_.stages[id];
    const int lanes =
        static_cast<int>(std::min<uint64_t>(std::bit_floor<uint64_t>(stage.terms), tile_columns(nest_.target)));
    nest_.elements({stage.size}, [&](Term element) {
      StagePoint point = row_at(step, row);
      point.element = element;
      const Expr totals = start_total(stage, lanes), rest = start_total(stage, 1);
      nest_.steps({stage.terms}, lanes, [&](Term first, int count) {
        point.term = first + lowering_.lane(count);
        const Term terms = term_at(stage.body, point, row);
        count == lanes ? add_term(stage, totals, terms)
                       : builder_.assign(rest, loop::reduce(*stage.op, nest_.vector(terms, count)));
      });
      const Expr total = loop::reduce(*stage.op, totals);
      keep(id, point, row, stage.terms % lanes == 0 ? total : loop::apply(combiner(*stage.op), {total, rest}));
    });
  }

  void multiply_along(int id, Term step) {
    const Stage& stage = kernel_.stages[id];
    const int64_t height = ceil_div(plan_.count, ceil_div(plan_.count, kTileRows));
    nest_.vectors({stage.size}, tile_columns(nest_.target), [&](const Vector& columns) {
      nest_.steps({plan_.count}, height, [&](Term first, int rows) { multiply_tile(id, step, columns, first, rows); });
    });
  }

  void multiply_tile(int id, Term step, const Vector& columns, Term first, int rows) {
    const Stage& stage = kernel_.stages[id];
    std::vector<StagePoint> points;
    for (int row = 0; row < rows; ++row) points.emplace_back(row_at(step, first + row)).element = columns.positions;
    // A short tile takes several sets of sums in turn, to hide their latency.
    const int chains = Tile::chains_for(rows * tile_columns(nest_.target) / panel_width(nest_.target, DType::F32));
    loop::Exprs totals;
    for (int i = 0; i < rows * chains; ++i) totals.push_back(start_total(stage, columns.lanes));
    nest_.steps({stage.terms}, step == 0 ? 1 : kUnroll, [&](Term term, int count) {
      for (int i = 0; i < count * rows; ++i) {
        points[i % rows].term = term + i / rows;
        add_term(stage, totals[i % totals.size()], term_at(stage.body, points[i % rows], first + i % rows));
      }
    });
    for (int row = 0; row < rows; ++row) {
      Expr total = totals[row];
      for (int chain = 1; chain < chains; ++chain)
        total = loop::apply(combiner(*stage.op), {total, totals[chain * rows + row]});
      keep(id, points[row], first + row, total);
    }
  }

  using Copy = std::pair<Term, loop::Array>;

  Nest& nest_;
  loop::Builder& builder_ = nest_.builder;
  loop::Lowering& lowering_ = nest_.lowering;
  const RecurrenceKernel& kernel_;
  const StepsPlan plan_;
  const loop::StageRings rings_;
  Block strip_{1};  // Its number, and `lanes_`, are those of the task.
  Terms lanes_;
  std::vector<std::vector<Copy>> copies_;  // By stage: Reads, and where their values are kept.
};

constexpr double kGatherCost = 3;
// Threads need about this many tasks to share.
constexpr int64_t kWantedTasks = 8;

std::optional<StepsPlan> plan_across(const RecurrenceKernel& kernel, const Target& target) {
  const int lanes = floats_per_register(target);
  std::optional<StepsPlan> best;
  for (int axis = static_cast<int>(kernel.lanes.size()) - 1; axis >= 0 && kernel.state_size() <= kNearState; --axis) {
    const int64_t extent = typical(kernel.lanes[axis]);
    const int64_t most = std::min({kNearState / kernel.state_size(), typical_count(kernel.lanes) / kWantedTasks,
                                   static_cast<int64_t>(std::bit_ceil<uint64_t>(extent))});
    StepsPlan plan{true, axis,
                   std::max<int64_t>(std::bit_floor<uint64_t>(most), extent >= 8 * lanes ? 4 * lanes : lanes)};
    for (const Stage& stage : kernel.stages) {
      const Body body = steady_body(kernel, stage);
      const auto gathers = count_gathers(body, 1 + axis, kernel.lanes[axis], lanes) -
                           std::ssize(repeated_gathers(kernel, stage, axis, lanes));
      plan.cost += static_cast<double>(stage.size * stage.terms) *
                   (static_cast<double>(work_of(body)) / std::min<int64_t>(extent, lanes) + kGatherCost * gathers);
    }
    if (!best || plan.cost < best->cost) best = plan;
  }
  return best;
}

// The lanes of a task lie along the last axis that shares its weights.
StepsPlan plan_along(const RecurrenceKernel& kernel, const Target& target) {
  constexpr int64_t kMostRows = 16;
  constexpr double kLaneReductionCost = 8;
  const int lanes = floats_per_register(target);
  StepsPlan plan{false, -1, 1};
  Terms weights;
  for (const Stage& stage : kernel.stages) {
    weights = joined(weights, kernel.weights_of(stage));
    const bool is_wide = !stage.op || stage.size >= kSquare;
    const int64_t extent = is_wide ? stage.size : stage.terms;
    const Body body = steady_body(kernel, stage);
    const int gathers = count_gathers(body, is_wide ? kernel.element_id() : kernel.term_id(), extent, lanes);
    plan.cost += static_cast<double>(stage.size * stage.terms) *
                     (static_cast<double>(work_of(body)) / std::min<int64_t>(extent, lanes) + kGatherCost * gathers) +
                 (is_wide ? 0 : kLaneReductionCost * stage.size);
  }
  for (int axis = 0; axis < std::ssize(kernel.lanes); ++axis) {
    if (std::ranges::none_of(weights, [&](Term weight) { return uses_index(weight, 1 + axis); })) plan.axis = axis;
  }
  if (plan.axis < 0 && !kernel.lanes.empty()) return {false, 0, 1, plan.cost};
  if (plan.axis < 0) return plan;
  const int64_t extent = typical(kernel.lanes[plan.axis]), others = typical_count(kernel.lanes) / extent;
  const int64_t most = std::clamp<int64_t>(kMostState / kernel.state_size(), 1, kMostRows);
  plan.count = ceil_div(extent, std::max(ceil_div(extent, most), ceil_div(2, others)));
  return plan;
}

Answer judge_steps(const bool& is_across, const Job& job) {
  const auto& kernel = std::get<RecurrenceKernel>(job.kernel.form);
  const std::optional<StepsPlan> plan = is_across ? plan_across(kernel, job.target) : plan_along(kernel, job.target);
  if (!plan) return refuse("it has no lanes, or each holds too much");
  const Build build = in_nest(job, [&kernel, plan = *plan](Nest& nest) {
    StepLoops(nest, kernel, plan).build();
    return fmt::format("{} lanes a task", plan.count);
  });
  const bool has_weights = kernel.weight_count() >= kSquare * kSquare * kSquare;
  if (is_across && has_weights) return {build, {}, "it has weights, which want a register tile"};
  return {.build = build, .cost = {.time = plan->cost}, .choices = has_weights ? std::to_string(plan->count) : ""};
}

void advise_steps(const Target& target, Advice& advice) {
  advice.recurrent_panel = tile_columns(target);
  advice.takes_recurrence = [](const RecurrenceKernel& kernel) {
    return kernel.state_size() <= kMostState && kernel.weight_count() <= kMostWeights;
  };
}

}  // namespace

// A config's one setting is whether its vectors lie across the lanes.
ScheduleFamily recurrence_family() {
  return {is_one_of<RecurrenceKernel>, configs_of(judge_steps, {{"steps-across", true}, {"steps-along", false}}),
          advise_steps};
}

}  // namespace heddle::cpu
