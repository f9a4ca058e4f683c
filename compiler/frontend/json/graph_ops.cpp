#include "compiler/frontend/json/graph_ops.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "compiler/document/fresh_names.h"
#include "compiler/document/instantiate.h"
#include "compiler/frontend/json/sections.h"
#include "compiler/ops/custom/op_spec.h"
#include "runtime/support/files.h"
#include "runtime/support/messages.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

// Files that use each other several times can make a few small ones stand for any number of nodes.
constexpr size_t kMaxInlinedNodes = 250'000;
constexpr int kMaxGraphNesting = 32;

using Renaming = std::unordered_map<std::string, std::string>;
using GraphAttribute = std::shared_ptr<const GraphSpec>;

// Copies a file's nodes for one use of it.
class Splicer {
 public:
  Splicer(const NodeSpec& call, const Document& graph, Renaming constants, FreshNames& names)
      : call_(call), graph_(graph), renaming_(std::move(constants)), names_(names) {
    const std::vector<std::string_view> outputs = outputs_of(call);
    prefix_ = outputs.empty() ? call.op : outputs.front();
  }

  void splice(const std::string& scope, std::vector<NodeSpec>& nodes) {
    scope_ = scope;
    check_call();
    for (size_t i = 0; i < graph_.inputs.size() && !graph_.inputs[i].has_default; ++i) nodes.push_back(passed_in(i));
    std::unordered_set<std::string_view> made;
    for (const NodeSpec& node : graph_.nodes) std::ranges::copy(outputs_of(node), std::inserter(made, made.end()));
    std::vector<NodeSpec> last;
    for (size_t i = 0; i < call_.outputs.size(); ++i) {
      const std::string &inner = graph_.outputs[i].name, &outer = std::get<std::string>(call_.outputs[i]);
      if (outer.empty() || (made.contains(inner) && renaming_.emplace(inner, outer).second)) continue;
      last.push_back(identity({renamed(inner), call_.location}, outer));
    }
    for (const NodeSpec& node : graph_.nodes) nodes.push_back(copied(node, false));
    std::ranges::move(last, std::back_inserter(nodes));
  }

 private:
  void check_call() const {
    const auto inputs = static_cast<size_t>(std::ranges::count(graph_.inputs, false, &InputSpec::has_default));
    if (call_.inputs.size() != inputs) {
      const auto show = [](const InputSpec& input) { return input.name; };
      fail_input(call_.location, "{}: expected {} ({}), found {}", label(), plural(inputs, "input"),
                 join(std::span(graph_.inputs).first(inputs), ", ", show), call_.inputs.size());
    }
    if (call_.outputs.size() > graph_.outputs.size()) {
      fail_input(call_.location, "{}: it has {}, and the node names {}", label(),
                 plural(graph_.outputs.size(), "output"), call_.outputs.size());
    }
    if (std::ranges::any_of(call_.outputs, [](const OutputName& output) { return output.index() != 0; }))
      fail_input(call_.location, "{}: each output is one name, not a list", label());
    if (!call_.attributes.empty()) {
      fail_input(call_.attributes[0].location, "{}: unknown attribute {}; it takes none", label(),
                 quote(call_.attributes[0].name));
    }
  }

  std::string label() const { return fmt::format("{} {}", call_.op, quote(prefix_)); }

  NodeSpec identity(OperandSpec operand, const std::string& name) const {
    return {"Identity", call_.opset, {std::move(operand)}, {name}, {}, "", scope_, call_.location};
  }

  NodeSpec passed_in(size_t position) {
    const InputSpec& input = graph_.inputs[position];
    const std::string what = fmt::format("the input {} of {}", quote(input.name), label());
    OperandSpec operand = call_.inputs[position];
    if (const auto* literal = std::get_if<Literal>(&operand.value))
      operand.value = blamed_on(operand.location, what + ": ", [&] { return to_tensor(*literal, input.type.dtype); });
    if (!std::holds_alternative<std::string>(operand.value) && !std::holds_alternative<Tensor>(operand.value))
      fail_input(operand.location, "{} must be one value", what);
    NodeSpec node = identity(std::move(operand), renamed(input.name));
    node.declared = {input.type, what};
    return node;
  }

