// Chains of reductions. A row kernel is a few passes over the columns, laid out in one of two ways:
//
//     along: one row at a time, which stays in cache     across: a strip of rows, with their results in scratch
//     ┌────┬────┬────┬──┐                                 lanes ─▶ ┌────┬────┬──┐ ┐ the columns of one patch are
//     │ ─▶ │ ─▶ │ ─▶ │─▶│ ─▶ reduce the lanes                      │ ▼  │ ▼  │▼ │ ┘ reduced in registers
//     └────┴────┴────┴──┘                                          ├────┼────┼──┤
//
// Either way the columns are cut into patches that are reduced on their own, so that a long sum loses few digits.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <fmt/core.h>

#include "codegen/cpu/extremes.h"
#include "codegen/cpu/nest.h"
#include "codegen/cpu/row_plan.h"
#include "codegen/cpu/streams.h"
#include "compiler/builder/idioms.h"
#include "compiler/ir/fallbacks.h"

namespace heddle::cpu {
namespace {

using loop::Expr;
using loop::Point;
using loop::RowPass;

// A register accumulator for each reduction of a pass. If they may have keys, some hold those: see extremes.h.
class Accumulators {
 public:
  Accumulators(Nest& nest, const RowKernel& kernel, const RowPass& pass, int lanes, bool may_have_keys = false)
      : nest_(nest), reductions_(kernel.reductions.begin() + pass.begin, kernel.reductions.begin() + pass.end) {
    for (size_t i = 0; i < reductions_.size(); ++i) {
      others_.push_back(may_have_keys ? other_extreme(reductions_, i) : std::nullopt);
      values_.push_back(nest.builder.variable(identity_of(i, lanes)));
    }
  }

  const Expr& operator[](size_t i) const { return values_[i]; }

  // The value may have fewer lanes than the accumulator.
  void add(size_t i, Expr value) const {
    const int missing = values_[i].lanes() - value.lanes();
    if (missing > 0) value = loop::concat({value, identity_of(i, missing)});
    nest_.builder.assign(values_[i], loop::apply(combiner(reductions_[i].op), {values_[i], value}));
  }

  void add_bodies(const Point& point, const Vector& vector) const {
    for (size_t i = 0; i < values_.size(); ++i) {
      Expr body = nest_.vector(point(reductions_[i].body), vector.lanes, vector.guard);
      if (others_[i]) body = as_key(body, reductions_[i].body.is(ScalarOp::Abs));
      add(i, vector.guard ? loop::select(nest_.lowering.value(vector.guard), body, identity_of(i, 1)) : body);
    }
  }

  // The result of all the lanes.
  Expr total(size_t i) const {
    const auto of_lanes = [&](size_t which) { return loop::reduce(reductions_[which].op, values_[which]); };
    return others_[i] ? from_keys(of_lanes(i), of_lanes(*others_[i])) : of_lanes(i);
  }

 private:
  Expr identity_of(size_t i, int lanes) const {
    const Expr start = loop::constant(identity(reductions_[i].op, reductions_[i].body.dtype()), lanes);
    return others_[i] ? as_key(start) : start;
  }

  Nest& nest_;
  std::vector<Reduction> reductions_;
  std::vector<std::optional<size_t>> others_;
  loop::Exprs values_;
};

void store_all(Nest& nest, const std::vector<Store>& stores, const Point& point, Term guard = {}) {
  for (const Store& store : stores) nest.lowering.store(store, point, guard);
}

class Along {
 public:
  Along(Nest& nest, const RowPlan& plan, Streaming streaming)
      : nest_(nest),
        plan_(plan),
        writer_(nest, kernel_.element_stores, plan.vectors.axis, along_.columns.width(), lanes_, streaming) {
    for (const Kept& each : along_.kept) kept_.push_back(nest.scratch(each.term.dtype(), along_.kept_size));
  }

  std::string build() const {
    const Block task = cut(element_count(kernel_.rows), plan_.rows_per_task);
    nest_.task_elements(task, [&](Term number) {
      Row row{{unflatten(number, kernel_.rows)}, {unflatten(number + 1, kernel_.rows)}};
      for (size_t i = 0; i < plan_.passes.size(); ++i) build_pass(i, row);
      store_all(nest_, kernel_.row_stores, row.own);
    });
    writer_.finish();
    return fmt::format("{} lanes, {} kept{}", lanes_, kept_.size(), writer_.note());
  }

