#include "passes/rewrite/pattern.h"

#include <algorithm>
#include <deque>
#include <set>

#include "compiler/builder/signature.h"
#include "compiler/document/instantiate.h"
#include "compiler/document/sequences.h"
#include "passes/rewrite/results.h"
#include "runtime/support/messages.h"
#include "runtime/support/overloaded.h"
#include "runtime/support/text.h"

namespace heddle::rewrite {
namespace {

template <class Named>
std::vector<std::string> names_of(const std::vector<Named>& items) {
  std::vector<std::string> names;
  for (const Named& item : items) names.push_back(item.name);
  return names;
}

Literal literal_of(const Tensor& tensor) {
  Literal literal{tensor.shape()};
  for (int64_t i = 0; i < tensor.size(); ++i) {
    literal.values.push_back(tensor.at(i).to(is_float(tensor.dtype()) ? DType::F64 : DType::I64));
  }
  return literal;
}

// Reads one node of `match`.
class NodeCompiler {
 public:
  NodeCompiler(Rule& rule, const NodeSpec& spec) : rule_(rule), spec_(spec) {}

  PatternNode compile(const Registry& registry) {
    Request request{.op = registry.get(spec_.op, spec_.location), .outputs = spec_.outputs, .opset = spec_.opset};
    if (request.op->traits.control) fail_input("control flow can't be matched; rules apply inside it");
    if (is_sequence_op(spec_.op)) fail_input("an op on sequences or optionals leaves no node for a rule to match");
    for (const OperandSpec& input : spec_.inputs) request.operands.push_back(stand_in(input));
    for (const auto& [name, value, location] : spec_.attributes) {
      if (const auto* literal = std::get_if<Attribute>(&value))
        request.attributes.push_back({name, *literal, location});
    }
    upgrade(request);
    node_.op = request.op;
    node_.inputs = group(op().inputs, request.operands, "input");
    node_.outputs = group(op().outputs, request.outputs, "output");
    for (const OutputName& output : with_gaps_listed(op(), request.outputs)) {
      const auto* list = std::get_if<std::vector<std::string>>(&output);
      if (list && std::ranges::count(*list, "") > 0) fail_input("in match, each result in a list needs a name");
    }
    for (const AttributeParameter& parameter : op().attributes) {
      const bool has_default = !std::holds_alternative<std::monostate>(parameter.fallback);
      node_.attributes.push_back({.value = has_default ? convert(parameter.fallback, parameter.type) : Attribute()});
    }
    for (const NamedAttribute& attribute : request.attributes) set_literal(attribute);
    for (const AttributeSpec& attribute : spec_.attributes) {
      if (!std::holds_alternative<Attribute>(attribute.value)) set_variable(attribute);
    }
    check_required();
    return std::move(node_);
  }

 private:
  const Op& op() const { return *node_.op; }

  void upgrade(Request& request) {
    if (!request.op->upgrade || request.opset >= kLatestOpset) return;
    try {
      Request upgraded = request;
      request.op->upgrade(upgraded);
      // An attribute that became an operand took its dtype from a stand-in.
      for (size_t i = request.operands.size(); i < upgraded.operands.size(); ++i) {
        if (const auto* tensor = std::get_if<Tensor>(&upgraded.operands[i])) upgraded.operands[i] = literal_of(*tensor);
      }
      request = std::move(upgraded);
    } catch (const InputError&) {
      node_.opset = request.opset;
    }
  }

  int variable(const std::string& name, Arity arity, bool is_attribute) {
    if (rule_.find(name) < 0) rule_.variables.push_back({name, arity, is_attribute});
    const int index = rule_.find(name);
    Variable& known = rule_.variables[index];
    if (known.is_attribute != is_attribute) fail_input("{} names both a value and an attribute", quote(name));
    if ((known.arity == Arity::List) != (arity == Arity::List)) {
      fail_input("{} names both a list and one value", quote(name));
    }
    known.arity = std::max(known.arity, arity);
    return index;
  }

  // Upgrading takes a request, so a name goes through it as a value of that name.
  Operand stand_in(const OperandSpec& spec) {
    return std::visit(
        Overloaded{[&](const std::string& name) -> Operand { return &stand_ins_.emplace_back(Value{.name = name}); },
                   [&](const std::vector<OperandSpec>& list) -> Operand {
                     std::vector<Operand> items;
                     for (const OperandSpec& item : list) items.push_back(stand_in(item));
                     return items;
                   },
                   [&](const Computed&) -> Operand {
                     fail_input(spec.location, "an operand in match is a name or a constant; test it in where");
                   },
                   [](const auto& plain) -> Operand { return plain; }},
        spec.value);
  }

