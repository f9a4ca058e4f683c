#include "compiler/frontend/module.h"

#include <algorithm>
#include <set>

#include "compiler/frontend/instantiate.h"
#include "compiler/frontend/json_reader.h"
#include "compiler/frontend/onnx/reader.h"
#include "compiler/frontend/scope_checks.h"
#include "compiler/frontend/unknown_ops.h"
#include "compiler/ir/random.h"
#include "compiler/ops/custom/custom_ops.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

std::string to_text(const DeclaredType& type) {
  const auto show = [](const std::variant<int64_t, std::string>& dim) {
    return dim.index() == 0 ? std::to_string(std::get<int64_t>(dim)) : std::get<std::string>(dim);
  };
  return fmt::format("{}[{}]", name_of(type.dtype), join(type.dims, ",", show));
}

// The values of a graph's named dims.
class Dims {
 public:
  Dims(const Document& document, const std::map<std::string, int64_t>& given) {
    std::set<std::string> names;
    for (const InputSpec& input : document.inputs) {
      for (const auto& dim : input.type.dims) {
        if (const auto* name = std::get_if<std::string>(&dim)) names.insert(*name);
      }
    }
    for (const auto& [name, extent] : given) {
      if (!names.contains(name)) {
        fail_input("the graph has no dim named {}{}", quote(name), suggestion(name, {names.begin(), names.end()}));
      }
      bound_[name] = {extent, "--dim"};
    }
  }

  void bind(const InputSpec& input, const TensorType& given) {
    const auto mismatch = [&](const std::string& detail) {
      fail_input(input.location, "input {}: expected {}, found {}{}", quote(input.name), to_text(input.type),
                 to_string(given), detail);
    };
    if (given.dtype != input.type.dtype || given.shape.size() != input.type.dims.size()) mismatch("");
    for (size_t axis = 0; axis < given.shape.size(); ++axis) {
      const auto* name = std::get_if<std::string>(&input.type.dims[axis]);
      if (!name && std::get<int64_t>(input.type.dims[axis]) != given.shape[axis]) mismatch("");
      if (!name) continue;
      const Binding& binding = bound_.try_emplace(*name, given.shape[axis], "input " + quote(input.name)).first->second;
      if (binding.extent != given.shape[axis]) {
        mismatch(fmt::format("; {} is {} from {}", quote(*name), binding.extent, binding.source));
      }
    }
  }

  TensorType type_of(const InputSpec& input) const {
    TensorType type{input.type.dtype};
    for (const auto& dim : input.type.dims) {
      const auto* name = std::get_if<std::string>(&dim);
      if (name && !bound_.contains(*name)) {
        fail_input(input.location, "the dim {} of input {} has no value; give it one with --dim {}=N", quote(*name),
                   quote(input.name), *name);
      }
      type.shape.push_back(name ? bound_.at(*name).extent : std::get<int64_t>(dim));
    }
    try {
      check_shape(type.shape);
    } catch (const InputError& error) {
      fail_input(input.location, "input {}: {}", quote(input.name), error.message);
    }
    return type;
  }

 private:
  struct Binding {
    int64_t extent;
    std::string source;
  };
  std::map<std::string, Binding> bound_;
};

using TensorsByName = std::map<std::string_view, const Tensor*>;

TensorsByName index_inputs(const Document& document, const std::vector<NamedTensor>& tensors) {
  std::vector<std::string> names;
  for (const InputSpec& input : document.inputs) names.push_back(input.name);
  std::ranges::sort(names);
  TensorsByName index;
  for (const auto& [name, tensor] : tensors) {
    if (!std::ranges::binary_search(names, name)) {
      fail_input("the graph has no input named {}{}", quote(name), suggestion(name, names));
    }
    index[name] = &tensor;
  }
  return index;
}

Value* add_constant(Builder& builder, const ConstantSpec& constant) {
  builder.origin = {.location = constant.location, .label = "constant " + quote(constant.name)};
  Value* value = builder.constant(constant.tensor);
  value->name = constant.name;
  return value;
}

void define(Definitions& defined, const std::string& name, Value* value, const Location& location) {
  if (!defined.emplace(name, value).second) fail_input(location, "{} is defined twice", quote(name));
}

void set_update(Graph& graph, const Definitions& defined, const VariableSpec& spec) {
  const Value* variable = value_named(defined, {spec.initial.name});
  Value* update = value_named(defined, spec.update);
  if (update->type != variable->type) {
    fail_input(spec.update.location, "the update of the variable {}: expected {}, found {}", quote(variable->name),
               to_string(variable->type), to_string(update->type));
  }
  graph.set_update(variable, update);
}

Definitions add_inputs(Builder& builder, const Document& document, const Bindings& bindings) {
  const TensorsByName given = index_inputs(document, bindings.inputs),
                      fixed = index_inputs(document, bindings.constants),
                      streamed = index_inputs(document, bindings.streamed);
  Dims dims(document, bindings.dims);
  for (const InputSpec& input : document.inputs) {
    if (fixed.contains(input.name)) dims.bind(input, fixed.at(input.name)->type());
    if (given.contains(input.name)) dims.bind(input, given.at(input.name)->type());
    if (streamed.contains(input.name)) dims.bind(input, streamed.at(input.name)->type());
  }
  Definitions defined;
  for (const InputSpec& input : document.inputs) {
    const bool is_fixed = fixed.contains(input.name);
    Value* value = is_fixed ? add_constant(builder, {input.name, *fixed.at(input.name), input.location})
                            : builder.graph().add_input(input.name, dims.type_of(input));
    if (!is_fixed && given.contains(input.name)) value->known = *given.at(input.name);
    define(defined, input.name, value, input.location);
  }
  return defined;
}

}  // namespace

Document read_document(const std::string& path, const std::vector<std::string>& includes) {
  return read_document(read_file(path), path, includes);
}

Document read_document(const Bytes& bytes, const std::string& path, const std::vector<std::string>& includes) {
  const std::string name = path == "-" ? "<stdin>" : path;
  Document document = is_onnx(bytes, path) ? parse_onnx(bytes, name) : parse_document(bytes.text(), name);
  for (const std::string& include : includes) include_file(document, include);
  return document;
}

Module build_module(const Document& document, const Bindings& bindings, Registry registry) {
  Module module{.registry = std::move(registry), .rules = document.rules, .scopes = document.scopes};
  add_custom_ops(module.registry, document.ops);
  refuse_unknown_ops(document.nodes, module.registry);
  Builder builder(module.graph);
  Definitions defined = add_inputs(builder, document, bindings);
  for (const ConstantSpec& constant : document.constants) {
    define(defined, constant.name, add_constant(builder, constant), constant.location);
  }
  for (const auto& [initial, update] : document.variables) {
    define(defined, initial.name, module.graph.add_variable(initial.name, initial.tensor), initial.location);
  }
  builder.random_source = [&] { return clock_of(module.graph); };
  defined = instantiate_graph(builder, module.registry, document.nodes, std::move(defined));
  for (const NameSpec& output : document.outputs) module.graph.add_output(output.name, value_named(defined, output));
  for (const VariableSpec& variable : document.variables) set_update(module.graph, defined, variable);
  check_scopes(module.graph, module.scopes);
  return module;
}

}  // namespace heddle
