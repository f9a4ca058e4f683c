#include "passes/growth/grow_in_place.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "compiler/builder/builder.h"
#include "compiler/builder/idioms.h"
#include "compiler/terms/linear.h"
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
  Dims rows;                // The shape of what follows the input.
  Node* scatter = nullptr;  // It then writes some of the rows anew.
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

// A scatter that writes a run of neighbouring rows in each line, as TensorScatter does.
bool writes_runs(const Node& scatter, int axis) {
  const Sweep& sweep = *scatter.as<Sweep>();
  const Value *positions = scatter.inputs[1], *rows = scatter.inputs[2];
  const Dims shape = with(scatter.outputs[0]->shape(), axis, sweep.length);
  if (!same(rows->shape(), shape) || !same(positions->shape(), part(shape, 0, axis + 1))) return false;
  if (!same(sweep.outer, element_count(part(shape, 0, axis))) || sweep.length.low() < 1) return false;
  if (!as_map(positions->producer)) return false;
  return sweep.length == 1 || stride_along(body_of(*positions->producer), axis) == 1;
}

bool is_plain_scatter(const Node* node) {
  const Sweep* sweep = node ? node->as<Sweep>() : nullptr;
  return sweep && sweep->kind == Sweep::Kind::Scatter && !sweep->op;
}

std::optional<Concatenation> as_concatenation(const Graph& graph, Value* result, const Equalities& equalities) {
  Value* output = result;
  for (Value* original = original_of(output); original && may_be_padded(output, output == result ? 1 : 0);
       original = original_of(output)) {
    output = original;
  }
  if (!may_be_padded(output, output == result ? 1 : 0)) return std::nullopt;
  Node* scatter = is_plain_scatter(output->producer) ? output->producer : nullptr;
  if (scatter) output = scatter->inputs[0];
  if (!as_map(output->producer) || (scatter && !output->is_used_once())) return std::nullopt;
  for (Value* input : output->producer->inputs) {
    if (input->producer || input->position >= std::ssize(graph.arguments())) continue;
    auto found = match(input, output, equalities);
    // A scatter may overwrite old rows, so nothing else may want them.
    if (!found || (scatter && !(input->is_used_once() && writes_runs(*scatter, found->axis)))) continue;
    found->scatter = scatter;
    return found;
  }
  return std::nullopt;
}

class Grower {
 public:
  explicit Grower(Graph& graph) : graph_(graph) {}

  // `result` is the concatenation or its scatter, or a copy of that.
  void grow(const Concatenation& found, Value* result) {
    const auto& [input, output, axis, shape, scatter] = found;
    const Node& node = *output->producer;
    const Dim start = input->shape()[axis];
    Terms at = indices(shape);
    at[axis] = at[axis] + start;
    const Term element = substitute(body_of(node), at);
    Value* rows = Builder(graph_, node.origin).statement({input->dtype(), shape}, {.body = element});

    Value* last = scatter ? scatter->outputs[0] : output;
    ValueType padded = input->type;
    padded.shape[axis] = output->shape()[axis].high();
    input->type = last->type = result->type = padded;
    Value* grown = add_append(graph_, input, rows, axis, start, node.origin);
    if (scatter && element.kind() == TermKind::Constant) paddings_.push_back({grown, shape, axis, start, element});
    if (scatter)
      grown = add_append(graph_, grown, scatter->inputs[2], axis, starts_of(*scatter, axis), scatter->origin);
    replace_value(graph_, result, grown);
    if (last != result) replace_value(graph_, last, grown);
  }

  // A decoder pads each layer's keys and values alike, so a few launches do it for all.
  void merge_paddings() {
    constexpr size_t kMostInFill = 64;
    while (!paddings_.empty()) {
      const Padding first = paddings_.front();
      Values grown, wholes;
      std::erase_if(paddings_, [&](const Padding& each) {
        if (grown.size() == kMostInFill || !each.is_like(first)) return false;
        grown.push_back(each.grown);
        wholes.push_back(each.grown->producer->inputs[0]);
        return true;
      });
      const Values filled =
          add_fill(graph_, wholes, first.rows, first.axis, first.start, first.number, first.grown->producer->origin);
      for (size_t i = 0; i < grown.size(); ++i) replace_value(graph_, grown[i], filled[i]);
    }
  }

 private:
  // An append of rows that are all one number.
  struct Padding {
    Value* grown;
    Dims rows;
    int axis;
    Dim start;
    Term number;

    bool is_like(const Padding& other) const {
      return grown->type == other.grown->type && rows == other.rows && axis == other.axis && start == other.start &&
             number == other.number;
    }
  };

  // Where each line's run begins. Scatters that differ only in whom their checks blame share this, and blame the first.
  Value* starts_of(const Node& scatter, int axis) {
    const Value* positions = scatter.inputs[1];
    Terms at(axis + 1);
    at[axis] = 0;
    const Term body = substitute(body_of(*positions->producer), at);
    ValueType type{DType::I64, part(positions->shape(), 0, axis)};
    for (int i = 0; i < axis; ++i) {
      if (!uses_index(body, i)) type.shape[i] = 1;
    }
    const Term blameless = transform(body, [](Term term) {
      return term.kind() == TermKind::Checked ? checked(term.operand(0), term.extent()) : term;
    });
    for (const auto& [known, value] : starts_) {
      if (known == blameless && value->type == type) return value;
    }
    return starts_.emplace_back(blameless, Builder(graph_, scatter.origin).statement(type, {.body = body})).second;
  }

  Graph& graph_;
  std::vector<Padding> paddings_;
  std::vector<std::pair<Term, Value*>> starts_;
};

}  // namespace

GrowingValues grow_in_place(Graph& graph) {
  const Equalities equalities(graph);
  GrowingValues growing;
  Grower grower(graph);
  for (int position = 0; position < std::ssize(graph.results()); ++position) {
    Value* result = graph.results()[position].value;
    const std::optional<Concatenation> found = as_concatenation(graph, result, equalities);
    if (!found) continue;
    growing.push_back({found->input->position, position, found->axis, found->input->type, result->type});
    grower.grow(*found, result);
  }
  grower.merge_paddings();
  if (!growing.empty()) remove_dead_nodes(graph);
  return growing;
}

}  // namespace heddle