 private:
  struct Row {
    Point own, next;
  };

  Point point_at(const Point& row, Term down, Term across) const {
    return {joined(row.indices, along_.columns.indices(down, across)), row.locals};
  }

  // What comes before a pass's own work on one vector: fetching the next row, and recalling and keeping terms.
  void start_vector(size_t pass, const Row& row, Term down, const Vector& vector) const {
    if (static_cast<int>(pass) == along_.fetching_pass) {
      for (const Stream& stream : writer_.streams_to_fetch(plan_.passes[0].roots)) {
        nest_.prefetch(stream.at(point_at(row.next, down, vector.first)(stream.offset)), vector.lanes);
      }
    }
    const Point point = point_at(row.own, down, vector.positions);
    const Term offset = down * round_up(along_.columns.width(), lanes_) + vector.positions;
    for (size_t i = 0; i < kept_.size(); ++i) {
      if (along_.kept[i].pass < pass) nest_.recall(point(along_.kept[i].term), kept_[i], offset);
    }
    for (size_t i = 0; i < kept_.size(); ++i) {
      if (along_.kept[i].pass == pass)
        nest_.lowering.write(kept_[i], offset, nest_.vector(point(along_.kept[i].term), vector.lanes, vector.guard));
    }
  }

  // Adds the pass's results to the row's Locals.
  void build_pass(size_t number, Row& row) const {
    const RowPass& pass = plan_.passes[number];
    if (pass.count() == 0) {
      return nest_.elements({along_.columns.height()}, [&](Term down) {
        writer_.write(
            {along_.columns.width()}, [&](Term across) { return point_at(row.own, down, across); },
            [&](const Vector& vector) { start_vector(number, row, down, vector); });
      });
    }
    const auto reduce_patch = [&](const Patch& patch, const Accumulators& into) {
      nest_.elements(patch.down, [&](Term down) {
        nest_.vectors(patch.across, lanes_, [&](const Vector& vector) {
          start_vector(number, row, down, vector);
          into.add_bodies(point_at(row.own, down, vector.positions), vector);
        });
      });
    };
    const Accumulators totals(nest_, kernel_, pass, lanes_, true);
    nest_.grid(along_.patch.counts(), [&](const Terms& numbers) {
      if (element_count(along_.patch.counts()) == 1) return reduce_patch(along_.patch, totals);
      const Accumulators parts(nest_, kernel_, pass, lanes_, true);
      reduce_patch(along_.patch.at(numbers), parts);
      for (int i = 0; i < pass.count(); ++i) totals.add(i, parts[i]);
    });
    for (int i = 0; i < pass.count(); ++i) {
      row.own.locals.push_back(nest_.lowering.local(totals.total(i)));
    }
  }

  Nest& nest_;
  const RowPlan& plan_;
  const RowKernel& kernel_ = plan_.kernel;
  const int lanes_ = plan_.vectors.lanes;
  const AlongPlan along_ = plan_along(plan_);
  const Writer writer_;
  std::vector<loop::Array> kept_;  // One for each of the plan's.
};

class Across {
 public:
  Across(Nest& nest, const RowPlan& plan) : nest_(nest), plan_(plan) {
    for (const Reduction& each : kernel_.reductions) results_.push_back(nest.scratch(each.body.dtype(), across_.strip));
  }

  std::string build() {
    nest_.task_rows(across_.task, [&](Term down, const Block& run) {
      nest_.blocks(run, across_.strip, [&](const Block& block) { build_strip(down, block); });
    });
    return fmt::format("{} lanes along axis {}, strips of {}", plan_.vectors.lanes, across_.rows.axis,
                       across_.strip.usual());
  }

 private:
  using Visit = std::function<void(const Point& rows, Term offset, const Vector& vector)>;

