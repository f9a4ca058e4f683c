#include "passes/splitting/split_extremes.h"

#include <algorithm>
#include <optional>

#include "compiler/builder/builder.h"
#include "compiler/builder/idioms.h"
#include "compiler/terms/linear.h"
#include "passes/common/numbering.h"
#include "passes/common/statements.h"

namespace heddle {
namespace {

// The tensor of which the node takes the least or the greatest element. Else null.
const Value* searched_tensor(const Graph& graph, const Node& node) {
  const auto* statement = node.as<Statement>();
  if (!statement || (statement->reduction != ReduceOp::Min && statement->reduction != ReduceOp::Max)) return nullptr;
  const Term element = node.outputs[0]->type.size() == 1 ? as_read(body_of(node)) : Term();
  if (!element || node.outputs[0]->is_const) return nullptr;
  const Value* tensor = graph.source_of(element);
  const Dim size = tensor->type.size();
  const bool reads_all =
      same(element_count(statement->reduced), size) && is_permutation(offset_of(graph, element), size);
  return reads_all ? tensor : nullptr;
}

// The rows and the columns of the reduction along memory from which maps make the tensor, if there is one.
std::optional<Dims> rows_behind(const Graph& graph, const Value* tensor) {
  constexpr size_t kMostMaps = 24;
  constexpr int64_t kShortestRow = 64;  // A shorter one would spend its time on combining lanes.
  std::vector<const Value*> met = {tensor};
  for (size_t next = 0; next < std::min(met.size(), kMostMaps); ++next) {
    const Node* node = met[next]->producer;
    const auto* statement = node && !met[next]->is_const ? node->as<Statement>() : nullptr;
    if (!statement || statement->contraction) continue;
    if (!statement->reduction) {
      for (const Value* input : node->inputs) number(met, input);
      continue;
    }
    Dims domain = {met[next]->type.size(), element_count(statement->reduced)};
    if (domain[0] != 1 && domain[1].usual() >= kShortestRow && same(element_count(domain), tensor->type.size()) &&
        runs_along_memory(graph, *node, body_of(*node))) {
      return domain;
    }
  }
  return std::nullopt;
}

// The fewest of the last axes that make a long row, if the tensor is worth sharing among threads.
std::optional<Dims> rows_of_axes(const Value* tensor) {
  constexpr int64_t kFewestElements = 1 << 14, kShortestRow = 256, kLongestRow = 1 << 16;
  const Dims& shape = tensor->shape();
  int axis = tensor->rank();
  while (axis > 0 && element_count(from(shape, axis)).usual() < kShortestRow) --axis;
  const Dims domain = {element_count(part(shape, 0, axis)), element_count(from(shape, axis))};
  const bool suits =
      tensor->type.size().usual() >= kFewestElements && domain[0] != 1 && domain[1].usual() <= kLongestRow;
  return suits ? std::optional(domain) : std::nullopt;
}

}  // namespace

void split_extremes(Graph& graph) {
  for (Node* node : graph.nodes()) {
    const Value* tensor = searched_tensor(graph, *node);
    if (!tensor) continue;
    auto domain = rows_behind(graph, tensor);
    if (!domain) domain = rows_of_axes(tensor);
    if (!domain) continue;
    const ReduceOp op = *node->as<Statement>()->reduction;
    const Dim rows = domain->front(), columns = domain->back();
    Builder builder(graph, node->origin);
    const Value* partial =
        builder.reduce({widened(tensor->dtype()), {rows}}, op, {columns}, [&](const Terms& i, const Terms& k) {
          return read(tensor, unflatten(i[0] * columns + k[0], tensor->shape()));
        });
    replace_node(graph, node, builder.reduce(node->outputs[0]->type, op, {rows}, [&](const Terms&, const Terms& k) {
      return read(partial, k);
    }));
  }
}

}  // namespace heddle
