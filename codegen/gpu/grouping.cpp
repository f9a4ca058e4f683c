// Sorts rows into groups in one launch, with no atomics. A block finds the places of one group's rows.
//
//     rows   | t0 t0 t0 | t1 t1 t1 | t2 t2 t2 |     A thread counts its rows that are in earlier groups, and in this
//     one.
//
// The group starts after all of the former. A thread's own rows follow those that the threads before it counted.
#include "codegen/gpu/parts/frame.h"

namespace heddle::gpu {
namespace {

constexpr int64_t kCountingThreads = 256;

void place_group(Frame& frame, const GroupingKernel& kernel, Term group, Term thread) {
  using namespace loop;
  loop::Builder& builder = frame.builder;
  Lowering& lowering = frame.lowering;
  const GroupTable& table = kernel.table;
  const Dim each = ceil_div(table.rows, kCountingThreads);
  const auto for_each_row = [&](const std::function<void(Term row, Term key)>& body) {
    lowering.loop(each, [&](Term i) {
      frame.when_below(thread * each + i, table.rows, [&](Term row) {
        body(row, lowering.index(lowering.value(substitute(kernel.key, {row})), table.groups));
      });
    });
  };
  const auto enter = [&](Term offset, Term value) {
    lowering.write(lowering.output(0), offset, lowering.value(value));
  };
  const auto add = [&](const Expr& sum, Term condition, const Expr& count) {
    builder.assign(sum, sum + select(lowering.value(condition), count, i32(0)));
  };

  const Expr earlier = builder.variable(i32(0), "earlier"), own = builder.variable(i32(0), "own");
  for_each_row([&](Term, Term key) {
    add(earlier, lt(key, group), i32(1));
    add(own, eq(key, group), i32(1));
  });
  const Array counts = builder.allocate(DType::I32, 2 * kCountingThreads);
  lowering.write(counts, thread * 2 + lowering.lane(2), concat({earlier, own}));
  builder.run(Intrinsic::Barrier);
  const Expr next = builder.variable(i32(0), "next");
  lowering.loop(kCountingThreads, [&](Term other) {
    const Expr both = builder.let(lowering.load(counts, other * 2 + lowering.lane(2)));
    builder.assign(next, next + slice(both, 0));
    add(next, lt(other, thread), slice(both, 1));
  });
  lowering.when(eq(thread, 0), [&] {
    enter(GroupTable::start_of(group), lowering.index(next, table.rows + 1));
    lowering.when(eq(group, 0), [&] { enter(GroupTable::start_of(table.groups), table.rows); });
  });
  for_each_row([&](Term row, Term key) {
    lowering.when(eq(key, group), [&] {
      const Term place = lowering.index(next, table.rows);
      enter(table.group_at(place), group);
      enter(table.row_at(place), row);
      enter(table.place_of(row), place);
      builder.assign(next, next + 1);
    });
  });
}

Answer judge_grouping(const Job& job) {
  return {in_frame(job, [&kernel = std::get<GroupingKernel>(job.kernel.form)](Frame& frame) {
    frame.launch(kernel.table.groups, kCountingThreads,
                 [&](Term block, Term thread) { place_group(frame, kernel, block, thread); });
  })};
}

}  // namespace

ScheduleFamily grouping_family() { return {is_one_of<GroupingKernel>, {{"plain", judge_grouping}}}; }

}  // namespace heddle::gpu
