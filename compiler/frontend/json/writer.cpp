#include "compiler/frontend/json/writer.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "compiler/document/size_range.h"
#include "compiler/frontend/json/printer.h"
#include "compiler/ops/custom/op_spec.h"
#include "runtime/support/escape.h"
#include "runtime/support/overloaded.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

using json::block;
using json::member;

constexpr int64_t kMaxWrittenElements = 16;  // More are weights.

std::string number_text(Scalar value) {
  const bool is_finite = !is_float(value.dtype()) || std::isfinite(value.as_float());
  return is_finite ? to_string(value) : json_string(to_string(value));
}

// ONNX's float attributes are f32, which take fewer digits.
std::string float_text(double value) {
  const Scalar narrow = Scalar::from_float(value, DType::F32);
  return number_text(narrow.as_float() == value ? narrow : Scalar::from_float(value));
}

template <class Range, class Show>
std::string list_text(const Range& items, Show show) {
  return "[" + join(items, ", ", show) + "]";
}

std::string tensor_text(const Tensor& tensor) {
  std::vector<Scalar> values;
  for (int64_t i = 0; i < tensor.size(); ++i) values.push_back(tensor.at(i));
  return fmt::format(R"({{"type": "{}", "values": {}}})", to_string(tensor.type()),
                     tensor.shape().empty() ? number_text(values[0]) : list_text(values, number_text));
}

Json nested(std::span<const Scalar> values, std::span<const int64_t> shape) {
  if (shape.empty()) return {values[0]};
  Json::Array items;
  for (int64_t i = 0; i < shape[0]; ++i) {
    const size_t each = values.size() / shape[0];
    items.push_back(nested(values.subspan(i * each, each), shape.subspan(1)));
  }
  return {std::move(items)};
}

std::string name_text(const NameSpec& name) { return json_string(name.name); }

class Writer {
 public:
  Writer(const Document& document, const std::string& weights_file, const std::vector<std::string>& named)
      : document_(document), weights_file_(weights_file) {
    for (const ConstantSpec& constant : document.constants) {
      if (constant.tensor.size() <= kMaxWrittenElements) inlined_.emplace(constant.name, &constant.tensor);
    }
    for (const std::string& name : named) inlined_.erase(name);
    keep_named(document.outputs, document.nodes);
    for (const VariableSpec& variable : document.variables) inlined_.erase(variable.update.name);
  }

  GraphFile write(const std::vector<std::string>& includes) {
    std::vector<std::string> parts = {member("heddle", "1")};
    if (!document_.name.empty()) parts.push_back(member("name", json_string(document_.name)));
    if (!document_.doc.empty()) parts.push_back(member("doc", json_string(document_.doc)));
    parts.push_back(member("opset", std::to_string(document_.opset)));
    if (!includes.empty()) parts.push_back(member("include", list_text(includes, json_string)));

    std::vector<std::string> inputs, dims, constants;
    for (const InputSpec& input : document_.inputs) {
      if (!input.has_default) inputs.push_back(member(input.name, type_text(input.type)));
    }
    for (const auto& [name, range, location] : document_.dims) {
      // A name that is in no type is that of an axis, as "x.0" is.
      dims.push_back(member(dim_names_.contains(name) ? dim_name(name) : name, json_string(size_range_text(range))));
    }
    for (const auto& [name, tensor, location, is_literal] : document_.constants) {
      if (!inlined_.contains(name)) constants.push_back(member(name, stored_text(tensor, name, true)));
    }
    parts.push_back(member("inputs", block(inputs, "{}", "  ")));
    if (!dims.empty()) parts.push_back(member("dims", block(dims, "{}", "  ")));
    if (!constants.empty()) parts.push_back(member("constants", block(constants, "{}", "  ")));
    std::vector<std::string> variables;
    for (const VariableSpec& variable : document_.variables) variables.push_back(variable_text(variable));
    if (!variables.empty()) parts.push_back(member("variables", block(variables, "{}", "  ")));
    std::vector<std::string> ops;
    for (const auto& op : document_.ops) {
      if (op->is_embedded) ops.push_back(member(op->name, op->whole_text));
    }
    if (!ops.empty()) parts.push_back(member("ops", block(ops, "{}", "  ")));
    parts.push_back(member("nodes", nodes_text(document_.nodes, "  ")));

    // ONNX lets a model list an output twice.
    std::vector<NameSpec> outputs;
    std::set<std::string_view> listed;
    for (const NameSpec& output : document_.outputs) {
      if (listed.insert(output.name).second) outputs.push_back(output);
    }
    std::vector<std::string> types;
    for (const auto& [name, type] : document_.output_types) {
      if (listed.contains(name)) types.push_back(member(name, type_text(type)));
    }
    if (!types.empty()) parts.push_back(member("output_types", block(types, "{}", "  ")));
    parts.push_back(member("outputs", list_text(outputs, name_text)));
    return {block(parts, "{}", "") + "\n", std::move(weights_)};
  }

 private:
  // An output must be a name.
  void keep_named(const std::vector<NameSpec>& outputs, const std::vector<NodeSpec>& nodes) {
    for (const NameSpec& output : outputs) inlined_.erase(output.name);
    for (const NodeSpec& node : nodes) {
      for (const AttributeSpec& attribute : node.attributes) {
        const auto* graph = std::get_if<std::shared_ptr<const GraphSpec>>(&attribute.value);
        if (graph) keep_named((*graph)->outputs, (*graph)->nodes);
      }
    }
  }

