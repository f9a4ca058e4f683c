// A graph on its way to ONNX. Its nodes are those of the files, but each operand is one wire, and each attribute a
// value.
#pragma once

#include <deque>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/document/document.h"

namespace heddle::exporting {

struct Block;
struct Function;

// One of ONNX's values.
struct Wire {
  std::string name;  // The one that it would like. It may be empty, or another's too.
  // Where it is defined. It is null for a constant, which any block may read.
  const Block* block = nullptr;
  std::optional<Tensor> tensor;
  std::optional<ValueType> type;  // Of a tensor, unless it was never typed.
  bool is_sequence = false;
  Wire* successor = nullptr;  // A rule has put that in its place.

  Wire* current() { return successor ? successor->current() : this; }
};

using Wires = std::vector<Wire*>;

struct PlainNode {
  std::shared_ptr<const Op> op;
  const Function* function = nullptr;  // If it is set, the node calls that, and has no attributes.
  int opset = kDefaultOpset;
  Wires inputs, outputs;  // Null is absent.
  std::vector<NamedAttribute> attributes;
  std::vector<std::pair<std::string, Block*>> graphs;
  std::string name, scope;
  Location location;
};

// A model's graph, a function's body, or a graph attribute.
struct Block {
  const Block* outer = nullptr;
  Wires inputs, outputs;
  std::list<PlainNode> nodes;  // In any order, until the model is tidied.
  bool is_repeated = false;    // It is, or is inside, the body of a loop that was typed once for each iteration.

  bool sees(const Wire& wire) const { return !wire.block || wire.block == this || (outer && outer->sees(wire)); }
};

// An op's body, as it is for one choice of types and attributes.
struct Function {
  std::string op;
  Block* body;
};

class Model {
 public:
  Model() = default;
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  Block& main() { return blocks_.front(); }
  Block& add_block(const Block* outer);
  Wire* add_wire(Wire wire) { return &wires_.emplace_back(std::move(wire)); }
  Wire* add_constant(Tensor tensor, std::string name = "");
  const Function* add_function(Function function) { return &functions_.emplace_back(std::move(function)); }
  // Adds a node of one of ONNX's ops, spelled as opset 13 has it, and gives its one result.
  Wire* add(Block& block, std::string_view op, Wires inputs, std::vector<NamedAttribute> attributes = {});

  int opset = kDefaultOpset;    // The document's, until one is chosen.
  bool rests_on_sizes = false;  // With other ranges for the dims, it might have had other nodes.

 private:
  std::deque<Block> blocks_{1};
  std::deque<Wire> wires_;
  std::deque<Function> functions_;
};

// The main graph, and every block that its nodes lead to, each once.
std::vector<Block*> blocks_in_use(Model& model);

std::string label_of(const PlainNode& node);

}  // namespace heddle::exporting
