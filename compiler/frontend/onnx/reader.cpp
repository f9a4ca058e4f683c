#include "compiler/frontend/onnx/reader.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "compiler/frontend/onnx/fields.h"
#include "compiler/frontend/onnx/names.h"
#include "compiler/frontend/onnx/values.h"
#include "runtime/support/binary.h"
#include "runtime/support/messages.h"
#include "runtime/support/text.h"

namespace heddle {
namespace onnx {
namespace {

constexpr int kMaxNesting = 64;  // Of graphs and function calls together.
// Functions that call each other can make a small file stand for any amount of work. Each inlined node costs its size
// in the file, and at least kLeastNodeCost.
constexpr uint64_t kInliningBudget = uint64_t{128} << 20;
constexpr uint64_t kLeastNodeCost = 512;

// Returns read(), and starts its errors with what was being read.
template <class Read>
auto about(std::string_view kind, std::string_view name, Read read) {
  return blamed_on({}, fmt::format("{} {}: ", kind, quote(name)), read);
}

struct Scope;

// An attribute, with the scope in which a graph that it holds was written.
struct Argument {
  Message attribute;
  const Scope* scope;
};
using Arguments = std::map<std::string_view, Argument>;

// The document has one namespace, so that a constant from any depth can be among its constants.
struct Scope {
  const Scope* outer = nullptr;
  const Arguments* arguments = nullptr;                     // Of the function call that this is inside.
  std::unordered_map<std::string_view, std::string> names;  // From the file's to the document's; "" is absent.
};

class ModelReader {
 public:
  ModelReader(const Bytes& bytes, const std::string& path)
      : model_(bytes.text()),
        tensors_(bytes, path),
        location_(in_file(path)),
        budget_(kInliningBudget + 2 * bytes.span.size()) {}

  Document read() {
    if (!model_.has(ModelProto::kGraph)) fail_input("the file is truncated or is not an ONNX model: it has no graph");
    for (const Message& function : model_.messages(ModelProto::kFunctions)) {
      const std::string name = qualified(function.text(FunctionProto::kDomain), function.text(FunctionProto::kName));
      functions_[{name, function.text(FunctionProto::kOverload)}] = function;
    }
    const Message graph = model_.message(ModelProto::kGraph);
    document_.name = graph.text(GraphProto::kName);
    document_.doc = model_.text(ModelProto::kDocString);
    document_.opset = default_opset();
    document_.dim_names_are_hints = true;
    GraphSpec spec = read_graph(graph, nullptr);
    document_.nodes = std::move(spec.nodes);
    document_.outputs = std::move(spec.outputs);
    read_output_types(graph);
    for (const Message& entry : model_.messages(ModelProto::kMetadataProps))
      document_.metadata.emplace(entry.text(StringStringEntryProto::kKey), entry.text(StringStringEntryProto::kValue));
    return std::move(document_);
  }

 private:
  // ONNX requires a function's ops to mean the same in the model's opset as in its own, so one opset serves both.
  int default_opset() const {
    std::vector<Message> imports = model_.messages(ModelProto::kOpsetImport);
    if (imports.empty()) {
      // They came in with version 3 of the format, and follow the graph in the file.
      const int64_t version = model_.integer(ModelProto::kIrVersion);
      if (version == 1 || version == 2) return 1;
      fail_input("the file is truncated or is not an ONNX model: it imports no opset");
    }
    for (const auto& [key, function] : functions_) {
      for (Message& import : function.messages(FunctionProto::kOpsetImport)) imports.push_back(std::move(import));
    }
    for (const Message& import : imports) {
      if (!is_default_domain(import.text(OperatorSetIdProto::kDomain))) continue;
      const int64_t version = import.integer(OperatorSetIdProto::kVersion);
      if (version < 1 || version > kLatestOpset) {
        fail_input("expected an opset from 1 to {}, found {}", kLatestOpset, version);
      }
      return static_cast<int>(version);
    }
    return kDefaultOpset;
  }

  void read_output_types(const Message& graph) {
    for (const Message& output : graph.messages(GraphProto::kOutput)) {
      try {
        document_.output_types.emplace(output.text(ValueInfoProto::kName), declared_type(output));
      } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): an output needs no type.
      }
    }
  }

  // The main graph declares its names before any other does, so they stay as they are.
  const std::string& declare(Scope& scope, std::string_view name) {
    const auto [entry, is_new] = scope.names.try_emplace(name, name);
    if (!is_new || name.empty()) return entry->second;
    int& repeats = taken_[entry->second];
    if (repeats++ == 0) return entry->second;
    while (!taken_.try_emplace(entry->second = fmt::format("{}_{}", name, repeats), 1).second) ++repeats;
    return entry->second;
  }

  void declare_outputs(Scope& scope, const std::vector<Message>& nodes) {
    for (const Message& node : nodes) {
      for (const std::string_view name : node.texts(NodeProto::kOutput)) declare(scope, name);
    }
  }

