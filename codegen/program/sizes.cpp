#include "codegen/program/sizes.h"

#include <algorithm>
#include <unordered_set>
#include <vector>

#include "compiler/ir/outline.h"
#include "compiler/terms/sizes.h"

namespace heddle {

void translate_measure(const Node& node, const Measure& measure, ProgramBuilder& builder) {
  const ReadSize read{builder.formulas().position_of(measure.size), builder.slice_of(node.inputs[0]), measure.bound};
  builder.add_instruction(node, {.action = read, .nodes = {node.origin.label}});
}

void translate_nodes(const Graph& graph, std::span<Node* const> order, const Node* control, ProgramBuilder& builder,
                     const std::function<void(const Node&)>& translate) {
  std::vector<Requirement> waiting = graph.requirements();
  if (!control) std::erase_if(waiting, is_decided_by_inputs);
  std::unordered_set<const Node*> definers = {nullptr};  // Null stands for whatever lies outside the graph.
  const auto check_after = [&](const Node& node) {
    const auto is_known = [&](Term size) { return definers.contains(graph.definer_of(size)); };
    const auto is_due = [&](const Requirement& each) {
      return std::ranges::all_of(sizes_in(each.condition), is_known);
    };
    for (const Requirement& each : waiting) {
      if (!is_due(each)) continue;
      builder.add_instruction(node,
                              {SizeRequirement{builder.formulas().add(each.condition), each.message, each.location}});
    }
    std::erase_if(waiting, is_due);
  };
  if (control) check_after(*control);
  for (const Node* node : order) {
    translate(*node);
    if (node->defined_sizes.empty()) continue;
    definers.insert(node);
    check_after(*node);
  }
}

}  // namespace heddle