  void add_name(const std::string& written, std::vector<Slot>& slots) {
    const auto [name, arity] = split_name(written);
    slots.push_back({.variable = variable(name, arity, false), .arity = arity});
  }

  void add(const Operand& operand, const Parameter& parameter, std::vector<Slot>& slots) {
    std::visit(Overloaded{[](std::monostate) {}, [&](Value* value) { add_name(value->name, slots); },
                          [&](const Tensor& tensor) { slots.push_back({.literal = tensor}); },
                          [&](const Literal& literal) {
                            const bool is_empty_list = parameter.arity == Arity::List && literal.shape == Shape{0};
                            if (!is_empty_list) slots.push_back({.literal = literal});
                          },
                          [&](const std::vector<Operand>& list) {
                            for (const Operand& item : list) add(item, parameter, slots);
                          }},
               static_cast<const Operand::variant&>(operand));
  }

  void add(const OutputName& output, const Parameter&, std::vector<Slot>& slots) {
    for (const std::string& name : names_in(output)) {
      add_name(name, slots);
      Variable& defined = rule_.variables[slots.back().variable];
      if (defined.producer >= 0) fail_input("{} is defined twice", quote(defined.name));
      defined.producer = static_cast<int>(rule_.nodes.size());
    }
  }

  // As the builder does: an entry for each parameter, and all the rest for a list that comes last.
  template <class Entry>
  std::vector<std::vector<Slot>> group(const std::vector<Parameter>& parameters, const std::vector<Entry>& entries,
                                       std::string_view noun) {
    std::vector<std::vector<Slot>> groups(parameters.size());
    const bool is_variadic = !parameters.empty() && parameters.back().arity == Arity::List;
    if (!is_variadic && entries.size() > parameters.size()) {
      fail_input("it takes at most {}, found {}", plural(parameters.size(), noun), entries.size());
    }
    for (size_t i = 0; i < entries.size(); ++i) {
      const size_t position = std::min(i, parameters.size() - 1);
      add(entries[i], parameters[position], groups[position]);
    }
    for (size_t i = 0; i < groups.size(); ++i) check_group(parameters[i], groups[i], noun);
    return groups;
  }

  void check_group(const Parameter& parameter, const std::vector<Slot>& slots, std::string_view noun) const {
    const bool is_list = parameter.arity == Arity::List;
    for (const Slot& slot : slots) {
      if (!is_list && (slots.size() > 1 || slot.arity == Arity::List)) {
        fail_input("the {} {} is one value, not a list", noun, quote(parameter.name));
      }
      if (is_list && (slot.arity == Arity::Optional || (slot.arity == Arity::List && &slot != &slots.back()))) {
        fail_input("in the list {}, no name may end in '?' and only the last in '*'", quote(parameter.name));
      }
    }
  }

  void check_required() const {
    const auto check = [](const std::vector<Parameter>& parameters, const auto& groups, std::string_view noun) {
      for (size_t i = 0; i < groups.size(); ++i) {
        if (parameters[i].arity != Arity::One || !groups[i].empty()) continue;
        fail_input("the {} {} is not optional", noun, quote(parameters[i].name));
      }
    };
    check(op().inputs, node_.inputs, "input");
    check(op().outputs, node_.outputs, "output");
    for (size_t i = 0; i < op().attributes.size(); ++i) {
      if (!op().attributes[i].required || node_.attributes[i].is_mentioned) continue;
      fail_input("the attribute {} has no default; give a value, or \"$name\" for any", quote(op().attributes[i].name));
    }
  }

  size_t attribute_position(const std::string& name, const Location& location) const {
    const auto found = std::ranges::find(op().attributes, name, &AttributeParameter::name);
    if (found != op().attributes.end()) return found - op().attributes.begin();
    fail_input(location, "unknown attribute {}{}", quote(name), suggestion(name, names_of(op().attributes)));
  }

  void set_literal(const NamedAttribute& attribute) {
    const size_t position = attribute_position(attribute.name, attribute.location);
    if (std::holds_alternative<std::monostate>(attribute.value)) return;
    blamed_on(attribute.location, "attribute " + quote(attribute.name) + ": ", [&] {
      node_.attributes[position] = {-1, convert(attribute.value, op().attributes[position].type), true};
    });
  }

