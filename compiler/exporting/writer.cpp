#include "compiler/exporting/writer.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <utility>

#include <protozero/pbf_writer.hpp>

#include "compiler/document/fresh_names.h"
#include "compiler/exporting/opsets.h"
#include "compiler/frontend/onnx/fields.h"
#include "compiler/frontend/onnx/names.h"
#include "compiler/frontend/onnx/tensors.h"
#include "compiler/frontend/onnx/values.h"
#include "runtime/support/arithmetic.h"
#include "runtime/support/checksum.h"
#include "runtime/support/overloaded.h"

namespace heddle::exporting {
namespace {

using namespace onnx;
using protozero::pbf_writer;

constexpr size_t kProtobufLimit = INT32_MAX;
// A smaller tensor stays in the model, where shape inference can read it. The others start on pages, to be mapped.
constexpr int64_t kLeastExternalBytes = 1024, kPageBytes = 4096;

// The first version of the format that has the opset. Functions need version 8.
int ir_version(int opset) {
  constexpr int kFirstOpsets[] = {19, 21, 23, 24, 25, 28};
  return 8 + static_cast<int>(std::ranges::count_if(kFirstOpsets, [&](int first) { return opset >= first; }));
}

std::string entry_proto(const std::string& key, const std::string& value) {
  std::string bytes;
  pbf_writer writer(bytes);
  writer.add_string(StringStringEntryProto::kKey, key);
  writer.add_string(StringStringEntryProto::kValue, value);
  return bytes;
}

std::string type_proto(const DeclaredType& type) {
  std::string shape, tensor, bytes;
  for (const auto& dim : type.dims) {
    std::string one;
    if (const auto* length = std::get_if<int64_t>(&dim))
      pbf_writer(one).add_int64(TensorShapeProto::kDimValue, *length);
    if (const auto* text = std::get_if<std::string>(&dim); text && !text->empty())
      pbf_writer(one).add_string(TensorShapeProto::kDimParam, *text);
    pbf_writer(shape).add_message(TensorShapeProto::kDim, one);
  }
  pbf_writer(tensor).add_int32(TypeProto::kElemType, facts_of(type.dtype).onnx_code);
  if (type.has_rank) pbf_writer(tensor).add_message(TypeProto::kShape, shape);
  pbf_writer(bytes).add_message(TypeProto::kTensorType, tensor);
  return bytes;
}

std::string value_info_proto(const std::string& name, const std::optional<DeclaredType>& type) {
  std::string bytes;
  pbf_writer(bytes).add_string(ValueInfoProto::kName, name);
  if (type) pbf_writer(bytes).add_message(ValueInfoProto::kType, type_proto(*type));
  return bytes;
}

// The one attribute of an Optional.
std::string held_type_attribute(std::string_view text) {
  const bool is_sequence = text.starts_with(kSequenceOf);
  const Attribute dtype = convert(std::string(text.substr(is_sequence ? kSequenceOf.size() : 0)), AttributeType::DType);
  std::string type = type_proto({.dtype = std::get<DType>(dtype), .has_rank = false}), sequence, bytes;
  if (is_sequence) {
    pbf_writer(sequence).add_message(TypeProto::kElemType, std::exchange(type, {}));
    pbf_writer(type).add_message(TypeProto::kSequenceType, sequence);
  }
  pbf_writer writer(bytes);
  writer.add_string(AttributeProto::kName, "type");
  writer.add_message(AttributeProto::kTp, type);
  writer.add_int32(AttributeProto::kType, AttributeProto::kTypeType);
  return bytes;
}

std::string attribute_proto(const std::string& name, const Attribute& value) {
  using A = AttributeProto;
  std::string bytes;
  pbf_writer writer(bytes);
  writer.add_string(A::kName, name);
  const Overloaded add{
      [&](int64_t whole) { return writer.add_int64(A::kI, whole), A::kTypeInt; },
      [&](double real) { return writer.add_float(A::kF, static_cast<float>(real)), A::kTypeFloat; },
      [&](const std::string& text) { return writer.add_string(A::kS, text), A::kTypeString; },
      [&](const Tensor& tensor) { return writer.add_message(A::kT, tensor_proto({"", tensor})), A::kTypeTensor; },
      [&](const std::vector<int64_t>& list) {
        for (const int64_t whole : list) writer.add_int64(A::kInts, whole);
        return A::kTypeInts;
      },
      [&](const std::vector<double>& list) {
        for (const double real : list) writer.add_float(A::kFloats, static_cast<float>(real));
        return A::kTypeFloats;
      },
      [&](const std::vector<std::string>& list) {
        for (const std::string& text : list) writer.add_string(A::kStrings, text);
        return A::kTypeStrings;
      },
      [](const auto&) -> A::Type { HEDDLE_UNREACHABLE(); }};
  const int type = std::visit(add, value);
  writer.add_int32(A::kType, type);
  return bytes;
}

// The key and the length that stand before a field's bytes.
std::string field_head(int field, size_t length) {
  std::string bytes;
  protozero::add_varint_to_buffer(&bytes, (field << 3) | 2);
  protozero::add_varint_to_buffer(&bytes, length);
  return bytes;
}

size_t total_size(const std::vector<Bytes>& pieces) {
  size_t size = 0;
  for (const Bytes& piece : pieces) size += piece.span.size();
  return size;
}

DeclaredType with_fixed_dims(const ValueType& type) {
  DeclaredType declared{type.dtype};
  for (const Dim dim : type.shape)
    dim.is_fixed() ? declared.dims.emplace_back(dim.fixed()) : declared.dims.emplace_back("");
  return declared;
}

// Only a loop's number and condition need types. The other inputs of a body get theirs from the node's operands.
std::optional<DeclaredType> body_input_type(const PlainNode& holder, size_t position) {
  if (holder.op->name != "Loop" || position > 1) return std::nullopt;
  if (position == 0) return DeclaredType{DType::I64};
  return holder.inputs[1] && holder.inputs[1]->type ? with_fixed_dims(*holder.inputs[1]->type)
                                                    : DeclaredType{DType::Bool};
}

// If a body never runs, its stacks and sequences are made from the types that it declares.
std::optional<DeclaredType> body_output_type(const PlainNode& holder, const Block& body, size_t position) {
  const std::optional<ValueType>& type = body.outputs[position]->type;
  if (type && holder.op->name == "SequenceMap") return DeclaredType{.dtype = type->dtype, .has_rank = false};
  const bool is_stacked = holder.op->name == "Loop" && position + 1 >= body.inputs.size();
  return type && is_stacked ? std::optional(with_fixed_dims(*type)) : std::nullopt;
}

struct OpName {
  std::string domain, type;
};

OpName split_name(const Op& op) {
  const size_t dot = op.name.rfind('.');
  if (dot != std::string::npos && dot > 0 && dot + 1 < op.name.size())
    return {op.name.substr(0, dot), op.name.substr(dot + 1)};
  // ONNX Runtime has put one of its own ops in ONNX's domain.
  const bool is_own = is_standard(op) || op.location.source->path.starts_with("heddle:");
  return {is_own ? "" : std::string(kLocalDomain), op.name};
}

class Writer {
 public:
  Writer(Model& model, const ModelFacts& facts) : model_(model), facts_(facts) {
    for (const Block* block : blocks_in_use(model)) {
      for (const PlainNode& node : block->nodes) {
        if (!node.function) op_names_.take(node.op->name);
      }
    }
  }

