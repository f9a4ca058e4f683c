#include "passes/recurrence/lower_recurrences.h"

#include <algorithm>
#include <ranges>

#include "compiler/builder/idioms.h"
#include "passes/common/copies.h"
#include "passes/common/kernel_calls.h"
#include "passes/common/statements.h"
#include "passes/recurrence/split_steps.h"
#include "passes/recurrence/step_kernel.h"
#include "passes/recurrence/step_loop.h"
#include "passes/recurrence/steps.h"

namespace heddle {
namespace {

Values add_results(Builder& builder, const Steps& steps, const Advice& advice, const Sites& sites) {
  std::optional<RecurrenceKernel> kernel = as_kernel(builder.graph(), steps);
  if (!kernel || !advice.takes_recurrence(*kernel)) return add_step_loop(builder, steps);
  pack_recurrent_weights(builder, *kernel, advice.recurrent_panel);
  const AddRecurrence add = [&](const RecurrenceKernel& form, const std::vector<ValueType>& types) {
    return add_kernel_call(builder.graph(), {.form = form}, types, steps.sources, sites)->outputs;
  };
  return add_in_chunks(builder, *kernel, steps.result_types(), advice, add);
}

// The readers of a stage's last step now find it at step 0.
void give_last_step(Graph& graph, const Steps& steps, const Steps::Stage& stage, const Value* result) {
  for (Node* reader : steps.outside_readers(stage)) {
    replace_body(graph, reader, transform_reads(body_of(*reader), [&](Term term) {
                   return is_read_of(term, stage.value) ? read(result, with(subscripts_of(term), stage.axis, 0)) : term;
                 }));
  }
}

void lower_recurrence(Graph& graph, Node* node, const Advice& advice, const Sites& sites) {
  const Steps steps = gather_steps(graph, node);
  Builder builder(graph, node->origin);
  const Values results = add_results(builder, steps, advice, sites);
  for (auto result = results.begin(); const Steps::Stage& stage : steps.stages) {
    if (stage.kept == Steps::Kept::Last) give_last_step(graph, steps, stage, *result++);
    if (stage.kept == Steps::Kept::All) replace_value(graph, stage.value, *result++);
  }
  remove_dead_nodes(graph);
}

}  // namespace

// Lowering one may replace the statements around another, but never that node itself.
void lower_recurrences(Graph& graph, const Advice& advice, const Sites& sites) {
  for (Node* node : graph.nodes()) {
    if (!node->erased && node->as<Recurrence>()) lower_recurrence(graph, node, advice, sites);
  }
}

}  // namespace heddle
