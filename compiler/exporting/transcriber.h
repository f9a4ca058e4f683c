// Turns a file's nodes into plain ones, with the help of what typing them has left in a transcript.
//
// A name is looked up as it was written, so nothing that typing has folded or unrolled is lost. Only what has no name,
// such as the result of a `$` expression, is found by its typed value.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <unordered_map>

#include "compiler/exporting/model.h"
#include "compiler/ir/transcript.h"
#include "compiler/ops/registry.h"

namespace heddle::exporting {

// The block that is being filled can't read a value.
class UnseenValueError : public InputError {
  using InputError::InputError;
};

// What the names in one block stand for.
struct Names {
  struct Meaning {
    Wires wires;           // One, or none if it is absent, unless it is a list.
    bool is_list = false;  // Of separate tensors. A sequence is one wire.
  };

  Block& block;
  const Names* outer = nullptr;
  std::unordered_map<std::string, Meaning> meanings;
  Wires sources;  // Where sizes may be read from.

  const Meaning* find(const std::string& name) const;
};

class Transcriber {
 public:
  // `is_function` says which ops' bodies become functions.
  Transcriber(Model& model, const Registry& registry, std::function<bool(const Op&)> is_function)
      : model_(model), registry_(registry), is_function_(std::move(is_function)) {}

  // The nodes of a graph file. `typed` is null if they could not be typed.
  void add_graph(Names& names, std::span<const NodeSpec> nodes, const Graph* typed);
  // The nodes of a body or of a replacement.
  void add_steps(Names& names, std::span<const WrittenNode> steps);

  // The wires that hold a value.
  Wires& wires_of(const Value* value) { return wires_[value]; }
  // One of those that the block sees, or a new one for a constant or for sizes.
  Wire* wire_for(const Value* value, const Names& names);

  // Each Shape and Size node: its operand, its result, and the typed value of that.
  struct ShapeQuery {
    Wire *of, *result;
    const Value* value;
    Block* block;
  };
  const std::vector<ShapeQuery>& shape_queries() const { return shape_queries_; }

 private:
  struct Step {
    const NodeSpec& spec;
    const WrittenNode* written;  // Null if it was never typed.
  };

  void index_nested(const Graph& graph);
  void add_in_any_order(Names& names, const std::vector<Step>& steps);
  std::shared_ptr<const Op> op_of(const Step& step) const;
  Wires declare(Names& names, const Step& step);
  PlainNode connect(const Names& names, const Step& step);
  void add_node(Names& names, const Step& step, PlainNode node, Wires outputs);
  Names::Meaning meaning_of(const Names& names, const OperandSpec* spec, const Operand* operand);
  void add_inputs(const Names& names, const Step& step, PlainNode& node);
  void add_graphs(const Names& names, const Step& step, PlainNode& node);
  bool are_written_alike(const WrittenNode& a, const WrittenNode& b) const;
  Block* nested_block(const Names& outer, const GraphSpec& graph);
  const Function* function_for(const Call& call);
  void note(const Value* value, Wire* wire);

  Model& model_;
  const Registry& registry_;
  std::function<bool(const Op&)> is_function_;
  std::unordered_map<const Value*, Wires> wires_;
  // For the graph that is being transcribed: each time that a node inside a graph attribute was typed.
  std::unordered_map<const NodeSpec*, std::vector<const WrittenNode*>> nested_;
  std::map<const Graph*, const Function*> functions_;
  std::vector<ShapeQuery> shape_queries_;
};

// The graph and its regions at any depth, those of erased nodes included.
std::vector<const Graph*> graphs_within(const Graph& graph);

}  // namespace heddle::exporting
