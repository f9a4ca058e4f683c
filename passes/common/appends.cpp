#include "passes/common/appends.h"

#include <algorithm>
#include <utility>

#include "compiler/builder/idioms.h"
#include "compiler/ir/kernel.h"
#include "passes/common/kernel_calls.h"

namespace heddle {
namespace {

Term offset_of_rows(const Value* whole, const Dims& rows, int axis, Term start) {
  Terms at = indices(rows);
  at[axis] = at[axis] + start;
  return flatten(at, whole->shape());
}

// Each store's output lies on the input of the same number.
Values add_in_place(Graph& graph, const PointwiseKernel& form, const Values& inputs, const Origin& origin) {
  Kernel kernel{.form = form};
  for (const Store& store : form.stores) kernel.in_place.emplace_back(store.output);
  const std::vector<ValueType> types(form.stores.size(), inputs[0]->type);
  KernelCall call = call_of(std::move(kernel), inputs, types);
  call.sources = {origin.label};
  return graph.add_node(std::move(call), inputs, types, origin)->outputs;
}

Value* add_copy_of_rows(Graph& graph, const Values& inputs, int axis, Term start, const Origin& origin) {
  const Dims& rows = inputs[1]->shape();
  const Term element = read(1, inputs[1]->dtype(), {flatten(indices(rows), rows)});
  return add_in_place(graph, {rows, {{0, offset_of_rows(inputs[0], rows, axis, start), element}}}, inputs, origin)[0];
}

}  // namespace

Value* add_append(Graph& graph, Value* whole, Value* rows, int axis, Dim start, const Origin& origin) {
  return add_copy_of_rows(graph, {whole, rows}, axis, start, origin);
}

Value* add_append(Graph& graph, Value* whole, Value* rows, int axis, Value* starts, const Origin& origin) {
  Terms at = indices(part(rows->shape(), 0, axis));
  for (int i = 0; i < axis; ++i) {
    if (starts->shape()[i] == 1) at[i] = 0;
  }
  // The clamp changes nothing, but shows the range to the simplifier.
  const Term start =
      clamp(read(2, DType::I64, {flatten(at, starts->shape())}), 0, whole->shape()[axis] - rows->shape()[axis]);
  return add_copy_of_rows(graph, {whole, rows, starts}, axis, start, origin);
}

Values add_fill(Graph& graph, const Values& wholes, const Dims& rows, int axis, Dim start, Term number,
                const Origin& origin) {
  PointwiseKernel form{rows};
  const Term offset = offset_of_rows(wholes[0], rows, axis, start);
  for (int i = 0; i < std::ssize(wholes); ++i) form.stores.push_back({i, offset, number});
  return add_in_place(graph, form, wholes, origin);
}

bool is_append(const Node& node) {
  const auto* call = node.as<KernelCall>();
  return call && !call->kernel->in_place.empty();
}

bool has_room_to_grow(const Value* value) {
  if (value->producer) return is_append(*value->producer);
  return std::ranges::any_of(
      value->uses, [](Use use) { return is_append(*use.node) && use.position < std::ssize(use.node->outputs); });
}

}  // namespace heddle