  static std::string resolve(const Scope& innermost, std::string_view name) {
    if (name.empty()) return "";
    for (const Scope* scope = &innermost; scope; scope = scope->outer) {
      if (const auto found = scope->names.find(name); found != scope->names.end()) return found->second;
    }
    fail_input("nothing defines the value {}", quote(name));
  }

  void add_constant(std::string name, Tensor tensor) {
    document_.constants.push_back({std::move(name), std::move(tensor), location_, /*is_literal=*/depth_ > 0});
  }

  void read_initializers(const Message& graph, Scope& scope) {
    for (const Message& tensor : graph.messages(GraphProto::kInitializer)) {
      const std::string_view name = tensor.text(TensorProto::kName);
      add_constant(declare(scope, name), about("initializer", name, [&] { return tensors_.dense(tensor); }));
    }
    for (const Message& tensor : graph.messages(GraphProto::kSparseInitializer)) {
      const std::string_view name = tensor.message(SparseTensorProto::kValues).text(TensorProto::kName);
      add_constant(declare(scope, name), about("initializer", name, [&] { return tensors_.sparse(tensor); }));
    }
  }

  // The constants so far are the main graph's initializers. Older files list every one as an input, some with no type.
  std::vector<InputSpec> inputs_with_defaults(const Message& graph) const {
    std::unordered_map<std::string_view, DType> dtypes;
    for (const ConstantSpec& constant : document_.constants) dtypes.emplace(constant.name, constant.tensor.dtype());
    std::vector<InputSpec> inputs;
    for (const Message& input : graph.messages(GraphProto::kInput)) {
      const auto initializer = dtypes.extract(input.text(ValueInfoProto::kName));
      if (!initializer) continue;
      DeclaredType type;
      try {
        type = declared_type(input);
      } catch (const InputError&) {
        type = {.dtype = initializer.mapped(), .has_rank = false};
      }
      inputs.push_back({std::string(initializer.key()), std::move(type), location_, true});
    }
    return inputs;
  }

  GraphSpec read_graph(const Message& graph, const Scope* outer) {
    Scope scope{.outer = outer, .arguments = outer ? outer->arguments : nullptr};
    GraphSpec spec;
    read_initializers(graph, scope);
    const std::vector<InputSpec> overridable = outer ? std::vector<InputSpec>() : inputs_with_defaults(graph);
    for (const Message& input : graph.messages(GraphProto::kInput)) {
      const std::string_view name = input.text(ValueInfoProto::kName);
      if (scope.names.contains(name)) continue;  // It has an initializer.
      spec.inputs.push_back({declare(scope, name), location_});
      if (outer) continue;
      DeclaredType type = about("input", name, [&] { return declared_type(input); });
      document_.inputs.push_back({std::string(name), std::move(type), location_});
    }
    document_.inputs.insert(document_.inputs.end(), overridable.begin(), overridable.end());
    read_nodes(graph.messages(GraphProto::kNode), scope, spec.nodes);
    for (const Message& output : graph.messages(GraphProto::kOutput)) {
      spec.outputs.push_back({resolve(scope, output.text(ValueInfoProto::kName)), location_});
    }
    return spec;
  }

  void read_nodes(const std::vector<Message>& nodes, Scope& scope, std::vector<NodeSpec>& specs) {
    if (++depth_ > kMaxNesting) {
      fail_input(location_, "graphs and functions nest more than {} deep; does a function call itself?", kMaxNesting);
    }
    declare_outputs(scope, nodes);
    for (const Message& node : nodes) {
      if (scope.arguments) charge(node);
      const std::string op = qualified(node.text(NodeProto::kDomain), node.text(NodeProto::kOpType));
      const std::vector<std::string_view> outputs = node.texts(NodeProto::kOutput);
      about(op, outputs.empty() ? "" : outputs[0], [&] { read_node(op, node, scope, specs); });
    }
    --depth_;
  }

  void charge(const Message& message) {
    const uint64_t cost = std::max<uint64_t>(message.byte_size(), kLeastNodeCost);
    if (cost > budget_) fail_input(location_, "the model's functions expand to too many nodes");
    budget_ -= cost;
  }

  // Inside a function, an attribute may stand for one of the call's, and is absent if that one is.
  Arguments arguments_of(const Message& node, const Scope& scope) {
    Arguments arguments;
    for (const Message& attribute : node.messages(NodeProto::kAttribute)) {
      const std::string_view name = attribute.text(AttributeProto::kName);
      const std::string_view reference = attribute.text(AttributeProto::kRefAttrName);
      if (arguments.contains(name)) fail_input("it has the attribute {} twice", quote(name));
      if (reference.empty()) {
        arguments.emplace(name, Argument{attribute, &scope});
      } else if (!scope.arguments) {
        fail_input("its attribute {} refers to a function's, outside any function", quote(name));
      } else if (const auto found = scope.arguments->find(reference); found != scope.arguments->end()) {
        charge(found->second.attribute);
        arguments.emplace(name, found->second);
      }
    }
    return arguments;
  }