  ModelFiles write() {
    const Block& main = model_.main();
    Unit unit;
    for (const Wires* ports : {&main.inputs, &main.outputs}) {
      for (const Wire* port : *ports) unit.value_names.take(unit.names[port] = port->name);
    }
    std::ranges::copy_if(main.inputs, std::back_inserter(unit.constants),
                         [](const Wire* input) { return input->tensor.has_value(); });
    reserve_names(main, unit);
    std::string graph = nodes_proto(main, GraphProto::kNode, unit);
    const uint64_t nodes_hash = hash_of_nodes(graph, unit);
    pbf_writer writer(graph);
    writer.add_string(GraphProto::kName, facts_.name.empty() ? "main" : facts_.name);
    for (size_t i = 0; i < main.inputs.size(); ++i)
      writer.add_message(GraphProto::kInput, value_info_proto(main.inputs[i]->name, facts_.inputs[i]));
    for (size_t i = 0; i < main.outputs.size(); ++i)
      writer.add_message(GraphProto::kOutput, value_info_proto(main.outputs[i]->name, facts_.outputs[i]));
    ModelFiles files = assembled(graph, unit, false);
    if (total_size(files.model) > kProtobufLimit) files = assembled(graph, unit, true);
    if (total_size(files.model) > kProtobufLimit)
      fail_input("ONNX can't express a model whose nodes take more than 2 GB");
    files.nodes_hash = nodes_hash;
    return files;
  }

 private:
  // The main graph or a function, with the graphs inside it. No two of its values or nodes may have one name.
  struct Unit {
    FreshNames value_names, node_names;
    std::unordered_map<const Wire*, std::string> names;
    std::vector<const Wire*> constants;
    std::set<std::string> domains;
  };

