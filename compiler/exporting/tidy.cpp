#include "compiler/exporting/tidy.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

namespace heddle::exporting {
namespace {

class Tidier {
 public:
  explicit Tidier(Model& model) : model_(model) {}

  // Gives the wires that the block reads from around it.
  Wires tidy(Block& block) {
    std::unordered_set<const Wire*> given;
    for (Wire*& output : block.outputs) {
      output = output->current();
      const bool may_be_input = &block == &model_.main();
      const bool is_own = output->block == &block && (may_be_input || std::ranges::count(block.inputs, output) == 0);
      if (!is_own || !given.insert(output).second) output = copy_of(output, block);
    }
    return keep_needed(block);
  }

  Wire* copy_of(Wire* wire, Block& block) {
    Wire* copy = model_.add(block, "Identity", {wire});
    block.nodes.back().opset = model_.opset;
    *copy = {.name = wire->name, .block = &block, .type = wire->type, .is_sequence = wire->is_sequence};
    return copy;
  }

 private:
  using Place = std::list<PlainNode>::iterator;

  Wires reads_of(PlainNode& node) {
    Wires reads;
    for (Wire*& input : node.inputs) {
      if (input) reads.push_back(input = input->current());
    }
    for (const auto& [name, graph] : node.graphs) std::ranges::copy(tidy(*graph), std::back_inserter(reads));
    if (node.function && tidied_.insert(node.function).second) tidy(*node.function->body);
    return reads;
  }

  Wires keep_needed(Block& block) {
    std::unordered_map<const Wire*, Place> makers;
    std::vector<Place> pending;
    for (auto node = block.nodes.begin(); node != block.nodes.end(); ++node) {
      for (const Wire* output : node->outputs) makers.emplace(output, node);
      if (node->op->traits.side_effect) pending.push_back(node);
    }
    for (const Wire* output : block.outputs) {
      if (makers.contains(output)) pending.push_back(makers.at(output));
    }
    std::unordered_map<const PlainNode*, std::vector<Place>> needs;
    Wires outer;
    while (!pending.empty()) {
      const Place node = pending.back();
      pending.pop_back();
      const auto [entry, is_new] = needs.try_emplace(&*node);
      for (Wire* wire : is_new ? reads_of(*node) : Wires()) {
        if (wire->block != &block) outer.push_back(wire);
        if (makers.contains(wire)) pending.push_back(entry->second.emplace_back(makers.at(wire)));
      }
    }
    block.nodes.remove_if([&](const PlainNode& node) { return !needs.contains(&node); });
    put_in_order(block.nodes, needs);
    return outer;
  }

  // The order stays as it is, except that a node is moved ahead of the first that reads it.
  static void put_in_order(std::list<PlainNode>& nodes,
                           std::unordered_map<const PlainNode*, std::vector<Place>>& needs) {
    std::list<PlainNode> sorted;
    std::unordered_set<const PlainNode*> entered;
    for (auto& [node, before] : needs) std::ranges::reverse(before);
    while (!nodes.empty()) {
      entered.insert(&nodes.front());
      for (std::vector<Place> path = {nodes.begin()}; !path.empty();) {
        std::vector<Place>& before = needs.at(&*path.back());
        if (before.empty()) {
          needs.erase(&*path.back());
          sorted.splice(sorted.end(), nodes, path.back());
          path.pop_back();
          continue;
        }
        const Place next = before.back();
        before.pop_back();
        if (!needs.contains(&*next)) continue;
        if (!entered.insert(&*next).second) fail_input(next->location, "{} depends on itself", label_of(*next));
        path.push_back(next);
      }
    }
    nodes = std::move(sorted);
  }

  Model& model_;
  std::set<const Function*> tidied_;
};

}  // namespace

void tidy(Model& model, std::span<const NameSpec> outputs) {
  Block& main = model.main();
  Tidier tidier(model);
  std::unordered_set<const Wire*> named(main.inputs.begin(), main.inputs.end());
  for (size_t i = 0; i < outputs.size(); ++i) {
    Wire*& wire = main.outputs[i] = main.outputs[i]->current();
    if (!named.insert(wire).second || wire->tensor) {
      if (wire->name == outputs[i].name && !wire->tensor) continue;
      wire = tidier.copy_of(wire, main);
    }
    wire->name = outputs[i].name;
  }
  tidier.tidy(main);
}

}  // namespace heddle::exporting
