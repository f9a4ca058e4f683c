#include "passes/common/group_tables.h"

#include "compiler/builder/builder.h"
#include "compiler/builder/idioms.h"
#include "compiler/ir/kernel.h"

namespace heddle {

std::optional<SortedRows> SortedRows::of(const Value* value) {
  const auto* call = value->producer ? value->producer->as<KernelCall>() : nullptr;
  const auto* grouping = call ? std::get_if<GroupingKernel>(&call->kernel->form) : nullptr;
  return grouping ? std::optional(SortedRows{value, grouping->table}) : std::nullopt;
}

Segments SortedRows::segments(Segments::Axis axis) const {
  const Term group = index(Contraction::kBatch, table.groups);
  return {axis, entry(GroupTable::start_of(group), table.rows.high()),
          entry(GroupTable::start_of(group + 1), table.rows.high())};
}

Term SortedRows::entry(Term offset, int64_t most) const {
  return clamp(cast(read(value, {offset}), DType::I64), 0, most);
}

}  // namespace heddle