  uint64_t hash_of_nodes(const std::string& nodes, const Unit& unit) const {
    std::vector<std::string_view> pieces = {nodes, functions_};
    for (const Wire* constant : unit.constants) {
      if (constant->name.empty()) pieces.push_back(constant->tensor->bytes().text());
    }
    return checksum(pieces, 0);
  }

  // Those that have a name get it before any is made up.
  static void reserve_names(const Block& block, Unit& unit) {
    for (const PlainNode& node : block.nodes) {
      for (const Wires* wires : {&node.inputs, &node.outputs}) {
        for (const Wire* wire : *wires) {
          if (wire && !wire->name.empty()) name_of(wire, unit);
        }
      }
    }
  }

  static std::string name_of(const Wire* wire, Unit& unit) {
    if (!wire) return "";
    const auto [entry, is_new] = unit.names.try_emplace(wire);
    if (!is_new) return entry->second;
    if (wire->tensor) unit.constants.push_back(wire);
    return entry->second = unit.value_names.like(!wire->name.empty() ? wire->name
                                                 : wire->tensor      ? "constant"
                                                                     : "value");
  }

  // The reader takes a scope from the start of a name.
  static std::string node_name(const PlainNode& node, const std::string& type, Unit& unit) {
    const std::string own = node.name.substr(node.name.rfind('/') + 1);
    const bool says_scope = node.scope.empty() || std::string_view(node.name).substr(
                                                      node.name.starts_with('/') ? 1 : 0) == node.scope + "/" + own;
    const std::string name = says_scope ? node.name : fmt::format("/{}/{}", node.scope, own.empty() ? type : own);
    return name.empty() ? name : unit.node_names.like(name);
  }

  std::string graph_attribute(const std::string& name, const Block& block, const PlainNode& holder, Unit& unit) {
    std::string graph, bytes;
    for (size_t i = 0; i < block.inputs.size(); ++i)
      pbf_writer(graph).add_message(GraphProto::kInput,
                                    value_info_proto(name_of(block.inputs[i], unit), body_input_type(holder, i)));
    graph += nodes_proto(block, GraphProto::kNode, unit);
    pbf_writer(graph).add_string(GraphProto::kName, name);
    for (size_t i = 0; i < block.outputs.size(); ++i)
      pbf_writer(graph).add_message(
          GraphProto::kOutput, value_info_proto(name_of(block.outputs[i], unit), body_output_type(holder, block, i)));
    pbf_writer writer(bytes);
    writer.add_string(AttributeProto::kName, name);
    writer.add_message(AttributeProto::kG, graph);
    writer.add_int32(AttributeProto::kType, AttributeProto::kTypeGraph);
    return bytes;
  }

  std::string node_proto(const PlainNode& node, Unit& unit) {
    OpName op = split_name(*node.op);
    if (node.function) op.type = function_name(*node.function, op);
    std::string bytes;
    pbf_writer writer(bytes);
    for (const auto& [field, wires] :
         {std::pair(NodeProto::kInput, node.inputs), std::pair(NodeProto::kOutput, node.outputs)}) {
      size_t count = wires.size();
      while (count > 0 && !wires[count - 1] && field == NodeProto::kInput && node.op->name != "Loop") --count;
      for (const Wire* wire : std::span(wires).first(count)) writer.add_string(field, name_of(wire, unit));
    }
    if (const std::string name = node_name(node, op.type, unit); !name.empty())
      writer.add_string(NodeProto::kName, name);
    writer.add_string(NodeProto::kOpType, op.type);
    for (const auto& [name, value, location] : node.attributes) {
      const bool is_type = node.op->name == "Optional";
      writer.add_message(NodeProto::kAttribute,
                         is_type ? held_type_attribute(std::get<std::string>(value)) : attribute_proto(name, value));
    }
    for (const auto& [name, graph] : node.graphs)
      writer.add_message(NodeProto::kAttribute, graph_attribute(name, *graph, node, unit));
    if (!op.domain.empty()) writer.add_string(NodeProto::kDomain, op.domain);
    unit.domains.insert(op.domain);
    domains_.insert(op.domain);
    return bytes;
  }

  std::string nodes_proto(const Block& block, int field, Unit& unit) {
    std::string bytes;
    for (const PlainNode& node : block.nodes) pbf_writer(bytes).add_message(field, node_proto(node, unit));
    return bytes;
  }

  void add_imports(std::string& bytes, int field, std::set<std::string> domains) const {
    domains.insert("");
    for (const std::string& domain : domains) {
      std::string import;
      pbf_writer(import).add_string(OperatorSetIdProto::kDomain, domain);
      pbf_writer(import).add_int64(OperatorSetIdProto::kVersion, domain.empty() ? model_.opset : 1);
      pbf_writer(bytes).add_message(field, import);
    }
  }