  // A dim's name can't hold what separates dims, or look like a number.
  const std::string& dim_name(const std::string& name) {
    const auto [entry, is_new] = dim_names_.try_emplace(name, name);
    std::string& spelled = entry->second;
    if (!is_new) return spelled;
    std::ranges::replace_if(spelled, [](char c) { return c == ',' || c == '[' || c == ']'; }, '_');
    if (spelled.find_first_not_of("0123456789+-.? ") == std::string::npos || spelled.starts_with(' ')) {
      spelled.insert(0, "dim");
    }
    while (spelled.ends_with(' ') || !spelled_dims_.insert(spelled).second) spelled += '_';
    return spelled;
  }

  std::string type_text(const DeclaredType& type) {
    const Overloaded show{[](int64_t extent) { return std::to_string(extent); },
                          [&](const std::string& name) { return dim_name(name); }};
    const std::string dims = join(type.dims, ",", [&](const auto& dim) { return std::visit(show, dim); });
    return json_string(fmt::format("{}[{}]", name_of(type.dtype), type.has_rank ? dims : "..."));
  }

  // A constant's key defaults to its name.
  std::string stored_text(const Tensor& tensor, const std::string& name, bool is_constant) {
    if (tensor.size() <= kMaxWrittenElements) return tensor_text(tensor);
    std::string key = name;
    for (size_t n = keys_.size(); !keys_.insert(key).second; ++n) key = fmt::format("{}.{}", name, n);
    weights_.push_back({key, tensor});
    return fmt::format(R"({{"type": "{}", "file": {}{}}})", to_string(tensor.type()), json_string(weights_file_),
                       is_constant && key == name ? "" : ", " + member("key", json_string(key)));
  }

  std::string variable_text(const VariableSpec& variable) {
    const auto& [name, tensor, location, is_literal] = variable.initial;
    const bool is_zero = tensor.dtype() != DType::Bool && tensor.dtype() != DType::F8E8M0 &&
                         tensor.bytes().text().find_first_not_of('\0') == std::string::npos;
    std::string text = is_zero ? fmt::format(R"({{"type": "{}", "values": 0}})", to_string(tensor.type()))
                               : stored_text(tensor, name, true);
    return member(name, text.insert(text.size() - 1, ", " + member("update", name_text(variable.update))));
  }

  std::string operand_text(const OperandSpec& operand) {
    const Overloaded show{
        [&](const std::string& name) {
          const auto found = inlined_.find(name);
          return found == inlined_.end() ? json_string(name) : tensor_text(*found->second);
        },
        [](const Literal& literal) { return json::value_text(nested(literal.values, literal.shape)); },
        [&](const Tensor& tensor) { return stored_text(tensor, "operand", false); },
        [&](const std::vector<OperandSpec>& items) {
          return list_text(items, [&](const OperandSpec& item) { return operand_text(item); });
        },
        [](const auto&) { return std::string("null"); }};
    return std::visit(show, operand.value);
  }

  std::string attribute_text(const AttributeSpec& attribute, const std::string& indent) {
    if (const auto* graph = std::get_if<std::shared_ptr<const GraphSpec>>(&attribute.value)) {
      return fmt::format(R"({{"inputs": {}, "nodes": {}, "outputs": {}}})", list_text((*graph)->inputs, name_text),
                         nodes_text((*graph)->nodes, indent), list_text((*graph)->outputs, name_text));
    }
    const auto integer_text = [](int64_t value) { return std::to_string(value); };
    const Overloaded show{
        [](std::monostate) { return std::string("null"); },
        integer_text,
        [](double value) { return float_text(value); },
        [](const std::string& value) { return json_string(value); },
        [&](const std::vector<int64_t>& values) { return list_text(values, integer_text); },
        [](const std::vector<double>& values) { return list_text(values, float_text); },
        [](const std::vector<std::string>& values) { return list_text(values, json_string); },
        [](DType dtype) { return json_string(name_of(dtype)); },
        [&](const Tensor& tensor) { return stored_text(tensor, attribute.name, false); },
    };
    return std::visit(show, std::get<Attribute>(attribute.value));
  }

  std::string node_text(const NodeSpec& node, const std::string& indent) {
    std::vector<std::string> parts = {
        member("op", json_string(node.op)),
        member("inputs", list_text(node.inputs, [&](const OperandSpec& operand) { return operand_text(operand); }))};
    if (!node.attributes.empty()) {
      const auto show = [&](const AttributeSpec& item) { return member(item.name, attribute_text(item, indent)); };
      parts.push_back(member("attrs", "{" + join(node.attributes, ", ", show) + "}"));
    }
    const Overloaded output_text{[](const std::string& name) { return name.empty() ? "null" : json_string(name); },
                                 [](const std::vector<std::string>& names) { return list_text(names, json_string); }};
    parts.push_back(member(
        "outputs", list_text(node.outputs, [&](const OutputName& output) { return std::visit(output_text, output); })));
    if (!node.scope.empty()) parts.push_back(member("scope", json_string(node.scope)));
    if (node.opset != document_.opset) parts.push_back(member("opset", std::to_string(node.opset)));
    return "{" + join(parts, ", ") + "}";
  }

  std::string nodes_text(const std::vector<NodeSpec>& nodes, const std::string& indent) {
    std::vector<std::string> lines;
    for (const NodeSpec& node : nodes) lines.push_back(node_text(node, indent + "  "));
    return block(lines, "[]", indent);
  }

  const Document& document_;
  const std::string& weights_file_;
  std::map<std::string_view, const Tensor*> inlined_;
  std::map<std::string, std::string> dim_names_;
  std::set<std::string> spelled_dims_;
  std::set<std::string> keys_ = {"__metadata__"};  // The format keeps that one for itself.
  std::vector<NamedTensor> weights_;
};

}  // namespace

GraphFile write_document(const Document& document, const std::string& weights_file,
                         const std::vector<std::string>& includes, const std::vector<std::string>& named) {
  return Writer(document, weights_file, named).write(includes);
}

}  // namespace heddle
