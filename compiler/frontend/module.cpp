#include "compiler/frontend/module.h"

#include <algorithm>
#include <set>

#include "compiler/builder/conform.h"
#include "compiler/builder/random.h"
#include "compiler/document/instantiate.h"
#include "compiler/frontend/dims.h"
#include "compiler/frontend/json/graph_ops.h"
#include "compiler/frontend/json/reader.h"
#include "compiler/frontend/onnx/reader.h"
#include "compiler/frontend/scope_checks.h"
#include "compiler/frontend/size_names.h"
#include "compiler/frontend/unknown_ops.h"
#include "compiler/ir/transcript.h"
#include "compiler/ops/custom/custom_ops.h"
#include "runtime/support/messages.h"
#include "runtime/support/pattern.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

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

Value* output_named(const Definitions& defined, const NameSpec& output) {
  if (const auto found = defined.find(output.name); found != defined.end() && found->second.as<Data>()) {
    fail_input(
        output.location,
        "the output {} is a sequence, but a graph's outputs are tensors; give its items with SequenceAt, or join "
        "them with ConcatFromSequence",
        quote(output.name));
  }
  return value_named(defined, output);
}

void add_dumps(Graph& graph, const Document& document, const Definitions& defined,
               std::span<const std::string> patterns) {
  if (patterns.empty()) return;
  std::vector<std::string> tensors;
  for (const NodeSpec& node : document.nodes) {
    for (const std::string_view name : outputs_of(node)) {
      const auto found = defined.find(std::string(name));
      if (found != defined.end() && found->second.as<Value*>()) tensors.emplace_back(name);
    }
  }
  std::set<std::string> taken;
  for (const NameSpec& output : document.outputs) taken.insert(output.name);
  for (const std::string& pattern : patterns) {
    std::vector<std::string> names = defined.contains(pattern) ? std::vector{pattern} : tensors;
    std::erase_if(names, [&](const std::string& name) { return !matches_pattern(pattern, name); });
    if (names.empty()) fail_input("--dump: no value matches {}{}", quote(pattern), suggestion(pattern, tensors));
    for (const std::string& name : names) {
      if (taken.insert(name).second)
        graph.add_output(name, with_prefix("--dump: ", [&] { return value_named(defined, {name}); }));
    }
  }
}

void set_update(Builder& builder, const Definitions& defined, const VariableSpec& spec) {
  const Value* variable = value_named(defined, {spec.initial.name});
  Value* update = value_named(defined, spec.update);
  builder.origin = {.location = spec.update.location, .label = "the update of the variable " + quote(variable->name)};
  if (update->producer) builder.origin.scope = update->producer->origin.scope;
  const auto message = [&] {
    return fmt::format("{}: expected {}, found {}", builder.origin.label, to_string(variable->type),
                       to_string(update->type));
  };
  update = blamed_on(spec.update.location, "", [&] { return conformed(builder, update, variable->type, message); });
  builder.graph().set_update(variable, update);
}

InputDims bound_dims(const Document& document, const Bindings& bindings) {
  InputDims dims(document, bindings.dims);
  const TensorsByName given = index_inputs(document, bindings.inputs),
                      fixed = index_inputs(document, bindings.constants),
                      streamed = index_inputs(document, bindings.streamed);
  for (const InputSpec& input : document.inputs) {
    for (const TensorsByName* tensors : {&fixed, &given, &streamed}) {
      if (tensors->contains(input.name)) dims.bind(input, tensors->at(input.name)->type(), tensors == &fixed);
    }
  }
  return dims;
}

class Typing {
 public:
  Typing(const Document& document, const Bindings& bindings, const Module& module)
      : document_(document),
        bindings_(bindings),
        module_(module),
        dims_(bound_dims(document, bindings)),
        sizes_(dims_.ranges()) {}

  // Each typing after the first has settled one more name, so there are few. See size_names.h.
  Graph typed_graph() {
    while (true) {
      Graph graph;
      if (bindings_.keeps_transcript) graph.transcript = std::make_shared<Transcript>();
      try {
        add_everything(graph);
      } catch (const InputError&) {
        sizes_.refuse_open();  // The range that an open name was lent may be the cause.
        throw;
      }
      if (sizes_.learn(graph)) continue;
      sizes_.refuse_open();
      check_bounds();
      return graph;
    }
  }

