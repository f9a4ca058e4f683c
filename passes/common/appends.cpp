#include "passes/common/appends.h"

#include <algorithm>
#include <utility>

#include "compiler/ir/kernel.h"
#include "passes/common/kernel_calls.h"

namespace heddle {

Value* add_append(Graph& graph, Value* whole, Value* rows, int axis, Dim start, const Origin& origin) {
  Terms at = indices(rows->shape());
  const Term element = read(1, rows->dtype(), {flatten(at, rows->shape())});
  at[axis] = at[axis] + start;
  const PointwiseKernel form{rows->shape(), {{0, flatten(at, whole->shape()), element}}};
  KernelCall call = call_of({.form = form, .in_place = {0}}, {whole, rows}, {whole->type});
  call.sources = {origin.label};
  return graph.add_node(std::move(call), {whole, rows}, {whole->type}, origin)->outputs[0];
}

bool is_append(const Node& node) {
  const auto* call = node.as<KernelCall>();
  return call && !call->kernel->in_place.empty();
}

bool has_room_to_grow(const Value* value) {
  if (value->producer) return is_append(*value->producer);
  return std::ranges::any_of(value->uses, [](Use use) { return is_append(*use.node) && use.position == 0; });
}

}  // namespace heddle
