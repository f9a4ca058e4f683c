#include "passes/recurrence/step_kernel.h"

#include <algorithm>

#include "compiler/builder/idioms.h"
#include "passes/common/axes.h"
#include "passes/common/numbering.h"
#include "passes/common/statements.h"
#include "runtime/support/arithmetic.h"

namespace heddle {
namespace {

class StepKernelMaker {
 public:
  StepKernelMaker(const Graph& graph, const Steps& steps) : graph_(graph), steps_(steps) {}

  std::optional<RecurrenceKernel> run() {
    for (const Steps::Stage& stage : steps_.stages) {
      if (!is_regular(stage)) return std::nullopt;
    }
    for (const Steps::Stage& stage : steps_.stages) add(stage);
    return kernel_;
  }

 private:
  bool is_regular(const Steps::Stage& stage) const {
    const auto is_plain = [&](Term read) {
      if (shares_bytes(graph_.source_of(read)->dtype())) return false;
      return !steps_.stage_read(read) || (reads_of(read).size() == 1 && !read.has(TermKind::Checked));
    };
    return is_fixed(pick(stage.value->shape(), stage.inner_axes())) && is_fixed(stage.statement.reduced) &&
           !shares_bytes(stage.value->dtype()) && std::ranges::all_of(reads_of(stage.statement.body), is_plain);
  }

  void add(const Steps::Stage& stage) {
    const auto& [body, op, reduced, is_staged, contraction] = stage.statement;
    const Dims& shape = stage.value->shape();
    Terms at(shape.size());
    at[stage.axis] = steps_.position_at(index(0, steps_.count));
    for (int lane = 0; const int axis : stage.lane_axes) {
      at[axis] = index(1 + lane, steps_.lanes[lane]);
      ++lane;
    }
    const Dim size = merge_axes(shape, stage.inner_axes(), kernel_.element_id(), at), terms = element_count(reduced);
    const Term placed = substitute(body, joined(at, unflatten(index(kernel_.term_id(), terms), reduced)));
    RecurrenceKernel::Stage made{stage.value->dtype(), size.fixed(), terms.fixed(), op,
                                 transform_reads(placed, [&](Term term) { return recalled(term, stage); })};
    made.keeps_only_last = stage.kept == Steps::Kept::Last;
    if (stage.kept != Steps::Kept::Nothing) {
      made.offset =
          made.keeps_only_last ? flatten(with(at, stage.axis, 0), with(shape, stage.axis, 1)) : flatten(at, shape);
      made.output = outputs_++;
    }
    kernel_.stages.push_back(made);
  }

  // The selects around a read may be all that keeps it in range, and a recall is made whatever they choose.
  Term recalled(Term term, const Steps::Stage& reader) {
    const Steps::Stage* source = steps_.stage_read(term);
    if (!source) return term;
    const std::vector<int> inner = source->inner_axes();
    const Dims shape = pick(source->value->shape(), inner);
    const Term lag = index(0, steps_.count) - steps_.position_at(term.operand(source->axis));
    const int64_t least = source < &reader ? 0 : 1;
    const RecurrenceKernel::Recall recall{
        static_cast<int>(source - steps_.stages.data()), clamp(lag, least, std::max(steps_.count.high() - 1, least)),
        clamp(flatten(pick(subscripts_of(term), inner), shape), 0, element_count(shape) - 1)};
    return local(number(kernel_.recalls, recall), widened(term.dtype()));
  }

  const Graph& graph_;
  const Steps& steps_;
  RecurrenceKernel kernel_{steps_.count, steps_.lanes};
  int outputs_ = 0;
};

// The last panel repeats the last element. Each lane that has weights of its own gets panels of its own.
Term packed_weight(Builder& builder, const RecurrenceKernel& kernel, const RecurrenceKernel::Stage& stage, Term weight,
                   int64_t width) {
  Dims shape = kernel.lanes;
  for (int lane = 0; lane < std::ssize(shape); ++lane) shape[lane] = uses_index(weight, 1 + lane) ? shape[lane] : 1;
  Terms subscripts = indices(shape, 1);
  const size_t lanes = shape.size();
  shape = joined(shape, {ceil_div(stage.size, width), stage.terms, width});
  const Terms i = indices(shape);
  const Term own = substitute(weight, joined(joined({0}, part(i, 0, lanes)),
                                             {minimum(i[lanes] * width + i[lanes + 2], stage.size - 1), i[lanes + 1]}));
  const Value* panels =
      builder.statement({weight.dtype(), shape}, {.body = cast(own, widened(weight.dtype())), .is_staged = true});
  const Term element = index(kernel.element_id(), stage.size), term = index(kernel.term_id(), stage.terms);
  return read(panels, joined(subscripts, {floor_div(element, width), term, floor_mod(element, width)}));
}

}  // namespace

std::optional<RecurrenceKernel> as_kernel(const Graph& graph, const Steps& steps) {
  return StepKernelMaker(graph, steps).run();
}

void pack_recurrent_weights(Builder& builder, RecurrenceKernel& kernel, int64_t width) {
  for (RecurrenceKernel::Stage& stage : kernel.stages) {
    for (const Term weight : kernel.weights_of(stage)) {
      // The copy reads it everywhere, with no select around it.
      if (reads_of(weight).size() > 1 || weight.has(TermKind::Checked) || weight.has(TermKind::Local) ||
          !reads_safely(builder.graph(), weight))
        continue;
      const Term packed =
          packed_weight(builder, kernel, stage, weight, width > 0 ? std::min(width, stage.size) : stage.size);
      stage.body = transform_reads(stage.body, [&](Term term) { return term == weight ? packed : term; });
    }
  }
}

}  // namespace heddle