 private:
  Definitions add_inputs(Builder& builder) {
    const TensorsByName given = index_inputs(document_, bindings_.inputs),
                        fixed = index_inputs(document_, bindings_.constants),
                        streamed = index_inputs(document_, bindings_.streamed);
    Definitions defined;
    for (const InputSpec& input : document_.inputs) {
      const bool is_fixed = fixed.contains(input.name);
      if (input.has_default && !is_fixed && !given.contains(input.name) && !streamed.contains(input.name)) continue;
      Value* value = is_fixed ? add_constant(builder, {input.name, *fixed.at(input.name), input.location})
                              : builder.graph().add_input(input.name, dims_.type_of(input, sizes_));
      if (!is_fixed && given.contains(input.name) && !streamed.contains(input.name) && value->type.is_fixed())
        value->known = *given.at(input.name);
      define(defined, input.name, value, input.location);
    }
    builder.origin = {};
    sizes_.require_ranges(builder);
    return defined;
  }

  void add_everything(Graph& graph) {
    Builder builder(graph);
    Definitions defined = add_inputs(builder);
    std::set<std::string_view> overridden;
    for (const InputSpec& input : document_.inputs) {
      if (input.has_default && defined.contains(input.name)) overridden.insert(input.name);
    }
    for (const ConstantSpec& constant : document_.constants) {
      if (overridden.contains(constant.name)) continue;
      define(defined, constant.name, add_constant(builder, constant), constant.location);
    }
    for (const auto& [initial, update] : document_.variables) {
      define(defined, initial.name, graph.add_variable(initial.name, initial.tensor), initial.location);
    }
    builder.random_source = [&] { return clock_of(graph); };
    builder.bound_of = [&](const std::string& value) {
      asked_.insert(value);
      return module_.bound_of(value);
    };
    try {
      defined = instantiate_graph(builder, module_.registry, document_.nodes, std::move(defined));
    } catch (InputError& error) {
      std::ranges::move(dims_.clashes(), std::back_inserter(error.notes));
      throw;
    }
    for (const NameSpec& output : document_.outputs) graph.add_output(output.name, output_named(defined, output));
    add_dumps(graph, document_, defined, bindings_.dumps);
    for (const VariableSpec& variable : document_.variables) set_update(builder, defined, variable);
  }

  // A given input may settle a length that `compile` needs a bound for, and the same flags should serve both.
  void check_bounds() const {
    for (const auto& [name, bound] : bindings_.bounds) {
      const auto defines = [&](const NodeSpec* node) { return std::ranges::count(outputs_of(*node), name) > 0; };
      if (asked_.contains(name)) continue;
      if (!bindings_.inputs.empty() && std::ranges::any_of(nested_nodes(document_.nodes), defines)) continue;
      fail_input("--bound: no value named {} needs a bound{}", quote(name),
                 suggestion(name, {asked_.begin(), asked_.end()}));
    }
  }

  const Document& document_;
  const Bindings& bindings_;
  const Module& module_;
  InputDims dims_;
  SizeNames sizes_;
  std::set<std::string> asked_;  // The names of the bounds that nodes have wanted.
};

}  // namespace

Document read_document(const Bytes& bytes, const std::string& path, const std::vector<std::string>& includes) {
  const std::string name = path == "-" ? "<stdin>" : path;
  Document document = is_onnx(bytes, path) ? parse_model(bytes, name) : parse_document(bytes.text(), name);
  for (const std::string& include : includes) include_file(document, include);
  inline_graph_ops(document);
  return document;
}

Module build_module(const Document& document, const Bindings& bindings, Registry registry) {
  Module module{.registry = std::move(registry), .rules = document.rules, .scopes = document.scopes};
  add_custom_ops(module.registry, document.ops);
  refuse_unknown_ops(document.nodes, module.registry);
  module.bound_of = [bounds = bindings.bounds, otherwise = bindings.default_bound](const std::string& value) {
    return bounds.contains(value) ? std::optional(bounds.at(value)) : otherwise;
  };
  module.graph = Typing(document, bindings, module).typed_graph();
  check_scopes(module.graph, module.scopes);
  return module;
}

}  // namespace heddle
