// Maps that choose among a few formulas by an index, as Winograd's transforms do.
//
// A step of the loops takes every choice in turn. Each is then a constant, so the selects fall away, and what the
// formulas have in common is computed once.

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include <fmt/core.h>

#include "codegen/cpu/cost.h"
#include "codegen/cpu/nest.h"
#include "compiler/builder/idioms.h"
#include "compiler/ir/fallbacks.h"
#include "compiler/terms/linear.h"

namespace heddle::cpu {
namespace {

constexpr int64_t kMostChoices = 8, kMostCopies = 64;

// For each axis, how many neighbours make the choices that selects test for; 1 if none does.
Shape periods_of(const Dims& domain, const Body& body) {
  Shape periods(domain.size(), 1);
  for (const Term term : subterms(body.values)) {
    if (!term.is(ScalarOp::Select)) continue;
    const Term test = term.operand(0);
    const auto digit = test.is(ScalarOp::Eq) && test.operand(1).as_int() ? as_digit(test.operand(0)) : std::nullopt;
    if (digit && digit->below == 1 && digit->extent.high() <= kMostChoices) {
      periods[digit->index.id()] = digit->extent.high();
    }
  }
  return periods;
}

// The extents along which vectors may run.
Dims without_choices(Dims domain, const Shape& periods) {
  for (size_t axis = 0; axis < periods.size(); ++axis) domain[axis] = periods[axis] > 1 ? 1 : domain[axis];
  return domain;
}

// Where a step is, or a vector of them.
struct Step {
  Terms indices;
  Term exists;  // Null unless it may be past the end of a ranged axis.
};

// One of the points that a step covers. Those of the last step along an axis may be past its end.
struct Copy {
  loop::Point point;
  Term exists;

