#include "passes/rewrite/evaluation.h"

#include <algorithm>

#include "compiler/eval/evaluator.h"
#include "passes/common/copies.h"

namespace heddle::rewrite {
namespace {

const Node* definer_of(const Graph& graph, const Evaluation& evaluation, Term size) {
  const auto own = std::ranges::find_if(
      evaluation.definers, [&](const Node* node) { return std::ranges::count(node->defined_sizes, size) > 0; });
  const Node* definer = own == evaluation.definers.end() ? graph.definer_of(size) : *own;
  HEDDLE_ASSERT(definer);
  return definer;
}

// Runs the node, after those that it waits for.
void run(const Graph& graph, Evaluation& evaluation, const Node* wanted) {
  auto& [tensors, sizes, definers, disturb] = evaluation;
  const auto has_run = [&](const Node& node) {
    return std::ranges::all_of(node.outputs, [&](const Value* output) { return tensors.contains(output->id); }) &&
           std::ranges::all_of(node.defined_sizes, [&](Term size) { return sizes.contains(size); });
  };
  for (std::vector<const Node*> pending = {wanted}; !pending.empty();) {
    const Node* node = pending.back();
    if (has_run(*node)) {
      pending.pop_back();
      continue;
    }
    for (const Value* input : node->inputs) {
      if (!tensors.contains(input->id)) pending.push_back(input->producer);
    }
    for (const Term size : node->sizes) {
      if (!sizes.contains(size)) pending.push_back(definer_of(graph, evaluation, size));
    }
    if (pending.back() != node) continue;
    std::vector<Tensor> inputs;
    for (const Value* input : node->inputs) inputs.push_back(tensors.at(input->id));
    for (size_t i = 0; const Tensor& result : evaluate_at(*node, inputs, sizes)) {
      const Value* output = node->outputs[i++];
      tensors[output->id] = disturb ? disturb(output, result) : result;
    }
  }
}

}  // namespace

std::vector<Tensor> evaluate_at(const Node& node, const std::vector<Tensor>& inputs, LiveSizes& sizes) {
  if (node.sizes.empty() && node.defined_sizes.empty()) return evaluate(node, inputs);
  Graph alone;
  for (const Value* input : node.inputs) alone.add_input(input->name, input->type);
  for (Value* output : add_copy(alone, node, node.operation, alone.inputs(), node.origin)->outputs)
    alone.add_output("", output);
  return evaluate(alone, inputs, sizes);
}

const Tensor& Evaluation::compute(const Graph& graph, const Value* value) {
  if (!tensors.contains(value->id)) run(graph, *this, value->producer);
  return tensors.at(value->id);
}

int64_t Evaluation::compute(const Graph& graph, Term size) {
  if (!sizes.contains(size)) run(graph, *this, definer_of(graph, *this, size));
  return sizes.at(size);
}

}  // namespace heddle::rewrite
