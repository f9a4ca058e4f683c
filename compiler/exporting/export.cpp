#include "compiler/exporting/export.h"

#include <algorithm>
#include <set>

#include "compiler/document/instantiate.h"
#include "compiler/exporting/opsets.h"
#include "compiler/exporting/rewrites.h"
#include "compiler/exporting/tidy.h"
#include "compiler/frontend/json/printer.h"
#include "compiler/frontend/onnx/names.h"
#include "compiler/library/library.h"
#include "compiler/ops/custom/op_spec.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

using namespace exporting;

bool has_only_nodes(const Body& body) {
  return std::ranges::all_of(body, [](const BodyStep& step) {
    if (const auto* choice = step.as<BodyChoice>())
      return has_only_nodes(choice->then) && has_only_nodes(choice->otherwise);
    return !step.as<ComputeStatement>() || !step.as<ComputeStatement>()->is_tensor;
  });
}

// The reader names a dim that has no name after its axis.
DeclaredType without_made_up_names(DeclaredType type, const std::string& port) {
  for (size_t axis = 0; axis < type.dims.size(); ++axis) {
    auto* name = std::get_if<std::string>(&type.dims[axis]);
    if (name && *name == fmt::format("{}.{}", port, axis)) name->clear();
  }
  return type;
}

class Exporter {
 public:
  Exporter(const Document& document, const Registry& registry, const Graph* typed)
      : document_(document),
        typed_(typed),
        transcriber_(model_, registry, [this](const Op& op) { return is_function(op); }) {
    for (const auto& spec : document.ops) specs_.emplace(spec->name, spec.get());
    model_.opset = document.opset;
  }

  ExportedModel run(const std::string& data_file) {
    facts_ = {document_.name, document_.doc, document_.metadata, {}, {}, data_file};
    Names names{model_.main()};
    add_inputs(names);
    transcriber_.add_graph(names, document_.nodes, typed_);
    const std::vector<NameSpec> outputs = add_outputs(names);
    if (typed_) result_.warnings = replay_rewrites(model_, transcriber_, *typed_);
    tidy(model_, outputs);
    settle_opset(model_);
    tidy(model_, outputs);  // Respelling may have added nodes.
    embed_definitions();
    result_.files = write_model(model_, facts_);
    result_.rests_on_sizes = model_.rests_on_sizes;
    return std::move(result_);
  }

 private:
  bool is_function(const Op& op) const {
    const auto spec = specs_.find(op.name);
    return spec != specs_.end() && spec->second->body && has_only_nodes(*spec->second->body);
  }

  // A dim has the name that the inputs give it, or else the one that is declared.
  DeclaredType declared_as(const ValueType& type, const DeclaredType& declared) const {
    DeclaredType result{type.dtype};
    for (size_t axis = 0; axis < type.shape.size(); ++axis) {
      const Dim dim = type.shape[axis];
      const auto* name =
          declared.dims.size() == type.shape.size() ? std::get_if<std::string>(&declared.dims[axis]) : nullptr;
      if (dim.is_fixed()) {
        result.dims.emplace_back(dim.fixed());
      } else {
        result.dims.emplace_back(dim_names_.contains(to_string(dim)) ? to_string(dim) : name ? *name : "");
      }
    }
    return result;
  }

  void add_inputs(Names& names) {
    for (const ConstantSpec& constant : document_.constants)
      names.meanings[constant.name] = {{model_.add_constant(constant.tensor, constant.name)}};
    std::map<std::string_view, const Value*> typed_inputs;
    for (const Value* input : typed_ ? typed_->arguments() : std::span<Value* const>())
      typed_inputs[input->name] = input;
    for (const InputSpec& input : document_.inputs) {
      DeclaredType type = without_made_up_names(input.type, input.name);
      if (!input.has_default) names.meanings[input.name] = {{model_.add_wire({input.name, &names.block})}};
      Wire* wire = names.block.inputs.emplace_back(names.meanings.at(input.name).wires[0]);
      if (const auto typed = typed_inputs.find(input.name); typed != typed_inputs.end())
        wire->type = typed->second->type;
      if (wire->type && !(input.has_default && type.has_rank)) type = declared_as(*wire->type, type);
      facts_.inputs.push_back(std::move(type));
    }
    for (const DeclaredType& type : facts_.inputs) {
      for (const auto& dim : type.dims) {
        if (dim.index() != 0) dim_names_.insert(std::get<std::string>(dim));
      }
    }
    names.sources = names.block.inputs;
  }

  std::vector<NameSpec> add_outputs(Names& names) {
    std::vector<NameSpec> outputs;
    std::set<std::string_view> listed;
    for (size_t i = 0; i < document_.outputs.size(); ++i) {
      const auto& [name, location] = document_.outputs[i];
      if (!listed.insert(name).second) continue;
      if (!names.find(name)) fail_input(location, "nothing defines {}", quote(name));
      outputs.push_back({name, location});
      names.block.outputs.push_back(names.find(name)->wires.at(0));
      const auto declared = document_.output_types.find(name);
      const DeclaredType type =
          declared == document_.output_types.end() ? DeclaredType() : without_made_up_names(declared->second, name);
      facts_.outputs.push_back(typed_ ? declared_as(typed_->outputs()[i].value->type, type) : type);
    }
    return outputs;
  }

  void embed_definitions() {
    std::map<std::string, std::string> texts;
    for (const Block* block : blocks_in_use(model_)) {
      for (const PlainNode& node : block->nodes) {
        if (node.function || is_standard(*node.op)) continue;
        // ONNX Runtime's own ops are no strangers to it.
        if (specs_.contains(node.op->name) ||
            !node.op->location.source->path.starts_with(std::string(kLibraryPrefix) + "onnxruntime"))
          ++result_.custom_ops[node.op->name];
        embed(node.op->name, texts);
      }
    }
    std::vector<std::string> members;
    for (const auto& [name, text] : texts) members.push_back(json::member(name, text));
    if (!members.empty()) facts_.metadata[std::string(onnx::kOpsKey)] = json::block(members, "{}", "  ");
  }

  // An op of a plugin or of the bundled library has no definition here, and needs none.
  void embed(const std::string& name, std::map<std::string, std::string>& texts) const {
    const auto found = specs_.find(name);
    if (found == specs_.end() || !texts.emplace(name, found->second->whole_text).second) return;
    const OpSpec& spec = *found->second;
    if (spec.whole_text.empty())
      fail_input(spec.location, "the definition of {} can't travel in a model, because it names another file",
                 quote(name));
    for (const NodeSpec* node : spec.body ? nodes_in(*spec.body) : std::vector<const NodeSpec*>())
      embed(node->op, texts);
    for (const NodeSpec* node : spec.grad ? nested_nodes(*spec.grad) : std::vector<const NodeSpec*>())
      embed(node->op, texts);
  }

  const Document& document_;
  const Graph* typed_;
  std::map<std::string, const OpSpec*> specs_;
  Model model_;
  Transcriber transcriber_;
  ModelFacts facts_;
  std::set<std::string> dim_names_;
  ExportedModel result_;
};

}  // namespace

ExportedModel export_model(const Document& document, const Registry& registry, const Graph* typed,
                           const std::string& data_file) {
  return Exporter(document, registry, typed).run(data_file);
}

}  // namespace heddle
