#include "codegen/loop/stages.h"

#include "compiler/builder/idioms.h"

namespace heddle::loop {

Term StagePoint::operator()(Term root) const {
  return substitute(root, joined(joined({step}, lanes), {element, term}));
}

void for_each_step(Lowering& lowering, Dim steps, const std::function<void(Term)>& body) {
  body(0);
  lowering.loop(steps - 1, [&](Term before) { body(before + 1); });
}

Term later_step(const RecurrenceKernel& kernel) { return index(0, maximum(kernel.steps - 1, 2)) + 1; }

Term body_at(const RecurrenceKernel& kernel, Term body, const StagePoint& point,
             const std::function<Term(const RecurrenceKernel::Recall&)>& recall) {
  return transform(point(body), [&](Term part) {
    if (part.kind() != TermKind::Local || part.id() >= std::ssize(kernel.recalls)) return part;
    const auto& [stage, lag, element] = kernel.recalls[part.id()];
    return recall({stage, point(lag), point(element)});
  });
}

Expr rounded(const RecurrenceKernel::Stage& stage, const Expr& value) {
  return cast(cast(value, stage.dtype), widened(stage.dtype));
}

void store_stage(Lowering& lowering, const RecurrenceKernel& kernel, const RecurrenceKernel::Stage& stage,
                 const StagePoint& point, const Expr& value, Term guard) {
  if (!stage.offset) return;
  lowering.when(stage.keeps_only_last ? eq(point.step, kernel.steps - 1) : Term(),
                [&] { lowering.write(lowering.output(stage.output), point(stage.offset), value, guard); });
}

StageRings::StageRings(Builder& builder, const RecurrenceKernel& kernel, int64_t lanes)
    : kernel_(kernel), lanes_(lanes) {
  for (int id = 0; const RecurrenceKernel::Stage& stage : kernel.stages)
    arrays_.push_back(builder.allocate(widened(stage.dtype), (kernel.history_of(id++) + 1) * stage.size * lanes));
}

Term StageRings::start(int stage, Term step, Term lag) const {
  const int64_t slots = kernel_.history_of(stage) + 1;
  return floor_mod(step - lag + slots, slots) * (kernel_.stages[stage].size * lanes_);
}

}  // namespace heddle::loop