  void set_variable(const AttributeSpec& attribute) {
    const auto* computed = std::get_if<Computed>(&attribute.value);
    if (!computed || (*computed)->kind != Expression::Kind::Name) {
      fail_input(attribute.location, "an attribute in match is a constant or \"$name\"; test it in where");
    }
    const int bound = variable((*computed)->text, Arity::One, true);
    const auto is_successor = [&](const Parameter& input) { return same_ignoring_case(input.name, attribute.name); };
    const auto input = std::ranges::find_if(op().inputs, is_successor);
    const bool has_moved = op().upgrade && input != op().inputs.end() &&
                           std::ranges::count(op().attributes, attribute.name, &AttributeParameter::name) == 0;
    if (has_moved) {
      node_.inputs[input - op().inputs.begin()] = {{.variable = bound, .arity = Arity::Optional, .is_attribute = true}};
    } else {
      node_.attributes[attribute_position(attribute.name, attribute.location)] = {bound, {}, true};
    }
  }

  Rule& rule_;
  const NodeSpec& spec_;
  PatternNode node_;
  std::deque<Value> stand_ins_;
};

std::set<int> values_of(const PatternNode& node) {
  std::set<int> variables;
  for (const auto* groups : {&node.inputs, &node.outputs}) {
    for (const std::vector<Slot>& slots : *groups) {
      for (const Slot& slot : slots) {
        if (slot.variable >= 0 && !slot.is_attribute) variables.insert(slot.variable);
      }
    }
  }
  return variables;
}

void check_connected(const Rule& rule) {
  std::vector<std::set<int>> values;
  for (const PatternNode& node : rule.nodes) values.push_back(values_of(node));
  std::vector<bool> reached(values.size());
  reached[0] = true;
  for (std::vector<size_t> pending = {0}; !pending.empty();) {
    const std::set<int>& own = values[pending.back()];
    pending.pop_back();
    for (size_t i = 0; i < values.size(); ++i) {
      if (reached[i] || std::ranges::none_of(values[i], [&](int variable) { return own.contains(variable); })) continue;
      reached[i] = true;
      pending.push_back(i);
    }
  }
  for (size_t i = 0; i < reached.size(); ++i) {
    if (!reached[i]) fail_input(rule.spec->match[i].location, "match must be connected, and this node is apart");
  }
}

void add_conditions(Rule& rule) {
  const std::vector<std::string> names = rule.names();
  for (const Computed& expression : rule.spec->where) {
    check_names(*expression, names);
    Condition& condition = rule.conditions.emplace_back(Condition{expression.get()});
    for (const Expression* name : free_names(*expression)) {
      if (const int variable = rule.find(name->text); variable >= 0) condition.variables.push_back(variable);
    }
  }
}

PatternNode compile_node(Rule& rule, const NodeSpec& spec, const Registry& registry) {
  return blamed_on(spec.location, spec.op + ": ", [&] { return NodeCompiler(rule, spec).compile(registry); });
}

}  // namespace

int Rule::find(std::string_view name) const {
  const auto found = std::ranges::find(variables, name, &Variable::name);
  return found == variables.end() ? -1 : static_cast<int>(found - variables.begin());
}

std::vector<std::string> Rule::names() const { return names_of(variables); }

std::pair<std::string, Arity> split_name(const std::string& written) {
  const std::string name(without_suffix(written));
  return {name, name == written ? Arity::One : written.back() == '?' ? Arity::Optional : Arity::List};
}

std::vector<std::string> names_in(const OutputName& output) {
  if (const auto* list = std::get_if<std::vector<std::string>>(&output)) return *list;
  if (std::get<std::string>(output).empty()) return {};
  return {std::get<std::string>(output)};
}

Rule compile_rule(const RuleSpec& spec, const Registry& registry) {
  Rule rule{&spec};
  with_prefix(fmt::format("rule {}: ", quote(spec.name)), [&] {
    if (spec.match.empty()) fail_input(spec.location, "match has no nodes");
    if (std::max(spec.match.size(), spec.replace.size()) > kMaxPatternNodes) {
      fail_input(spec.location, "match and replace may have at most {} nodes each", kMaxPatternNodes);
    }
    for (const NodeSpec& node : spec.match) rule.nodes.push_back(compile_node(rule, node, registry));
    check_connected(rule);
    add_conditions(rule);
    find_results(rule, registry);
  });
  return rule;
}

}  // namespace heddle::rewrite
