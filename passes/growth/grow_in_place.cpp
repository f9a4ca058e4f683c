#include "passes/growth/grow_in_place.h"

#include <algorithm>
#include <optional>

#include "compiler/builder/builder.h"
#include "passes/common/appends.h"
#include "passes/common/copies.h"
#include "passes/common/equalities.h"
#include "passes/common/statements.h"

namespace heddle {
namespace {

// A map that is an input of the graph and then something else, along one axis.
struct Concatenation {
  Value *input, *output;
  int axis;
  Dims rows;  // The shape of what follows the input.
};

// Whether the term is just this element of the value.
bool is_element(Term term, const Value* value, const Terms& at) {
  const Term element = as_read(term);
  return element && is_read_of(element, value) && subscripts_of(element) == at;
}

// The value that a map copies unchanged, else null.
Value* original_of(const Value* value) {
  const Node* node = value->producer;
  if (!as_map(node) || node->inputs.size() != 1 || node->inputs[0]->type != value->type) return nullptr;
  return is_element(body_of(*node), node->inputs[0], indices(value->shape())) ? node->inputs[0] : nullptr;
}

// Only a statement reads by subscripts. Any other node, and the caller, take a value to be dense.
bool may_be_padded(const Value* value, int output_uses) {
  return value->output_uses == output_uses &&
         std::ranges::all_of(value->uses, [](Use use) { return use.node->as<Statement>() != nullptr; });
}

// The one axis on which the shapes differ, if the first is ranged there.
std::optional<int> growing_axis(const Dims& before, const Dims& after, const Equalities& equalities) {
  if (before.size() != after.size()) return std::nullopt;
  std::optional<int> found;
  for (int axis = 0; axis < std::ssize(before); ++axis) {
    if (equalities.hold(before[axis], after[axis]) && before[axis].high() == after[axis].high()) continue;
    if (found || before[axis].is_fixed() || before[axis].high() > after[axis].high()) return std::nullopt;
    found = axis;
  }
  return found;
}

std::optional<Concatenation> match(Value* input, Value* output, const Equalities& equalities) {
  if (input->dtype() != output->dtype() || bits_of(input->dtype()) < 8 || !may_be_padded(input, 0)) return std::nullopt;
  const std::optional<int> axis = growing_axis(input->shape(), output->shape(), equalities);
  if (!axis) return std::nullopt;
  Dims old = output->shape(), rows = old;
  old[*axis] = input->shape()[*axis];
  rows[*axis] -= old[*axis];
  if (rows[*axis].low() < 0 || rows[*axis].high() == 0) return std::nullopt;
  const Terms at = indices(old);
  if (!is_element(substitute(body_of(*output->producer), at), input, at)) return std::nullopt;
  return Concatenation{input, output, *axis, rows};
}

std::optional<Concatenation> as_concatenation(const Graph& graph, Value* result, const Equalities& equalities) {
  Value* output = result;
  for (Value* original = original_of(output); original && may_be_padded(output, output == result ? 1 : 0);
       original = original_of(output)) {
    output = original;
  }
  if (!as_map(output->producer) || !may_be_padded(output, output == result ? 1 : 0)) return std::nullopt;
  for (Value* input : output->producer->inputs) {
    if (input->producer || input->position >= std::ssize(graph.arguments())) continue;
    if (auto found = match(input, output, equalities)) return found;
  }
  return std::nullopt;
}

// `result` is the concatenation, or a copy of it.
void grow(Graph& graph, const Concatenation& found, Value* result) {
  const auto& [input, output, axis, shape] = found;
  const Node& node = *output->producer;
  const Dim start = input->shape()[axis];
  Terms at = indices(shape);
  at[axis] = at[axis] + start;
  Value* rows = Builder(graph, node.origin).statement({input->dtype(), shape}, {.body = substitute(body_of(node), at)});

  ValueType padded = input->type;
  padded.shape[axis] = output->shape()[axis].high();
  input->type = output->type = result->type = padded;
  Value* grown = add_append(graph, input, rows, axis, start, node.origin);
  replace_value(graph, result, grown);
  if (output != result) replace_value(graph, output, grown);
}

}  // namespace

GrowingValues grow_in_place(Graph& graph) {
  const Equalities equalities(graph);
  GrowingValues growing;
  for (int position = 0; position < std::ssize(graph.results()); ++position) {
    Value* result = graph.results()[position].value;
    const std::optional<Concatenation> found = as_concatenation(graph, result, equalities);
    if (!found) continue;
    growing.push_back({found->input->position, position, found->axis, found->input->type, result->type});
    grow(graph, *found, result);
  }
  if (!growing.empty()) remove_dead_nodes(graph);
  return growing;
}

}  // namespace heddle