  void read_node(const std::string& op, const Message& node, const Scope& scope, std::vector<NodeSpec>& specs) {
    std::vector<std::string> inputs, outputs;
    for (const std::string_view name : node.texts(NodeProto::kInput)) inputs.push_back(resolve(scope, name));
    for (const std::string_view name : node.texts(NodeProto::kOutput)) outputs.push_back(resolve(scope, name));
    Arguments arguments = arguments_of(node, scope);

    if (const auto found = functions_.find({op, node.text(NodeProto::kOverload)}); found != functions_.end()) {
      const size_t first = specs.size();
      inline_call(found->second, inputs, outputs, std::move(arguments), specs);
      for (NodeSpec& spec : std::span(specs).subspan(first)) {
        if (spec.scope.empty()) spec.scope = scope_of(node);
      }
      return;
    }
    if (op == "Constant" && inputs.empty() && outputs.size() == 1 && arguments.size() == 1) {
      const auto& [name, argument] = *arguments.begin();
      return add_constant(outputs[0], constant_value(name, attribute_value(argument.attribute, tensors_)));
    }
    NodeSpec spec = make_node(op, inputs, outputs);
    if (op == "Optional" && arguments.contains("type")) {
      const Message type = arguments.extract("type").mapped().attribute.message(AttributeProto::kTp);
      if (const std::string held = held_type(type); !held.empty())
        spec.attributes.push_back({"type", Attribute(held), location_});
    }
    spec.name = node.text(NodeProto::kName);
    spec.scope = scope_of(node);
    for (const auto& [name, argument] : arguments) {
      spec.attributes.push_back(about("attribute", name, [&] { return read_attribute(name, argument); }));
    }
    specs.push_back(std::move(spec));
  }

  NodeSpec make_node(std::string op, const std::vector<std::string>& inputs, const std::vector<std::string>& outputs) {
    NodeSpec spec{.op = std::move(op), .opset = document_.opset, .location = location_};
    for (const std::string& name : inputs) {
      spec.inputs.push_back({.location = location_});
      if (!name.empty()) spec.inputs.back().value = name;
    }
    spec.outputs.assign(outputs.begin(), outputs.end());
    return spec;
  }

  AttributeSpec read_attribute(std::string_view name, const Argument& argument) {
    const auto& [attribute, scope] = argument;
    if (!holds_graph(attribute)) return {std::string(name), attribute_value(attribute, tensors_), location_};
    GraphSpec graph = read_graph(attribute.message(AttributeProto::kG), scope);
    return {std::string(name), std::make_shared<const GraphSpec>(std::move(graph)), location_};
  }

  void inline_call(const Message& function, const std::vector<std::string>& inputs,
                   const std::vector<std::string>& outputs, Arguments arguments, std::vector<NodeSpec>& specs) {
    const std::vector<std::string_view> parameters = function.texts(FunctionProto::kInput);
    const std::vector<std::string_view> results = function.texts(FunctionProto::kOutput);
    if (inputs.size() > parameters.size() || outputs.size() > results.size()) {
      fail_input("expected at most {} and {}, found {} and {}", plural(parameters.size(), "input"),
                 plural(results.size(), "output"), inputs.size(), outputs.size());
    }
    charge(function);
    Scope scope{.arguments = &arguments};
    for (const Message& fallback : function.messages(FunctionProto::kAttributeProto)) {
      arguments.try_emplace(fallback.text(AttributeProto::kName), Argument{fallback, &scope});
    }
    for (size_t i = 0; i < parameters.size(); ++i) scope.names[parameters[i]] = i < inputs.size() ? inputs[i] : "";
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].empty()) continue;
      // A result that is also a parameter, or an earlier result, already has a name.
      const auto [entry, is_new] = scope.names.try_emplace(results[i], outputs[i]);
      if (!is_new) specs.push_back(make_node("Identity", {entry->second}, {outputs[i]}));
    }
    read_nodes(function.messages(FunctionProto::kNode), scope, specs);
  }

  Message model_;
  TensorReader tensors_;
  Location location_;
  uint64_t budget_;
  int depth_ = 0;
  std::map<std::pair<std::string, std::string_view>, Message> functions_;  // By op and overload.
  std::unordered_map<std::string, int> taken_;                             // How often each name was asked for.
  Document document_;
};

}  // namespace
}  // namespace onnx

// Serialisers write fields in order, so a model starts with the key of its format version.
bool is_onnx(const Bytes& bytes, const std::string& path) {
  return path.ends_with(".onnx") ||
         (!path.ends_with(".json") && bytes.text().starts_with(onnx::ModelProto::kIrVersion << 3));
}

Document parse_onnx(const Bytes& bytes, const std::string& path) {
  return within_file(path, [&] { return onnx::ModelReader(bytes, path).read(); });
}

NamedTensor parse_onnx_tensor(const Bytes& bytes, const std::string& path) {
  return within_file(path, [&] {
    const onnx::Message tensor(bytes.text());
    return NamedTensor{std::string(tensor.text(onnx::TensorProto::kName)),
                       onnx::TensorReader(bytes, path).dense(tensor)};
  });
}

std::string serialize_onnx_tensor(const NamedTensor& tensor) { return onnx::tensor_proto(tensor); }

}  // namespace heddle