  const std::string& renamed(const std::string& name) {
    const auto [entry, is_new] = renaming_.try_emplace(name);
    if (is_new && !name.empty())
      entry->second = names_.like(nested_scope(prefix_, name.substr(name[0] == '/' ? 1 : 0)));
    return entry->second;
  }

  void rename(OperandSpec& operand) {
    if (auto* name = std::get_if<std::string>(&operand.value)) *name = renamed(*name);
    if (auto* list = std::get_if<std::vector<OperandSpec>>(&operand.value)) {
      for (OperandSpec& item : *list) rename(item);
    }
  }

  // A node inside a graph attribute that has no scope takes its holder's.
  NodeSpec copied(NodeSpec node, bool is_nested) {
    if (!is_nested || !node.scope.empty()) node.scope = nested_scope(scope_, node.scope);
    for (OperandSpec& operand : node.inputs) rename(operand);
    for (OutputName& output : node.outputs) {
      auto* list = std::get_if<std::vector<std::string>>(&output);
      for (std::string& name : list ? std::span(*list) : std::span(&std::get<std::string>(output), 1))
        name = renamed(name);
    }
    for (AttributeSpec& attribute : node.attributes) {
      auto* inner = std::get_if<GraphAttribute>(&attribute.value);
      if (!inner) continue;
      GraphSpec graph = **inner;
      for (auto* ports : {&graph.inputs, &graph.outputs}) {
        for (NameSpec& port : *ports) port.name = renamed(port.name);
      }
      for (NodeSpec& each : graph.nodes) each = copied(std::move(each), true);
      *inner = std::make_shared<const GraphSpec>(std::move(graph));
    }
    return node;
  }

  const NodeSpec& call_;
  const Document& graph_;
  Renaming renaming_;
  FreshNames& names_;
  std::string prefix_, scope_;
};

class Inliner {
 public:
  explicit Inliner(Document& document) : document_(document) {
    for (const auto& spec : document.ops) {
      if (spec->graph) graphs_.emplace(spec->name, spec->graph.get());
    }
  }

  void run() {
    if (graphs_.empty()) return;
    for (const InputSpec& input : document_.inputs) names_.take(input.name);
    for (const ConstantSpec& constant : document_.constants) names_.take(constant.name);
    for (const VariableSpec& variable : document_.variables) names_.take(variable.initial.name);
    take_names(document_.nodes);
    document_.nodes = inlined(std::move(document_.nodes), "");
  }

 private:
  void take_names(std::span<const NodeSpec> nodes) {
    for (const NodeSpec* node : nested_nodes(nodes)) {
      for (const std::string_view name : outputs_of(*node)) names_.take(std::string(name));
      for (const AttributeSpec& attribute : node->attributes) {
        const auto* graph = std::get_if<GraphAttribute>(&attribute.value);
        for (const NameSpec& input : graph ? (*graph)->inputs : std::vector<NameSpec>()) names_.take(input.name);
      }
    }
  }

  std::vector<NodeSpec> inlined(std::vector<NodeSpec> nodes, const std::string& outer_scope) {
    std::vector<NodeSpec> result;
    for (NodeSpec& node : nodes) {
      const std::string scope = node.scope.empty() ? outer_scope : node.scope;
      if (const auto found = graphs_.find(node.op); found != graphs_.end()) {
        const Document& graph = *found->second;
        count_ += nested_nodes(graph.nodes).size() + graph.inputs.size() + graph.constants.size();
        if (count_ > kMaxInlinedNodes)
          fail_input(node.location, "the ops that are graph files expand to more than {} nodes", kMaxInlinedNodes);
        Splicer(node, graph, constants_of(node.op, graph), names_).splice(scope, result);
        document_.has_inlined_graphs = true;
        continue;
      }
      for (AttributeSpec& attribute : node.attributes) {
        auto* graph = std::get_if<GraphAttribute>(&attribute.value);
        if (!graph) continue;
        *graph = std::make_shared<const GraphSpec>(
            GraphSpec{(*graph)->inputs, inlined((*graph)->nodes, scope), (*graph)->outputs});
      }
      result.push_back(std::move(node));
    }
    return result;
  }

