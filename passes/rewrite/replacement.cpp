#include "passes/rewrite/replacement.h"

#include <algorithm>

#include "compiler/builder/random.h"
#include "compiler/document/instantiate.h"
#include "compiler/ir/scopes.h"
#include "passes/common/requirements.h"
#include "passes/common/statements.h"
#include "runtime/support/text.h"

namespace heddle::rewrite {
namespace {

// Writes out the results that stand for a list, or for what may be absent, as this match has them.
class Speller {
 public:
  explicit Speller(const Match& match) : match_(match) {}

  std::vector<NodeSpec> nodes() const {
    std::vector<NodeSpec> nodes = match_.rule->spec->replace;
    for (NodeSpec& node : nodes) {
      for (OperandSpec& input : node.inputs) spell(input);
      for (OutputName& output : node.outputs) {
        const auto* name = std::get_if<std::string>(&output);
        output = name ? spelled(*name) : OutputName(spelled(std::get<std::vector<std::string>>(output)));
      }
    }
    return nodes;
  }

  // A result that is a list gets a name for each value, and one that is absent gets none.
  OutputName spelled(const std::string& written) const {
    const std::string name = split_name(written).first;
    const int variable = match_.rule->find(name);
    if (variable < 0 || !match_.rule->variables[variable].is_result) return written;
    const size_t count = match_.values(variable).size();
    if (match_.rule->variables[variable].arity != Arity::List) return count == 0 ? "" : name;
    std::vector<std::string> names;
    for (size_t i = 0; i < count; ++i) names.push_back(fmt::format("{}[{}]", name, i));
    return names;
  }

 private:
  std::vector<std::string> spelled(const std::vector<std::string>& list) const {
    std::vector<std::string> names;
    for (const std::string& written : list) {
      for (const std::string& name : names_in(spelled(written))) names.push_back(name);
    }
    return names;
  }

  void spell(OperandSpec& operand) const {
    if (auto* list = std::get_if<std::vector<OperandSpec>>(&operand.value)) {
      for (OperandSpec& item : *list) spell(item);
    } else if (const auto* written = std::get_if<std::string>(&operand.value)) {
      const OutputName name = spelled(*written);
      std::vector<OperandSpec> items;
      for (const std::string& item : names_in(name)) items.push_back({item, operand.location});
      if (std::holds_alternative<std::string>(name)) {
        operand = items.empty() ? OperandSpec{.location = operand.location} : items[0];
      } else {
        operand.value = std::move(items);
      }
    }
  }