  // All of a FunctionProto but its name. A function has no initializers, so its constants are nodes.
  std::string function_proto(const Block& body, const std::string& domain) {
    Unit unit;
    std::string bytes;
    for (const Wire* input : body.inputs) pbf_writer(bytes).add_string(FunctionProto::kInput, name_of(input, unit));
    for (const Wire* output : body.outputs) pbf_writer(bytes).add_string(FunctionProto::kOutput, name_of(output, unit));
    const std::string nodes = nodes_proto(body, FunctionProto::kNode, unit);
    for (const Wire* constant : unit.constants) {
      std::string node;
      pbf_writer(node).add_string(NodeProto::kOutput, unit.names.at(constant));
      pbf_writer(node).add_string(NodeProto::kOpType, "Constant");
      pbf_writer(node).add_message(NodeProto::kAttribute, attribute_proto("value", *constant->tensor));
      pbf_writer(bytes).add_message(FunctionProto::kNode, node);
    }
    bytes += nodes;
    add_imports(bytes, FunctionProto::kOpsetImport, unit.domains);
    pbf_writer(bytes).add_string(FunctionProto::kDomain, domain);
    return bytes;
  }

  // Bodies that differ only in their types come out alike, and are one function.
  const std::string& function_name(const Function& function, const OpName& op) {
    if (const auto found = called_.find(&function); found != called_.end()) return found->second;
    const auto [entry, is_new] = written_.try_emplace({function.op, function_proto(*function.body, op.domain)});
    if (is_new) {
      entry->second = op_names_.like(function.op).substr(function.op.size() - op.type.size());
      std::string bytes;
      pbf_writer(bytes).add_string(FunctionProto::kName, entry->second);
      pbf_writer(functions_).add_message(ModelProto::kFunctions, bytes + entry->first.second);
    }
    return called_[&function] = entry->second;
  }

  void add_initializer(const std::string& name, const Tensor& tensor, bool is_external, ModelFiles& files,
                       int64_t& offset) const {
    std::string head = tensor_head({name, tensor});
    const int64_t size = tensor.type().bytes();
    if (!is_external || size < kLeastExternalBytes) {
      head += field_head(TensorProto::kRawData, size);
      files.model.push_back(Bytes::from_string(field_head(GraphProto::kInitializer, head.size() + size) + head));
      files.model.push_back(tensor.bytes());
      return;
    }
    const int64_t start = round_up(offset, kPageBytes);
    files.data.push_back(Bytes::from_string(std::string(start - offset, '\0')));
    files.data.push_back(tensor.bytes());
    offset = start + size;
    pbf_writer writer(head);
    writer.add_message(TensorProto::kExternalData, entry_proto("location", facts_.data_file));
    writer.add_message(TensorProto::kExternalData, entry_proto("offset", std::to_string(start)));
    writer.add_message(TensorProto::kExternalData, entry_proto("length", std::to_string(size)));
    writer.add_int32(TensorProto::kDataLocation, 1);
    files.model.push_back(Bytes::from_string(field_head(GraphProto::kInitializer, head.size()) + head));
  }

  ModelFiles assembled(const std::string& graph, const Unit& unit, bool is_external) const {
    ModelFiles files{{Bytes::from_string(graph)}};
    int64_t offset = 0;
    for (const Wire* constant : unit.constants)
      add_initializer(unit.names.at(constant), *constant->tensor, is_external, files, offset);
    std::string before, after;
    pbf_writer(before).add_int64(ModelProto::kIrVersion, ir_version(model_.opset));
    pbf_writer(before).add_string(ModelProto::kProducerName, "heddle");
    if (!facts_.doc.empty()) pbf_writer(before).add_string(ModelProto::kDocString, facts_.doc);
    before += field_head(ModelProto::kGraph, total_size(files.model));
    add_imports(after, ModelProto::kOpsetImport, domains_);
    for (const auto& [key, value] : facts_.metadata)
      pbf_writer(after).add_message(ModelProto::kMetadataProps, entry_proto(key, value));
    files.model.insert(files.model.begin(), Bytes::from_string(std::move(before)));
    files.model.push_back(Bytes::from_string(after + functions_));
    return files;
  }

  Model& model_;
  const ModelFacts& facts_;
  FreshNames op_names_;
  std::set<std::string> domains_;
  std::map<const Function*, std::string> called_;
  std::map<std::pair<std::string, std::string>, std::string> written_;  // By the op and the bytes.
  std::string functions_;
};

}  // namespace

ModelFiles write_model(Model& model, const ModelFacts& facts) { return Writer(model, facts).write(); }

}  // namespace heddle::exporting
