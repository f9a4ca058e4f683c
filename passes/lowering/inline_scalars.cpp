#include "passes/lowering/inline_scalars.h"

#include "compiler/terms/sizes.h"
#include "passes/common/half_floats.h"
#include "passes/common/statements.h"

namespace heddle {
namespace {

// The value's one element, if that is a constant or a term of sizes. Else null.
Term only_element(const Value* value) {
  if (value->type.size() != 1) return {};
  if (const Tensor* tensor = constant_of(value)) return tensor->at(0);
  const Statement* map = as_map(value->producer);
  if (!map || !is_of_sizes(map->body)) return {};
  return is_storage_only(value->dtype()) ? rounded_to(map->body, value->dtype()) : map->body;
}

}  // namespace

void inline_scalars(Graph& graph) {
  const auto inlined = [&](Term read) {
    // A read with a check stays, so that a subscript that is out of range still fails the run.
    const Term element = read.has(TermKind::Checked) ? Term() : only_element(graph.source_of(read));
    return element ? element : read;
  };
  for (Node* node : graph.nodes()) {
    if (!node->as<Statement>()) continue;
    const Term body = body_of(*node), changed = transform_reads(body, inlined);
    if (changed != body) replace_body(graph, node, changed);
  }
  remove_dead_nodes(graph);
}

}  // namespace heddle
