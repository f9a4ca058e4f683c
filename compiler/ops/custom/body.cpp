#include "compiler/ops/custom/body.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <ranges>
#include <utility>

#include "compiler/document/instantiate.h"
#include "runtime/support/overloaded.h"

namespace heddle {
namespace {

// Goes backwards through the steps, gathering the names that those it keeps read.
class StepSieve {
 public:
  StepSieve(const Registry& registry, std::vector<std::string> names) : registry_(registry), read_(std::move(names)) {}

  Body sift(const Body& body) {
    Body kept;
    for (const BodyStep& step : std::views::reverse(body)) {
      if (auto part = std::visit([&](const auto& what) { return needed_part(what); }, step.what))
        kept.push_back(std::move(*part));
    }
    std::ranges::reverse(kept);
    return kept;
  }

 private:
  void note(const Expression& expression) {
    for (const Expression* name : free_names(expression)) read_.push_back(name->text);
  }

  std::optional<BodyStep> needed_part(const std::vector<NodeSpec>& run) {
    std::vector<NodeSpec> nodes = needed_nodes(registry_, run, read_);
    if (nodes.empty()) return std::nullopt;
    for (const NodeSpec& node : nodes) std::ranges::move(names_read(node), std::back_inserter(read_));
    for (NodeSpec& node : nodes) drop_unread_outputs(node);
    return BodyStep{std::move(nodes)};
  }

  // A custom op may be unable to give an optional output for these operands.
  void drop_unread_outputs(NodeSpec& node) const {
    const auto op = registry_.get(node.op);
    for (size_t i = 0; op->location && i < std::min(node.outputs.size(), op->outputs.size()); ++i) {
      auto* name = std::get_if<std::string>(&node.outputs[i]);
      if (name && op->outputs[i].arity == Arity::Optional && std::ranges::count(read_, without_suffix(*name)) == 0)
        name->clear();
    }
  }

  std::optional<BodyStep> needed_part(const ComputeStatement& statement) {
    if (std::ranges::count(read_, statement.name) == 0) return std::nullopt;
    note(statement.value);
    for (const IndexSpec& index : statement.indices) {
      for (const Expression& bound : index.bound) note(bound);
    }
    return BodyStep{statement};
  }

  std::optional<BodyStep> needed_part(const Expression& requirement) {
    note(requirement);
    return BodyStep{requirement};
  }

  std::optional<BodyStep> needed_part(const BodyChoice& choice) {
    BodyChoice kept{choice.condition, sift(choice.then), sift(choice.otherwise)};
    if (kept.then.empty() && kept.otherwise.empty()) return std::nullopt;
    note(choice.condition);
    return BodyStep{std::move(kept)};
  }

  const Registry& registry_;
  std::vector<std::string> read_;
};

// Every step, with those inside each choice.
std::vector<const BodyStep*> all_steps(const Body& body) {
  std::vector<const BodyStep*> steps;
  for (const BodyStep& step : body) {
    steps.push_back(&step);
    const auto* choice = step.as<BodyChoice>();
    if (!choice) continue;
    for (const Body* side : {&choice->then, &choice->otherwise})
      std::ranges::copy(all_steps(*side), std::back_inserter(steps));
  }
  return steps;
}

}  // namespace

std::vector<const NodeSpec*> nodes_in(const Body& body) {
  std::vector<const NodeSpec*> nodes;
  for (const BodyStep* step : all_steps(body)) {
    if (const auto* run = step->as<std::vector<NodeSpec>>())
      std::ranges::copy(nested_nodes(*run), std::back_inserter(nodes));
  }
  return nodes;
}

std::vector<std::string> names_defined(const Body& body) {
  std::vector<std::string> names;
  const Overloaded add{[&](const std::vector<NodeSpec>& run) {
                         for (const NodeSpec& node : run) {
                           for (const std::string_view name : outputs_of(node))
                             names.emplace_back(without_suffix(name));
                         }
                       },
                       [&](const ComputeStatement& statement) { names.push_back(statement.name); }, [](const auto&) {}};
  for (const BodyStep* step : all_steps(body)) std::visit(add, step->what);
  return names;
}

Body needed_steps(const Registry& registry, const Body& body, std::vector<std::string> names) {
  return StepSieve(registry, std::move(names)).sift(body);
}

}  // namespace heddle
