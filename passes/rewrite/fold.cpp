#include "passes/rewrite/fold.h"

#include <algorithm>

#include "compiler/eval/evaluator.h"
#include "compiler/ir/op.h"
#include "passes/rewrite/rewriter.h"

namespace heddle {
namespace {

// Small operands and results don't bound a custom op's work.
constexpr int64_t kMaxFoldedSteps = 1 << 16;

bool is_small(const Value* value) { return value->type.is_fixed() && value->type.size().fixed() <= kMaxFoldedElements; }

// Takes the node's work out of `steps`. False if it runs out, or if only a run can do the work.
bool can_afford(const Node& node, int64_t& steps) {
  if (node.as<Constant>()) return true;
  if (const auto* statement = node.as<Statement>()) {
    steps -= (node.outputs[0]->type.size() * element_count(statement->reduced)).high();
    return steps >= 0;
  }
  if (const auto* sweep = node.as<Sweep>()) {
    steps -= (node.outputs[0]->type.size() + sweep->lines() * sweep->length).high();
    return steps >= 0;
  }
  const auto* call = node.as<Call>();
  if (!call || call->op->traits.unpacks) return false;
  return std::ranges::all_of(call->definition->nodes(), [&](const Node* part) { return can_afford(*part, steps); });
}

}  // namespace

std::optional<std::vector<Tensor>> folded(const Node& node) {
  const auto is_small_constant = [](const Value* value) { return value->is_const && is_small(value); };
  if (node.as<Constant>() || node.has_side_effect() || !std::ranges::all_of(node.outputs, is_small_constant)) return {};
  if (!node.sizes.empty() || !node.defined_sizes.empty()) return {};
  const auto* call = node.as<Call>();
  std::vector<Tensor> inputs(node.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (call && !call->definition->inputs()[i]->is_used()) continue;
    const Tensor* tensor = constant_of(node.inputs[i]);
    if (!tensor || !is_small(node.inputs[i])) return {};
    inputs[i] = *tensor;
  }
  if (int64_t steps = kMaxFoldedSteps; !can_afford(node, steps)) return {};
  try {
    return evaluate(node, inputs);
  } catch (const RunError&) {
    return {};  // The run reports it, if it gets there.
  }
}

bool needs_only_sizes(const Node& node) {
  const auto is_known = [](const Value* value) {
    return !value->elements.empty() && std::ranges::count(value->elements, Term()) == 0;
  };
  return node.as<Call>() && !node.outputs.empty() && std::ranges::all_of(node.outputs, is_known) && node.is_pure();
}

void fold_constants(Graph& graph) { rewrite::Rewriter(graph, {}).settle(); }

}  // namespace heddle