  const Renaming& constants_of(const std::string& op, const Document& graph) {
    const auto [entry, is_new] = constants_.try_emplace(op);
    for (ConstantSpec constant : is_new ? graph.constants : std::vector<ConstantSpec>()) {
      const std::string name = names_.take(constant.name) ? constant.name : names_.like(op + "/" + constant.name);
      entry->second.emplace(std::exchange(constant.name, name), name);
      document_.constants.push_back(std::move(constant));
    }
    return entry->second;
  }

  Document& document_;
  std::map<std::string, const Document*> graphs_;
  std::map<std::string, Renaming> constants_;
  FreshNames names_;
  size_t count_ = 0;
};

std::shared_ptr<const Document> graph_at(const std::string& path, const std::shared_ptr<json::GraphFiles>& graphs) {
  const auto [entry, is_new] = graphs->try_emplace(json::canonical_path(path));
  if (entry->second) return entry->second;
  if (!is_new) fail_input("an op can't be the graph {}, which uses that op", quote(path));
  if (std::ranges::count(*graphs, nullptr, &json::GraphFiles::value_type::second) > kMaxGraphNesting)
    fail_input("ops that are graph files nest more than {} deep", kMaxGraphNesting);
  Document document = json::read_any_graph(read_file(path), path, graphs);
  if (!document.variables.empty())
    fail_input(document.variables[0].initial.location, "a graph that has variables can't be an op");
  inline_graph_ops(document);
  return entry->second = std::make_shared<const Document>(std::move(document));
}

void add_signature_and_body(OpSpec& op) {
  // In a body, a last `?` or `*` is no part of a name.
  FreshNames names;
  const auto fresh = [&](const std::string& name) { return names.like(std::string(without_suffix(name))); };
  NodeSpec call{.op = op.name, .location = op.location};
  for (const InputSpec& input : op.graph->inputs) {
    if (input.has_default) continue;
    op.inputs.push_back({fresh(input.name), Arity::One, {input.type.dtype}});
    call.inputs.push_back({op.inputs.back().name, op.location});
  }
  for (const NameSpec& output : op.graph->outputs) {
    op.outputs.push_back({fresh(output.name), op.outputs.empty() ? Arity::One : Arity::Optional});
    op.output_specs.push_back({.location = op.location});
    call.outputs.emplace_back(op.outputs.back().name);
  }
  std::vector<NodeSpec> nodes;
  Renaming constants;
  for (const ConstantSpec& constant : op.graph->constants) {
    const std::string& name = constants[constant.name] = fresh(constant.name);
    nodes.push_back({.op = "Constant",
                     .outputs = {name},
                     .attributes = {{"value", Attribute(constant.tensor), constant.location}},
                     .location = constant.location});
  }
  Splicer(call, *op.graph, std::move(constants), names).splice("", nodes);
  op.body = Body{{std::move(nodes)}};
}

}  // namespace

OpSpec json::read_graph_op(const Json::Member& member, File& file) {
  member.value.check_keys("an op that is a graph file", {"graph", "name", "doc"});
  if (member.key.empty()) fail_input(member.location, "an op's name can't be empty");
  const Json& name = *member.value.find("graph");
  const std::string path = file.resolve(name);
  OpSpec op{.name = member.key,
            .doc = read_optional_text(member.value, "doc"),
            .graph = located(name.location, [&] { return graph_at(path, file.graphs); }),
            .text = canonical_path(path),
            .location = member.location};
  add_signature_and_body(op);
  return op;
}

void inline_graph_ops(Document& document) { Inliner(document).run(); }

}  // namespace heddle
