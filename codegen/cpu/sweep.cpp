#include "codegen/loop/sweep.h"

#include <string>

#include <fmt/core.h>

#include "codegen/cpu/nest.h"

namespace heddle::cpu {
namespace {

constexpr int64_t kStepsPerTask = 16384;

// Two registers of f32.
int lanes_for(const Target& target) { return 2 * target.vector_bytes / size_of(DType::F32); }

// A sweep's bodies are short, so the end of a ranged axis gets several narrower vectors, and no mask.
void for_each_vector(Nest& nest, const Block& block, int lanes, const std::function<void(Term positions)>& body) {
  nest.steps(block, lanes, [&](Term first, int count) { body(first + nest.lowering.lane(count)); });
}

// Neighbouring lines are neighbours in memory, so a task takes each step across a strip of them before the next step.
std::string for_each_strip(Nest& nest, const Sweep& sweep, int lanes, int64_t widest,
                           const std::function<void(Term outer, const Block& strip)>& body) {
  const Block strip = cut(sweep.inner, maximum(floor_div(kStepsPerTask, sweep.length), widest), lanes);
  const Dim width = minimum(strip.size, sweep.inner);
  const Patch task{cut(sweep.outer, ceil_div(kStepsPerTask, sweep.length * width)), strip};
  nest.task_rows(task, body);
  return fmt::format("{}x{} a task", task.down.size.usual(), width.usual());
}

// Lines that share their positions, as the elements of ScatterND's slices do, are the lanes of a vector.
std::string build_scatter(Nest& nest, const Sweep& sweep) {
  const int lanes = loop::shares_positions(nest.lowering, sweep) ? lanes_for(nest.target) : 1;
  constexpr int64_t kWidest = 256;
  return for_each_strip(nest, sweep, lanes, kWidest, [&](Term outer, const Block& strip) {
    nest.elements({sweep.length}, [&](Term n) {
      for_each_vector(nest, strip, lanes,
                      [&](Term inner) { loop::scatter_update(nest.lowering, sweep, outer, n, inner); });
    });
  });
}

// A line in each lane. The totals are kept in scratch, since the result may have rounded them to half floats.
std::string build_scan_across(Nest& nest, const Sweep& sweep) {
  loop::Lowering& lowering = nest.lowering;
  const int lanes = lanes_for(nest.target);
  // It only waits for memory, which is fetched ahead a page at a time.
  constexpr int64_t kWidest = 1024;
  const bool is_long_sum = sweep.op == ReduceOp::Sum && sweep.length.high() > kLongestPlainSum;
  const DType given = lowering.input(0).dtype, dtype = is_long_sum && is_float(given) ? DType::F64 : widened(given);
  return for_each_strip(nest, sweep, lanes, kWidest, [&](Term outer, const Block& strip) {
    const loop::Array totals = nest.scratch(dtype, strip.size);
    const auto step = [&](Term n, bool is_first) {
      for_each_vector(nest, strip, lanes, [&](Term inner) {
        const Term offset = (outer * sweep.length + n) * sweep.inner + inner, slot = inner - strip.first();
        Term total = cast(lowering.local(lowering.load(lowering.input(0), offset)), dtype);
        if (!is_first) total = heddle::apply(combiner(*sweep.op), lowering.local(lowering.load(totals, slot)), total);
        lowering.write(totals, slot, lowering.value(total));
        lowering.write(lowering.output(0), offset, lowering.value(cast(total, widened(given))));
      });
    };
    step(0, true);
    lowering.loop(sweep.length - 1, [&](Term n) { step(n + 1, false); });
  });
}

std::string build(Nest& nest, const SweepKernel& kernel) {
  const Sweep& sweep = kernel.sweep;
  if (sweep.kind == Sweep::Kind::Scatter) return build_scatter(nest, sweep);
  if (sweep.kind == Sweep::Kind::Scan && sweep.inner != 1) return build_scan_across(nest, sweep);
  constexpr int64_t kGrain = 1024;
  // A reinterpretation's items are single elements, and no step of it branches.
  const int lanes = sweep.kind == Sweep::Kind::Reinterpret ? lanes_for(nest.target) : 1;
  // A step of a merge waits for a position and then for its key, which takes as long as several of a scan's.
  constexpr int64_t kMergeStep = 8;
  const int64_t step_cost = sweep.kind == Sweep::Kind::Sort && !kernel.selects ? kMergeStep : 1;
  Block items{1};
  loop::build_sweep(nest.builder, nest.lowering, kernel, kGrain, [&](Dim count, Dim steps, const auto& body) {
    items = cut(count, ceil_div(kStepsPerTask, steps * step_cost), lanes);
    nest.tasks({items.count()}, [&](const Terms& task) { for_each_vector(nest, items.at(task[0]), lanes, body); });
  });
  return std::to_string(items.size.usual()) + " a task";
}

Answer judge_lines(const Job& job) {
  return {in_nest(job, [&kernel = std::get<SweepKernel>(job.kernel.form)](Nest& nest) { return build(nest, kernel); })};
}

// A GPU needs the many threads that merging keeps busy, but a few cores do better with heaps.
void advise_lines(const Target&, Advice& advice) {
  advice.selects_with_heaps = true;
  advice.whole_scan_lines = 8;
}

}  // namespace

ScheduleFamily sweep_family() { return {is_one_of<SweepKernel>, {{"lines", judge_lines}}, advise_lines}; }

}  // namespace heddle::cpu
