// The gradients of nodes that stay whole.
#include <algorithm>

#include "compiler/ir/external.h"
#include "passes/autodiff/backward.h"
#include "passes/autodiff/flatten.h"
#include "passes/autodiff/primitives.h"
#include "passes/common/statements.h"
#include "runtime/support/text.h"

namespace heddle::autodiff {
namespace {

Operand as_operand(const Parameter& parameter, std::span<Value* const> values) {
  if (parameter.arity == Arity::List) return std::vector<Operand>(values.begin(), values.end());
  return values.empty() ? Operand() : Operand(values[0]);
}

Request operands_of_gradient(const Backward& backward, std::shared_ptr<const Op> gradient) {
  const Node& node = backward.node;
  const Call& call = *node.as<Call>();
  const Op& op = *call.op;
  Request request{.op = std::move(gradient)};
  for (size_t i = 0; i < op.inputs.size(); ++i) request.operands.push_back(as_operand(op.inputs[i], node.operand(i)));
  for (size_t i = 0; i < op.outputs.size(); ++i) request.operands.push_back(as_operand(op.outputs[i], node.result(i)));
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    Values gradients;
    for (const Value* output : node.result(i)) gradients.push_back(gradient_of(backward, output->position));
    request.operands.push_back(as_operand(op.outputs[i], gradients));
  }
  for (size_t i = 0; i < op.attributes.size(); ++i)
    request.attributes.push_back({op.attributes[i].name, call.attributes[i]});
  return request;
}

// Asks for the gradient of each operand that is wanted, and gives the positions of the node's inputs that they are of.
std::vector<int> ask_for_gradients(const Backward& backward, Request& request) {
  const Node& node = backward.node;
  const Call& call = *node.as<Call>();
  const std::vector<Parameter>& defined = request.op->outputs;
  request.outputs.resize(defined.size());
  std::vector<int> positions;
  for (int i = 0, first = 0; i < std::ssize(call.op->inputs); first += call.input_counts[i++]) {
    const int count = call.input_counts[i];
    if (std::count(backward.wanted.begin() + first, backward.wanted.begin() + first + count, true) == 0) continue;
    const std::string name = call.op->inputs[i].name + ".grad";
    const auto output = std::ranges::find(defined, name, &Parameter::name);
    if (output == defined.end()) {
      fail_input(node.origin.location,
                 "{} has no gradient for its input {}; define {} in the op's 'grad', or pass that input through "
                 "heddle.StopGradient",
                 node.origin.label, quote(call.op->inputs[i].name), quote(name));
    }
    request.outputs[output - defined.begin()] =
        output->arity == Arity::List ? OutputName(std::vector(count, name)) : name;
    for (int item = 0; item < count; ++item) positions.push_back(first + item);
  }
  return positions;
}

// Whether they are of one type at some sizes.
bool may_agree(const ValueType& a, const ValueType& b) {
  return a.dtype == b.dtype && std::ranges::equal(a.shape, b.shape, [](Dim x, Dim y) { return !is_certain(ne(x, y)); });
}

}  // namespace

void through_call(const Backward& backward) {
  const auto& [builder, node, outputs, wanted, undefined, give, is_cyclic] = backward;
  const Op& op = *node.as<Call>()->op;
  if (op.gradient_role == GradientRole::Marks) return give(node.inputs[0], outputs[0]);
  Request request = operands_of_gradient(backward, op.gradient());
  const std::vector<int> positions = ask_for_gradients(backward, request);
  Node* call = builder.call(std::move(request));
  const Values results = add_flat(builder.graph(), *call->as<Call>()->definition, call->inputs, &builder.origin);
  for (size_t i = 0; i < positions.size(); ++i) {
    const Value* input = node.inputs[positions[i]];
    if (!wanted[positions[i]]) continue;
    const auto mismatch = [&] {
      return fmt::format("{}: expected {} to be {}, found {}", builder.origin.label, quote(call->outputs[i]->name),
                         to_string(input->type), to_string(results[i]->type));
    };
    if (!may_agree(results[i]->type, input->type)) {
      InputError error(mismatch(), node.origin.location);
      error.notes.push_back({call->as<Call>()->op->location, "the op's 'grad' is here"});
      throw InputError(std::move(error));
    }
    for (int axis = 0; axis < input->rank(); ++axis)
      builder.agree(input->shape()[axis], results[i]->shape()[axis], mismatch);
    give(input, {with_dims(builder, results[i], input->shape())});
  }
  builder.graph().erase(call);
}

void through_external(const Backward& backward) {
  const auto& [builder, node, outputs, wanted, undefined, give, is_cyclic] = backward;
  const External& external = *node.as<ExternalCall>()->external;
  if (!external.portable) {
    fail_input(node.origin.location,
               "{}: the op {} has no gradient; give it 'grad' nodes, or a 'compute' or 'body' to derive one from, "
               "or pass its inputs through heddle.StopGradient",
               node.origin.label, quote(external.op));
  }
  Values arguments = node.inputs;
  for (int i = 0; i < std::ssize(outputs); ++i) {
    if (outputs[i].value) arguments.push_back(gradient_of(backward, i));
  }
  const Pullback pullback =
      pull_back(*external.portable, given_outputs(backward), wanted, reads_undefined(backward), &node.origin);
  const Values results = add_flat(builder.graph(), *pullback.graph, arguments, &builder.origin);
  for (size_t i = 0; i < results.size(); ++i) give(node.inputs[pullback.reached[i]], {results[i]});
}

}  // namespace heddle::autodiff
