#include "compiler/eval/evaluator.h"

#include "compiler/eval/control.h"
#include "compiler/eval/external.h"
#include "compiler/eval/statement.h"
#include "compiler/eval/sweep.h"
#include "compiler/ir/op.h"
#include "runtime/support/error.h"
#include "runtime/support/overloaded.h"

namespace heddle {

std::vector<Tensor> evaluate(const Node& node, const std::vector<Tensor>& inputs) {
  using Tensors = std::vector<Tensor>;
  try {
    return std::visit(
        Overloaded{
            [&](const Call& call) {
              if (call.op->gradient_role == GradientRole::Takes)
                fail_run("{} is built only after the rules have run", node.origin.label);
              return evaluate(*call.definition, inputs);
            },
            [&](const Constant& constant) { return Tensors{constant.tensor}; },
            [&](const Statement& statement) { return Tensors{evaluate(statement, node.outputs[0]->type, inputs)}; },
            [&](const Sweep& sweep) { return Tensors{evaluate(sweep, node.outputs[0]->type, inputs)}; },
            [&](const ExternalCall& call) { return evaluate(*call.external, inputs); },
            [&](const Control& control) { return evaluate(control, node, inputs); },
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
    if (!error.location) error.location = node.origin.location;
    throw;
  }
}

std::vector<Tensor> evaluate(const Graph& graph, const std::vector<Tensor>& inputs) {
  HEDDLE_ASSERT(inputs.size() == graph.inputs().size());
  std::vector<Tensor> tensors(graph.value_limit());
  std::vector<size_t> reads(graph.value_limit());
  for (const Value* input : graph.inputs()) tensors[input->id] = inputs[input->position];
  for (const Node* node : graph.nodes()) {
    std::vector<Tensor> operands;
    for (const Value* input : node->inputs) {
      operands.push_back(tensors[input->id]);
      if (++reads[input->id] == input->uses.size() && input->output_uses == 0) tensors[input->id] = {};
    }
    for (int i = 0; Tensor& result : evaluate(*node, operands)) tensors[node->outputs[i++]->id] = std::move(result);
  }
  std::vector<Tensor> outputs;
  for (const Output& output : graph.outputs()) outputs.push_back(tensors[output.value->id]);
  return outputs;
}

}  // namespace heddle