  const Match& match_;
};

const Location& definition_of(const std::string& name, std::span<const NodeSpec> nodes) {
  const auto defines = [&](const NodeSpec& node) {
    return std::ranges::count(outputs_of(node), name, without_suffix) > 0;
  };
  return std::ranges::find_if(nodes, defines)->location;
}

// Where the old type has a size that the match measures, the replacement may measure that length in its own way.
bool can_replace(const ValueType& before, const ValueType& after, const Match& match, const Graph& graph) {
  return before.dtype == after.dtype && std::ranges::equal(before.shape, after.shape, [&](Dim old, Dim made) {
           return are_equal(graph, old, made) ||
                  (!old.is_fixed() && std::ranges::count(match.defined_sizes(), Term(old)) > 0);
         });
}

// The name under which the user bounded a size that the node defines, or "".
std::string bound_name(const Node& definer, Term size) {
  if (const auto* call = definer.as<Call>()) return bound_name(*call->definition->definer_of(size), size);
  return definer.as<Measure>() ? definer.as<Measure>()->bound : definer.as<Control>()->bound;
}

// Gives the results exactly the old types, so that nothing after them changes.
void respell(const Match& match, Replacement& replacement, Builder& builder) {
  Graph& graph = builder.graph();
  const int first = graph.node_limit();
  for (const auto& [size, dim] : remeasured_sizes(match, replacement)) {
    Value* length = builder.map({DType::I64}, [&](const Terms&) { return Term(dim); });
    graph.add_node(Measure{size, bound_name(*graph.definer_of(size), size)}, {length}, {}, builder.origin);
  }
  for (auto& [before, after] : replacement.results) {
    if (after->type == before->type) continue;
    after = with_dims(builder, after, before->shape());
    after->name = before->name;
  }
  for (int id = first; id < graph.node_limit(); ++id) replacement.nodes.push_back(graph.node(id));
}

// Results keep the graph's names, and nodes are known by them.
void rename(const Replacement& replacement, const Node& root) {
  for (Node* node : replacement.nodes) {
    // Its name keys a random node's draws, which must differ from those of the rule's other firings.
    if (node->is_random() && !node->outputs.empty()) node->outputs[0]->name.insert(0, root.outputs[0]->name + "/");
  }
  for (const auto& [before, after] : replacement.results) {
    if (std::ranges::count(replacement.nodes, after->producer) > 0) after->name = before->name;
  }
  for (Node* node : replacement.nodes) {
    if (!op_of(node) || node->outputs.empty()) continue;
    if (node->is_random()) rehash_name(*node);
    node->origin.label = with_scope(op_of(node)->name + " " + quote(node->outputs[0]->name), node->origin.scope);
  }
}

}  // namespace

Replacement instantiate_match(const Match& match, Builder& builder, const Registry& registry, const Graph& original) {
  const Rule& rule = *match.rule;
  const Speller speller(match);
  const auto varies = [](const Variable& name) { return name.is_result && name.arity != Arity::One; };
  const bool is_plain = std::ranges::none_of(rule.variables, varies);
  const std::vector<NodeSpec> spelled = is_plain ? std::vector<NodeSpec>() : speller.nodes();
  const std::span<const NodeSpec> nodes = is_plain ? rule.spec->replace : spelled;

  // What the replacement measures stands for what the match did, so it needs no bound of its own.
  int64_t longest = 1;
  for (const Term size : match.defined_sizes()) longest = std::max(longest, size.range().high);
  builder.bound_of = [longest](const std::string&) { return longest; };
  const int first = builder.graph().node_limit();
  const Definitions defined = instantiate(builder, registry, nodes, environment_of(match, builder));
  Replacement replacement;
  for (int id = first; id < builder.graph().node_limit(); ++id) replacement.nodes.push_back(builder.graph().node(id));
  for (const Result& result : rule.results) {
    const Values values = match.values(result.variable);
    const std::vector<std::string> names = names_in(speller.spelled(rule.variables[result.variable].name));
    for (size_t i = 0; i < values.size(); ++i) {
      const Datum& made = defined.at(names[i]);
      if (!made.as<Value*>() || !can_replace(values[i]->type, (*made.as<Value*>())->type, match, original)) {
        fail_input(definition_of(names[i], nodes), "rule {} changes the type of {}: expected {}, found {}",
                   quote(rule.name()), quote(names[i]), to_string(values[i]->type), to_string(made));
      }
      replacement.results.emplace_back(values[i], *made.as<Value*>());
    }
  }
  return replacement;
}

std::vector<std::pair<Term, Dim>> remeasured_sizes(const Match& match, const Replacement& replacement) {
  std::vector<std::pair<Term, Dim>> sizes;
  for (const Term size : match.defined_sizes()) {
    for (const auto& [before, after] : replacement.results) {
      const auto axis = std::ranges::find(before->shape(), Dim(size)) - before->shape().begin();
      if (axis == before->rank() || same(after->shape()[axis], Dim(size))) continue;
      sizes.emplace_back(size, after->shape()[axis]);
      break;
    }
  }
  return sizes;
}

Replacement build_replacement(const Match& match, Builder& builder, const Registry& registry) {
  const Node& root = match.root();
  builder.origin = root.origin;
  try {
    Replacement replacement = instantiate_match(match, builder, registry, builder.graph());
    const auto measures = [](const Node* node) { return !node->defined_sizes.empty(); };
    if (std::ranges::any_of(replacement.nodes, measures) && std::ranges::none_of(match.nodes, measures)) {
      fail_input(match.rule->spec->location, "rule {} adds a length that depends on data", quote(match.rule->name()));
    }
    rename(replacement, root);
    respell(match, replacement, builder);
    return replacement;
  } catch (InputError& error) {
    error.notes.push_back(
        {root.origin.location, fmt::format("rule {} matched at {}", quote(match.rule->name()), label_of(root))});
    throw;
  }
}

void commit(const Replacement& replacement, Rewriter& rewriter) {
  for (Node* node : replacement.nodes) rewriter.adopt(node);
  for (const auto& [before, after] : replacement.results) rewriter.replace(before, after);
  // Last, since what is forwarded may itself be a result.
  for (Node* node : replacement.nodes) {
    if (op_of(node) && op_of(node)->name == "Identity") rewriter.replace(node->outputs[0], node->inputs[0]);
  }
  rewriter.settle();
}

}  // namespace heddle::rewrite
