#include "compiler/eval/evaluator.h"

#include <algorithm>

#include "compiler/eval/control.h"
#include "compiler/eval/external.h"
#include "compiler/eval/sizes.h"
#include "compiler/eval/statement.h"
#include "compiler/eval/sweep.h"
#include "compiler/ir/half_floats.h"
#include "compiler/ir/op.h"
#include "runtime/support/error.h"
#include "runtime/support/overloaded.h"

namespace heddle {
namespace {

using Tensors = std::vector<Tensor>;
// For each output of a node or a graph: whether it is a half float that may come as f32, unrounded.
using Wide = std::vector<bool>;

// Whether a half float's only reader is a map that takes it unrounded. A Call's readers are in its definition.
bool has_wide_reader(const Value* value) {
  if (value->output_uses > 0 || value->uses.size() != 1) return false;
  const Use use = value->uses[0];
  const auto* call = use.node->as<Call>();
  if (!call) return takes_unrounded(*use.node, value->dtype()) && !use.node->as<Statement>()->reduction;
  return call->op->gradient_role != GradientRole::Takes && has_wide_reader(call->definition->inputs()[use.position]);
}

bool stays_wide(const Value* value, const Graph& graph, const Wide& outputs) {
  if (!is_half(value->dtype())) return false;
  if (value->output_uses != 1 || !value->uses.empty()) return has_wide_reader(value);
  return outputs[std::ranges::find(graph.outputs(), value, &Output::value) - graph.outputs().begin()];
}

Tensors evaluate(const Graph& graph, const Tensors& inputs, const Wide& wide, LiveSizes& sizes);

Tensors evaluate(const Node& node, const Tensors& inputs, const Wide& wide, LiveSizes& sizes) {
  const auto live_type = [&] {
    return TensorType{node.outputs[0]->dtype(), live_shape(node.outputs[0]->shape(), sizes)};
  };
  try {
    return std::visit(
        Overloaded{
            [&](const Call& call) {
              if (call.op->gradient_role == GradientRole::Takes)
                fail_run("{} is built only after the rules have run", node.origin.label);
              return evaluate(*call.definition, inputs, wide, sizes);
            },
            [&](const Constant& constant) {
              return Tensors{node.sizes.empty() ? constant.tensor : Tensor(live_type())};
            },
            [&](const Statement& statement) {
              const TensorType type = live_type();
              // Only a reduction's total stays wide, as it does on its way into any kernel's epilogue.
              return Tensors{evaluate(statement,
                                      {wide[0] && statement.reduction ? widened(type.dtype) : type.dtype, type.shape},
                                      inputs, sizes)};
            },
            [&](const Recurrence& recurrence) {
              std::vector<TensorType> types;
              for (const Value* output : node.outputs)
                types.push_back({output->dtype(), live_shape(output->shape(), sizes)});
              return evaluate(recurrence, types, inputs, sizes);
            },
            [&](const Sweep& sweep) { return Tensors{evaluate(sweep, live_type(), inputs, sizes)}; },
            [&](const ExternalCall& call) { return evaluate(*call.external, node, inputs, sizes); },
            [&](const Control& control) { return evaluate(control, node, inputs, sizes); },
            [&](const Measure& measure) {
              define_size(measure, inputs[0].at(0).as_int(), node, sizes);
              return Tensors();
            },
            [&](const Shard&) { return inputs; },
            [&](const TransferCall&) -> Tensors { fail_internal("the evaluator takes graphs before placement"); },
            [&](const KernelCall&) -> Tensors { fail_internal("the evaluator takes graphs before fusion"); }},
        node.operation);
  } catch (CheckError& error) {
    if (node.as<Control>()) throw;
    // Regions aside, the outermost node has the last word, since it is the one in the user's graph.
    if (!node.origin.label.empty()) error.message = fmt::format("{}: {}", node.origin.label, error.cause);
    if (node.origin.location) error.location = node.origin.location;
    throw;
  } catch (Error& error) {
    // A node inside an op's definition has no label to begin the message with.
    if (dynamic_cast<BoundError*>(&error) && error.message.starts_with(':')) error.message.insert(0, node.origin.label);
    if (!error.location) error.location = node.origin.location;
    throw;
  }
}

Tensors evaluate(const Graph& graph, const Tensors& inputs, const Wide& wide, LiveSizes& sizes) {
  HEDDLE_ASSERT(inputs.size() == graph.inputs().size());
  std::vector<Tensor> tensors(graph.value_limit());
  std::vector<size_t> reads(graph.value_limit());
  for (const Value* input : graph.inputs()) tensors[input->id] = inputs[input->position];
  for (const Term size : graph.defined_sizes()) sizes.erase(size);
  check_requirements(graph, sizes, false);
  for (const Node* node : graph.nodes()) {
    std::vector<Tensor> operands;
    for (const Value* input : node->inputs) {
      operands.push_back(tensors[input->id]);
      if (++reads[input->id] == input->uses.size() && input->output_uses == 0) tensors[input->id] = {};
    }
    Wide results;
    for (const Value* output : node->outputs) results.push_back(stays_wide(output, graph, wide));
    for (int i = 0; Tensor& result : evaluate(*node, operands, results, sizes))
      tensors[node->outputs[i++]->id] = std::move(result);
    if (!node->defined_sizes.empty()) check_requirements(graph, sizes, false);
  }
  std::vector<Tensor> outputs;
  for (const Output& output : graph.outputs()) outputs.push_back(tensors[output.value->id]);
  return outputs;
}

}  // namespace

std::vector<Tensor> evaluate(const Graph& graph, const std::vector<Tensor>& inputs) {
  LiveSizes sizes = bind_sizes(graph, inputs);
  check_requirements(graph, sizes, true);
  return evaluate(graph, inputs, sizes);
}

std::vector<Tensor> evaluate(const Graph& graph, const std::vector<Tensor>& inputs, LiveSizes& sizes) {
  return evaluate(graph, inputs, Wide(graph.outputs().size()), sizes);
}

std::vector<Tensor> evaluate(const Node& node, const std::vector<Tensor>& inputs) {
  LiveSizes sizes;
  return evaluate(node, inputs, Wide(node.outputs.size()), sizes);
}

}  // namespace heddle