  Copy(const Dims& domain, const Shape& periods, const Step& step, Term number)
      : point{unflatten(number, dims_of(periods))}, exists(step.exists) {
    for (size_t axis = 0; axis < periods.size(); ++axis) {
      point.indices[axis] = step.indices[axis] * periods[axis] + point.indices[axis];
      if (periods[axis] > 1) exists = loop::both(exists, lt(point.indices[axis], domain[axis]));
    }
  }
};

// The stores as they are where no fallback is wanted.
std::vector<Store> usual_stores(const RowKernel& kernel) {
  std::vector<Store> stores = kernel.row_stores;
  for (int id = 0; const Reduction& fallback : kernel.reductions) {
    const Term total = local(id++, fallback.body.dtype());
    const auto unwanted = [&](Term term) {
      return term == total ? fallback.body.operand(2) : term == fallback.body.operand(0) ? ~always() : term;
    };
    for (Store& store : stores) store.value = transform(store.value, unwanted);
  }
  return stores;
}

// For one row. Once the total is NaN no term can change it, so an input that is all NaN costs little.
Term build_fallback(Nest& nest, const Dims& columns, const Reduction& fallback, const loop::Point& row) {
  constexpr int64_t kStepsPerTest = 32;
  loop::Lowering& lowering = nest.lowering;
  const loop::Expr total = nest.builder.variable(lowering.value(fallback.body.operand(2)));
  const auto add = [&](Term column) {
    const loop::Point point{joined(row.indices, unflatten(column, columns)), row.locals};
    const Term term = point(fallback.body.operand(1));
    nest.builder.assign(total, lowering.value(apply(combiner(fallback.op), lowering.local(total), term)));
  };
  lowering.when(row(fallback.body.operand(0)), [&] {
    nest.blocks({element_count(columns)}, kStepsPerTest, [&](const Block& block) {
      lowering.when(~is_nan(lowering.local(total)), [&] { nest.elements(block, add); });
    });
  });
  return lowering.local(total);
}

// Covers `lanes` steps along one axis. If any of their points wants a fallback, they are all taken one by one instead,
// in loops, which keeps the code that seldom runs short.
void build_vector(Nest& nest, const RowKernel& kernel, const Shape& periods, int lanes,
                  const std::function<Step(Term lane)>& step_at) {
  loop::Lowering& lowering = nest.lowering;
  const Step steps = step_at(lowering.lane(lanes));
  std::vector<Copy> copies;
  Term is_wanted = ~always();
  for (int64_t number = 0; number < element_count(periods); ++number) {
    const Copy& copy = copies.emplace_back(kernel.rows, periods, steps, number);
    for (const Reduction& fallback : kernel.reductions) {
      is_wanted = is_wanted | lowering.local(lowering.value(copy.point(fallback.body.operand(0)), copy.exists));
    }
  }
  const auto one_by_one = [&] {
    nest.grid({element_count(periods), lanes}, [&](const Terms& at) {
      Copy copy(kernel.rows, periods, step_at(at[1]), at[0]);
      lowering.when(copy.exists, [&] {
        for (const Reduction& fallback : kernel.reductions) {
          copy.point.locals.push_back(build_fallback(nest, kernel.columns, fallback, copy.point));
        }
        for (const Store& store : kernel.row_stores) lowering.store(store, copy.point);
      });
    });
  };
  const auto as_vectors = [&] {
    const std::vector<Store> stores = usual_stores(kernel);
    for (const Copy& copy : copies) {
      for (const Store& store : stores) lowering.store(store, copy.point, copy.exists);
    }
  };
  if (kernel.reductions.empty()) return as_vectors();
  nest.builder.when(loop::reduce(ReduceOp::Max, lowering.value(loop::both(is_wanted, steps.exists))), one_by_one,
                    as_vectors);
}

// A map is taken as rows with no reductions.
std::string build_steps(Nest& nest, const RowKernel& kernel, const Body& body, const Shape& periods,
                        const Vectors& vectors) {
  Dims steps = kernel.rows;
  for (size_t axis = 0; axis < periods.size(); ++axis) steps[axis] = ceil_div(steps[axis], periods[axis]);
  // The copies have chains enough to overlap, and no registers to spare.
  const int lanes = std::min(vectors.lanes, nest.target.vector_bytes / size_of(DType::F32));
  const Sheet sheet{steps, vectors.axis};
  const Patch task = cut(sheet, points_per_task(element_count(steps), 2 * work_of(body)), lanes);
  nest.task_rows(task, [&](Term down, const Block& run) {
    nest.vectors(run, lanes, [&](const Vector& vector) {
      build_vector(nest, kernel, periods, vector.lanes, [&](Term lane) {
        const Term across = vector.first + lane;
        return Step{sheet.indices(down, across), vector.guard ? lt(across, sheet.width()) : Term()};
      });
    });
  });
  return fmt::format("{} copies of {} lanes along axis {}", element_count(periods), lanes, vectors.axis);
}

// A map competes only if it has choices to unroll. Rows whose reductions are all fallbacks are nearly a map, and no
// other schedule skips those reductions, so they are taken with or without choices.
Answer judge_unrolled(const Job& job) {
  const auto* map = std::get_if<PointwiseKernel>(&job.kernel.form);
  const RowKernel kernel =
      map ? RowKernel{.rows = map->domain, .row_stores = map->stores} : std::get<RowKernel>(job.kernel.form);
  if (kernel.rows.empty() || !has_only_fallbacks(kernel)) return refuse("its reductions are wanted for every row");
  const Body body = body_of(usual_stores(kernel));
  Shape periods = periods_of(kernel.rows, body);
  const int64_t copies = element_count(periods);
  const bool has_few_choices = copies > 1 && copies <= kMostCopies;
  if (!has_few_choices || element_count(without_choices(kernel.rows, periods)) == 1) {
    if (map)
      return refuse(has_few_choices ? "its choices leave no axis for vectors"
                                    : "it doesn't choose among a few formulas by an index");
    std::ranges::fill(periods, 1);
  }
  const Vectors vectors = choose_vectors(body, without_choices(kernel.rows, periods), 0, job.target);
  return {.build = in_nest(job, [=](Nest& nest) { return build_steps(nest, kernel, body, periods, vectors); }),
          .cost = {Tier::Tailored},
          .choices = is_ranged(job.kernel) ? axis_choice(vectors.axis, kernel.rows.size()) : ""};
}

}  // namespace

ScheduleFamily unrolled_family() { return {is_one_of<PointwiseKernel, RowKernel>, {{"map-unrolled", judge_unrolled}}}; }

}  // namespace heddle::cpu
