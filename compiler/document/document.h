// A graph file as it was written, before any type is known. The JSON and ONNX readers both make one, and the JSON
// writer prints one.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "compiler/ir/op.h"
#include "compiler/ir/scopes.h"

namespace heddle {

struct Expression;
struct GraphSpec;
struct OpSpec;

// A `$` expression, inside a body or a rule.
using Computed = std::shared_ptr<const Expression>;

struct DeclaredType {
  DType dtype = DType::F32;
  std::vector<std::variant<int64_t, std::string>> dims;
  bool has_rank = true;  // Else it has no dims, and any shape will do.

  // Whether it leaves nothing for a tensor or --dim to say.
  bool is_fixed() const {
    return has_rank && std::ranges::all_of(dims, [](const auto& dim) { return dim.index() == 0; });
  }
};

std::string to_string(const DeclaredType& type);

struct OperandSpec {
  // Absent, a name, numbers, a constant of a stated type, a list, or an expression.
  std::variant<std::monostate, std::string, Literal, Tensor, std::vector<OperandSpec>, Computed> value;
  Location location;
};

struct AttributeSpec {
  std::string name;
  std::variant<Attribute, Computed, std::shared_ptr<const GraphSpec>> value;
  Location location;
};

struct NodeSpec {
  std::string op;
  int opset = kDefaultOpset;
  std::vector<OperandSpec> inputs;
  std::vector<OutputName> outputs;
  std::vector<AttributeSpec> attributes;
  std::string name, scope;
  Location location;
  // What its one result must be. It stands at each input of a graph file that is used as an op.
  struct Declaration {
    DeclaredType type;
    std::string what;  // For errors.
  };
  std::optional<Declaration> declared;
};

struct NameSpec {
  std::string name;
  Location location;
};

// The graph attribute of If, Loop and Scan.
struct GraphSpec {
  std::vector<NameSpec> inputs;
  std::vector<NodeSpec> nodes;
  std::vector<NameSpec> outputs;
};

struct InputSpec {
  std::string name;
  DeclaredType type;
  Location location;
  // An ONNX initializer. The constant of the same name serves unless the input is given. These come after all others.
  bool has_default = false;
};

// An entry of a graph file's "dims".
struct DimSpec {
  std::string name;
  SizeRange range;
  Location location;
};

struct ConstantSpec {
  std::string name;
  Tensor tensor;  // A view of the mapped file, if it has one.
  Location location;
  bool is_literal = false;  // It is from a node or a subgraph of an ONNX model, and so is no weight.
};

struct VariableSpec {
  ConstantSpec initial;
  NameSpec update;
};

// In `match`, names keep their `?` and `*`, and the attribute "$name" is an expression that is just that name.
struct RuleSpec {
  std::string name, doc;
  std::vector<NodeSpec> match;
  std::vector<Computed> where;
  std::vector<NodeSpec> replace;
  std::optional<int64_t> benefit;
  Location location;
};

struct Document {
  std::string name, doc;
  int opset = kDefaultOpset;
  std::vector<InputSpec> inputs;
  std::vector<DimSpec> dims;
  // In ONNX a dim's name is only a hint, and exporters give one name to axes of different lengths.
  bool dim_names_are_hints = false;
  std::vector<ConstantSpec> constants;
  std::vector<VariableSpec> variables;
  std::vector<NodeSpec> nodes;
  std::vector<NameSpec> outputs;
  // What an ONNX model declares. Only an export looks at them, and only where it can't infer types.
  std::map<std::string, DeclaredType> output_types;
  std::map<std::string, std::string> metadata;  // An ONNX model's.
  bool has_inlined_graphs = false;              // Its nodes and constants are more than its own file has.
  Scopes scopes;
  // Those of the files that it includes, then its own. An op may be there twice; a rule's name is unique.
  std::vector<std::shared_ptr<const OpSpec>> ops;
  std::vector<std::shared_ptr<const RuleSpec>> rules;
  std::vector<std::string> files;  // Whose ops and rules it has, by canonical path.
  std::vector<Note> warnings;
};

}  // namespace heddle
