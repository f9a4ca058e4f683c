#include "compiler/exporting/model.h"

#include <algorithm>
#include <set>

#include "compiler/ops/registry.h"
#include "runtime/support/text.h"

namespace heddle::exporting {

Block& Model::add_block(const Block* outer) {
  return blocks_.emplace_back(Block{.outer = outer, .is_repeated = outer && outer->is_repeated});
}

Wire* Model::add_constant(Tensor tensor, std::string name) {
  const ValueType type = ValueType::of(tensor.type());
  return add_wire({.name = std::move(name), .tensor = std::move(tensor), .type = type});
}

Wire* Model::add(Block& block, std::string_view op, Wires inputs, std::vector<NamedAttribute> attributes) {
  constexpr int kSpelledIn = 13;
  Wire* result = add_wire({.block = &block});
  block.nodes.push_back({.op = Registry::builtins().get(op),
                         .opset = kSpelledIn,
                         .inputs = std::move(inputs),
                         .outputs = {result},
                         .attributes = std::move(attributes)});
  return result;
}

std::vector<Block*> blocks_in_use(Model& model) {
  std::vector<Block*> blocks = {&model.main()};
  std::set<const Function*> called;
  for (size_t i = 0; i < blocks.size(); ++i) {
    for (const PlainNode& node : blocks[i]->nodes) {
      for (const auto& [name, graph] : node.graphs) blocks.push_back(graph);
      if (node.function && called.insert(node.function).second) blocks.push_back(node.function->body);
    }
  }
  return blocks;
}

std::string label_of(const PlainNode& node) {
  const auto named = std::ranges::find_if(node.outputs, [](const Wire* wire) { return wire && !wire->name.empty(); });
  if (node.name.empty() && named == node.outputs.end()) return node.op->name;
  return node.op->name + " " + quote(node.name.empty() ? (*named)->name : node.name);
}

}  // namespace heddle::exporting