  // Each vector of the strip, with the results of the first `known` reductions.
  void cover(Term down, const Block& strip, size_t known, const Visit& body) {
    nest_.vectors(strip, plan_.vectors.lanes, [&](const Vector& vector) {
      Point point{across_.rows.indices(down, vector.positions)};
      const Term offset = vector.positions - strip.first();
      for (size_t i = 0; i < known; ++i)
        point.locals.push_back(nest_.lowering.local(nest_.lowering.load(results_[i], offset)));
      body(point, offset, vector);
    });
  }

  void cover(const Point& rows, const Patch& patch, const std::function<void(const Point&)>& body) {
    if (across_.unrolls) {
      for (int64_t tap = 0; tap < element_count(kernel_.columns).fixed(); ++tap) {
        body({joined(rows.indices, unflatten(tap, kernel_.columns)), rows.locals});
      }
      return;
    }
    nest_.elements(patch.down, [&](Term down) {
      nest_.elements(patch.across, [&](Term across) {
        body({joined(rows.indices, across_.columns.indices(down, across)), rows.locals});
      });
    });
  }

  void build_strip(Term down, const Block& strip) {
    for (const RowPass& pass : plan_.passes) {
      const size_t known = pass.count() > 0 ? pass.begin : results_.size();
      nest_.grid(across_.patch.counts(), [&](const Terms& numbers) {
        cover(down, strip, known, [&](const Point& rows, Term offset, const Vector& vector) {
          const Accumulators parts(nest_, kernel_, pass, vector.lanes);
          cover(rows, across_.patch.at(numbers), [&](const Point& point) {
            if (pass.count() > 0) return parts.add_bodies(point, vector);
            store_all(nest_, kernel_.element_stores, point, vector.guard);
          });
          for (int i = 0; i < pass.count(); ++i) {
            const loop::Array& result = results_[pass.begin + i];
            nest_.lowering.when(gt(numbers[0] + numbers[1], 0),
                                [&] { parts.add(i, nest_.lowering.load(result, offset)); });
            nest_.lowering.write(result, offset, parts[i]);
          }
        });
      });
    }
    if (kernel_.row_stores.empty()) return;
    cover(down, strip, results_.size(), [&](const Point& rows, Term, const Vector& vector) {
      store_all(nest_, kernel_.row_stores, rows, vector.guard);
    });
  }

  Nest& nest_;
  const RowPlan& plan_;
  const RowKernel& kernel_ = plan_.kernel;
  const AcrossPlan across_ = plan_across(plan_);
  std::vector<loop::Array> results_;  // For each reduction, those of a strip.
};

Answer judge_rows(const bool& is_across, const Job& job) {
  const auto* product = std::get_if<ContractionKernel>(&job.kernel.form);
  if (product && product->segments) return refuse("its rows are sorted into groups");
  const RowKernel kernel = as_rows(job.kernel);
  if (is_across && kernel.rows.empty()) return refuse("it has only one row");
  const auto emit = [is_across, streaming = streaming_for(job)](const RowPlan& plan, Nest& nest) {
    return is_across ? Across(nest, plan).build() : Along(nest, plan, streaming).build();
  };
  // Planning takes time, so where another family is sure to win, it is done only if this config is forced.
  const Build unplanned =
      in_nest(job, [=](Nest& nest) { return emit(plan_rows(kernel, nest.target, is_across), nest); });
  if (suits_tiles(job.kernel)) return {unplanned, {}, "it has enough rows and columns for tiles"};
  if (!kernel.rows.empty() && has_only_fallbacks(kernel)) return {unplanned, {Tier::Slow}};
  const RowPlan plan = plan_rows(kernel, job.target, is_across);
  return {.build = in_nest(job, std::bind_front(emit, plan)),
          .cost = {Tier::General, plan.vectors.cost},
          .choices = is_ranged(job.kernel) ? choices_of(plan, is_across) : ""};
}

void advise_rows(const Target&, Advice& advice) {
  // Along memory a row is a task's least work, and across it a strip of rows is.
  advice.along_memory = {.enough_rows = 16, .length = 16384};
  advice.across_memory = {.enough_rows = 8192, .length = 256};
}

}  // namespace

// A config's one setting is whether its lanes run across the rows.
ScheduleFamily row_family() {
  return {is_one_of<RowKernel, ContractionKernel>, configs_of(judge_rows, {{"row-along", false}, {"row-across", true}}),
          advise_rows};
}

}  // namespace heddle::cpu
