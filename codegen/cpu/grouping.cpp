// Sorts rows into groups by counting, as one task: it counts each group's rows, adds the counts up to find where each
// group starts, and then gives each row the next place of its group.
#include "codegen/cpu/nest.h"
#include "codegen/schedule/family.h"

namespace heddle::cpu {
namespace {

std::string sort_by_counting(Nest& nest, const GroupingKernel& kernel) {
  loop::Lowering& lowering = nest.lowering;
  const GroupTable& table = kernel.table;
  const loop::Array places = nest.scratch(DType::I32, table.groups);
  const auto for_each_row = [&](const std::function<void(Term row, Term group, Term place)>& body) {
    lowering.loop(table.rows, [&](Term row) {
      const Term group = lowering.index(lowering.value(substitute(kernel.key, {row})), table.groups);
      const Term place = lowering.index(lowering.load(places, group), table.rows);
      lowering.write(places, group, lowering.value(place + 1));
      body(row, group, place);
    });
  };
  const auto enter = [&](Term offset, Term value) {
    lowering.write(lowering.output(0), offset, lowering.value(value));
  };
  nest.tasks({1}, [&](const Terms&) {
    lowering.loop(table.groups, [&](Term group) { lowering.write(places, group, loop::i32(0)); });
    for_each_row([](Term, Term, Term) {});
    const loop::Expr start = nest.builder.variable(loop::i32(0));
    lowering.loop(table.groups, [&](Term group) {
      const loop::Expr count = nest.builder.let(lowering.load(places, group));
      lowering.write(places, group, start);
      lowering.write(lowering.output(0), GroupTable::start_of(group), start);
      nest.builder.assign(start, start + count);
    });
    enter(GroupTable::start_of(table.groups), table.rows);
    for_each_row([&](Term row, Term group, Term place) {
      enter(table.group_at(place), group);
      enter(table.row_at(place), row);
      enter(table.place_of(row), place);
    });
  });
  return "";
}

Answer judge_grouping(const Job& job) {
  return {in_nest(job, [&kernel = std::get<GroupingKernel>(job.kernel.form)](Nest& nest) {
    return sort_by_counting(nest, kernel);
  })};
}

}  // namespace

ScheduleFamily grouping_family() { return {is_one_of<GroupingKernel>, {{"lines", judge_grouping}}}; }

}  // namespace heddle::cpu
