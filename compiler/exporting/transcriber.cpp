#include "compiler/exporting/transcriber.h"

#include <algorithm>
#include <utility>

#include "compiler/builder/signature.h"
#include "compiler/document/instantiate.h"
#include "compiler/document/sequences.h"
#include "compiler/exporting/sizes.h"
#include "compiler/ir/external.h"
#include "runtime/support/messages.h"
#include "runtime/support/text.h"

namespace heddle::exporting {
namespace {

using Meaning = Names::Meaning;

// An operand can't be written, because typing never reached its node.
class UntypedError : public InputError {
  using InputError::InputError;
};

bool has_literal(const Operand& operand) {
  const auto* list = std::get_if<std::vector<Operand>>(&operand);
  return list ? std::ranges::any_of(*list, has_literal) : std::holds_alternative<Literal>(operand);
}

// An op that also has a kernel keeps its body beside that.
const Graph& body_graph(const Call& call) {
  for (const Node* node : call.definition->nodes()) {
    if (const auto* external = node->as<ExternalCall>()) return *external->external->portable;
  }
  return *call.definition;
}

// Whether the input at this position is a sequence to ONNX.
bool takes_sequence(const Op& op, size_t position) {
  return (position == 0 || op.traits.control) && !op.inputs.empty() && op.inputs[0].name == "input_sequence" &&
         !op.location;
}

}  // namespace

const Meaning* Names::find(const std::string& name) const {
  for (const std::string& spelling : {name, std::string(without_suffix(name))}) {
    if (const auto found = meanings.find(spelling); found != meanings.end()) return &found->second;
  }
  return outer ? outer->find(name) : nullptr;
}

std::vector<const Graph*> graphs_within(const Graph& graph) {
  std::vector<const Graph*> graphs = {&graph};
  for (size_t i = 0; i < graphs.size(); ++i) {
    for (int id = 0; id < graphs[i]->node_limit(); ++id) {
      for (const auto& region : graphs[i]->node(id)->regions()) graphs.push_back(region.get());
    }
  }
  std::erase_if(graphs, [](const Graph* each) { return !each->transcript; });
  return graphs;
}

void Transcriber::index_nested(const Graph& graph) {
  for (const Graph* each : graphs_within(graph)) {
    for (const WrittenNode& node : each->transcript->nodes) {
      if (node.nested) nested_[node.nested].push_back(&node);
    }
  }
}

void Transcriber::add_graph(Names& names, std::span<const NodeSpec> nodes, const Graph* typed) {
  std::vector<Step> steps;
  if (typed) {
    index_nested(*typed);
    for (const WrittenNode& node : typed->transcript->nodes) {
      if (!node.nested) steps.push_back({*node.spec, &node});
    }
  } else {
    for (const NodeSpec& node : nodes) steps.push_back({node, nullptr});
  }
  add_in_any_order(names, steps);
}

void Transcriber::add_in_any_order(Names& names, const std::vector<Step>& steps) {
  std::vector<Wires> outputs;
  for (const Step& step : steps) outputs.push_back(declare(names, step));
  for (size_t i = 0; i < steps.size(); ++i) add_node(names, steps[i], connect(names, steps[i]), std::move(outputs[i]));
}

// A step may define a name again, so it reads its operands first.
void Transcriber::add_steps(Names& names, std::span<const WrittenNode> steps) {
  for (const WrittenNode& written : steps) {
    if (written.nested) continue;
    NodeSpec spec = *written.spec;
    for (OutputName& output : spec.outputs) {
      if (auto* name = std::get_if<std::string>(&output)) *name = without_suffix(*name);
    }
    PlainNode node = connect(names, {spec, &written});
    Wires outputs = declare(names, {spec, &written});
    names.sources.insert(names.sources.end(), outputs.begin(), outputs.end());
    add_node(names, {spec, &written}, std::move(node), std::move(outputs));
  }
}

void Transcriber::note(const Value* value, Wire* wire) {
  if (Wires& known = wires_[value]; std::ranges::count(known, wire) == 0) known.push_back(wire);
  if (!wire->type) wire->type = value->type;
}

std::shared_ptr<const Op> Transcriber::op_of(const Step& step) const {
  return step.written ? step.written->request.op : registry_.get(step.spec.op, step.spec.location);
}

Wires Transcriber::declare(Names& names, const Step& step) {
  Wires outputs;
  size_t position = 0;
  const auto declare_one = [&](const std::string& name) {
    if (name.empty()) return outputs.push_back(nullptr);
    const WrittenNode::Result* result = step.written ? &step.written->results[position++] : nullptr;
    const auto add_wire = [&](std::string own) { return model_.add_wire({std::move(own), &names.block}); };
    Meaning meaning;
    if (result && step.written->call) {
      meaning.is_list = result->is_list;
      for (const Value* value : result->values) {
        meaning.wires.push_back(add_wire(meaning.is_list ? fmt::format("{}.{}", name, meaning.wires.size()) : name));
        note(value, meaning.wires.back());
      }
      if (meaning.wires.empty() && !meaning.is_list) outputs.push_back(nullptr);
    } else {
      meaning.wires = {add_wire(name)};
      meaning.wires[0]->is_sequence = result && result->is_list;
      if (result && !result->is_list && !result->values.empty()) note(result->values[0], meaning.wires[0]);
    }
    outputs.insert(outputs.end(), meaning.wires.begin(), meaning.wires.end());
    names.meanings[name] = std::move(meaning);
  };
  const auto declare_gap = [&] {
    const size_t place = outputs.size() - std::ranges::count(outputs, nullptr);
    outputs.push_back(model_.add_wire({"unused", &names.block}));
    if (step.written && step.written->call) note(step.written->call->outputs.at(place), outputs.back());
  };
  for (const OutputName& output : with_gaps_listed(*op_of(step), step.spec.outputs)) {
    if (const auto* list = std::get_if<std::vector<std::string>>(&output)) {
      for (const std::string& name : *list) name.empty() ? declare_gap() : declare_one(name);
    } else {
      declare_one(std::get<std::string>(output));
    }
  }
  return outputs;
}

Wire* Transcriber::wire_for(const Value* value, const Names& names) {
  const Tensor* tensor = constant_of(value);
  // The nodes that a constant or a size was folded from may be those that a rule is replacing.
  if (is_of_sizes(value)) {
    Wires sources;
    for (const Names* each = &names; each; each = each->outer)
      sources.insert(sources.end(), each->sources.begin(), each->sources.end());
    if (Wire* spelled = spell_sizes(model_, names.block, value, sources)) return spelled;
  }
  for (Wire* wire : wires_[value]) {
    if (tensor ? wire->tensor.has_value() : names.block.sees(*wire->current())) return wire->current();
  }
  if (tensor) return model_.add_constant(*tensor);
  throw UnseenValueError(is_of_sizes(value) ? "ONNX's ops can't compute its `$` expression from the shapes that it has"
                                            : fmt::format("the value {} is out of its reach", quote(value->name)));
}

// Either may be null, but not both.
Meaning Transcriber::meaning_of(const Names& names, const OperandSpec* spec, const Operand* operand) {
  const auto* name = spec ? std::get_if<std::string>(&spec->value) : nullptr;
  const auto* items = operand ? std::get_if<std::vector<Operand>>(operand) : nullptr;
  auto* const* value = operand ? std::get_if<Value*>(operand) : nullptr;
  if (const Meaning* meaning = name ? names.find(*name) : nullptr) {
    if (value && *value && meaning->wires.size() == 1) note(*value, meaning->wires[0]);
    return *meaning;
  }
  const auto* written = spec ? std::get_if<std::vector<OperandSpec>>(&spec->value) : nullptr;
  if (items || (written && !operand)) {
    Meaning list{.is_list = true};
    const size_t count = items ? items->size() : written->size();
    for (size_t i = 0; i < count; ++i) {
      const bool is_parallel = written && written->size() == count;
      const Meaning item = meaning_of(names, is_parallel ? &(*written)[i] : nullptr, items ? &(*items)[i] : nullptr);
      list.wires.insert(list.wires.end(), item.wires.begin(), item.wires.end());
    }
    return list;
  }
  if (value && *value) return {{wire_for(*value, names)}};
  if (const auto* tensor = operand ? std::get_if<Tensor>(operand) : std::get_if<Tensor>(&spec->value))
    return {{model_.add_constant(*tensor)}};
  if (operand || std::holds_alternative<std::monostate>(spec->value)) return {};
  if (name) throw UnseenValueError(fmt::format("nothing defines {}", quote(*name)), spec->location);
  throw UntypedError("this operand has no known dtype; write it as {\"type\": ..., \"values\": ...}", spec->location);
}

void Transcriber::add_inputs(const Names& names, const Step& step, PlainNode& node) {
  std::vector<Operand> operands = step.written ? step.written->request.operands : std::vector<Operand>();
  if (std::ranges::any_of(operands, has_literal)) operands = with_typed_literals(*node.op, std::move(operands));
  const bool is_call = step.written && step.written->call;
  for (size_t i = 0; i < step.spec.inputs.size(); ++i) {
    const Operand* operand = step.written ? &operands[i] : nullptr;
    Meaning meaning = meaning_of(names, &step.spec.inputs[i], operand);
    if (meaning.is_list && takes_sequence(*node.op, i)) {
      meaning = {{model_.add(names.block, "SequenceConstruct", meaning.wires)}};
      names.block.nodes.back().location = step.spec.location;
    } else if (is_call && meaning.wires.size() == 1 && meaning.wires[0]->is_sequence) {
      Wire* sequence = std::exchange(meaning, {.is_list = true}).wires[0];
      for (int64_t n = 0; n < std::ssize(std::get<std::vector<Operand>>(*operand)); ++n) {
        Wire* position = model_.add_constant(Tensor::of(Scalar::from_int(n)));
        meaning.wires.push_back(model_.add(names.block, "SequenceAt", {sequence, position}));
      }
    }
    if (meaning.wires.empty() && !meaning.is_list) meaning.wires = {nullptr};
    node.inputs.insert(node.inputs.end(), meaning.wires.begin(), meaning.wires.end());
  }
}

// For two typings of one node.
bool Transcriber::are_written_alike(const WrittenNode& a, const WrittenNode& b) const {
  const auto computes = [](const auto& part) { return std::holds_alternative<Computed>(part.value); };
  const bool is_plain =
      std::ranges::none_of(a.spec->inputs, computes) && std::ranges::none_of(a.spec->attributes, computes);
  const Call *first = a.call ? a.call->as<Call>() : nullptr, *second = b.call ? b.call->as<Call>() : nullptr;
  if (a.spec->location.offset != b.spec->location.offset) return false;
  if (!first || !second) return is_plain;
  if (first->definition == second->definition) return true;
  if (!is_plain || !std::ranges::equal(a.call->inputs, b.call->inputs, {}, &Value::dtype, &Value::dtype)) return false;
  return !is_function_(*first->op) ||
         std::ranges::equal(body_graph(*first).transcript->nodes, body_graph(*second).transcript->nodes,
                            [&](const WrittenNode& x, const WrittenNode& y) { return are_written_alike(x, y); });
}

Block* Transcriber::nested_block(const Names& outer, const GraphSpec& graph) {
  Names names{model_.add_block(&outer.block), &outer};
  for (const NameSpec& input : graph.inputs) {
    names.block.inputs.push_back(model_.add_wire({input.name, &names.block}));
    names.meanings[input.name] = {{names.block.inputs.back()}};
  }
  std::vector<Step> steps;
  for (const NodeSpec& node : graph.nodes) {
    const std::vector<const WrittenNode*>& typings = nested_[&node];
    steps.push_back({node, typings.empty() ? nullptr : typings[0]});
    names.block.is_repeated |= typings.size() > 1;
    for (const WrittenNode* other : typings) {
      if (other != typings[0] && !are_written_alike(*typings[0], *other))
        fail_input(node.location, "ONNX can't express this {}: its definition differs between iterations", node.op);
    }
  }
  add_in_any_order(names, steps);
  for (const NameSpec& output : graph.outputs) {
    const OperandSpec operand{output.name, output.location};
    const Meaning meaning = meaning_of(names, &operand, nullptr);
    if (!meaning.is_list && meaning.wires.empty()) fail_input(output.location, "{} is absent", quote(output.name));
    names.block.outputs.push_back(meaning.is_list ? model_.add(names.block, "SequenceConstruct", meaning.wires)
                                                  : meaning.wires[0]);
  }
  return &names.block;
}

void Transcriber::add_graphs(const Names& names, const Step& step, PlainNode& node) {
  std::vector<std::pair<std::string, const GraphSpec*>> graphs;
  for (const AttributeSpec& attribute : step.spec.attributes) {
    if (const auto* graph = std::get_if<std::shared_ptr<const GraphSpec>>(&attribute.value))
      graphs.emplace_back(attribute.name, graph->get());
  }
  // A branch that is never taken was never typed, so the other one may have to stand in for it.
  const bool is_branch = step.written && step.spec.op == "If";
  const Wire* condition = is_branch ? node.inputs[0] : nullptr;
  for (size_t i = 0; i < graphs.size(); ++i) {
    const bool is_dead =
        condition && condition->tensor && condition->tensor->at(0).as_bool() != (graphs[i].first == "then_branch");
    try {
      node.graphs.emplace_back(graphs[i].first, nested_block(names, *graphs[is_dead ? 1 - i : i].second));
    } catch (const UntypedError&) {
      if (!is_branch) throw;
      model_.rests_on_sizes = true;
      node.graphs.emplace_back(graphs[i].first, nested_block(names, *graphs[1 - i].second));
    }
  }
  if (step.spec.op != "Loop" || node.graphs.empty()) return;
  const Wires& carried = node.graphs[0].second->inputs;
  for (size_t i = 2; i < std::min(carried.size(), node.inputs.size()); ++i)
    carried[i]->is_sequence = node.inputs[i] && node.inputs[i]->is_sequence;
}

PlainNode Transcriber::connect(const Names& names, const Step& step) {
  const NodeSpec& spec = step.spec;
  PlainNode node{.op = op_of(step),
                 .opset = spec.opset,
                 .name = spec.name,
                 .scope = step.written ? step.written->scope : spec.scope,
                 .location = spec.location};
  blamed_on(spec.location, spec.op + ": ", [&] { add_inputs(names, step, node); });
  add_graphs(names, step, node);
  if (step.written) node.attributes = step.written->request.attributes;
  for (const AttributeSpec& attribute : step.written ? std::span<const AttributeSpec>() : spec.attributes) {
    if (const auto* value = std::get_if<Attribute>(&attribute.value))
      node.attributes.push_back({attribute.name, *value, attribute.location});
    if (std::holds_alternative<Computed>(attribute.value))
      throw UntypedError("this attribute has no known value", attribute.location);
  }
  if (!is_function_(*node.op)) return node;
  if (!step.written) throw UntypedError(spec.op + ": its body needs the types of its operands", spec.location);
  node.function = function_for(*step.written->call->as<Call>());
  node.attributes.clear();
  std::erase(node.inputs, nullptr);
  return node;
}

void Transcriber::add_node(Names& names, const Step& step, PlainNode node, Wires outputs) {
  node.outputs = std::move(outputs);
  if (node.function) std::erase(node.outputs, nullptr);
  if (step.written && (step.spec.op == "Shape" || step.spec.op == "Size"))
    shape_queries_.push_back({node.inputs[0], node.outputs[0], step.written->call->outputs[0], &names.block});
  names.block.nodes.push_back(std::move(node));
}

const Function* Transcriber::function_for(const Call& call) {
  const Graph* definition = &body_graph(call);
  if (functions_.contains(definition)) return functions_.at(definition);
  model_.rests_on_sizes = true;
  auto outer_nested = std::exchange(nested_, {});
  index_nested(*definition);
  Names names{model_.add_block(nullptr)};
  for (size_t i = 0, next = 0; i < call.op->inputs.size(); ++i) {
    const Parameter& input = call.op->inputs[i];
    Meaning& meaning = names.meanings[input.name] = {.is_list = input.arity == Arity::List};
    for (int n = 0; n < call.input_counts[i]; ++n) {
      meaning.wires.push_back(model_.add_wire({input.name, &names.block}));
      note(definition->inputs()[next++], meaning.wires.back());
      names.block.inputs.push_back(meaning.wires.back());
    }
  }
  names.sources = names.block.inputs;
  add_steps(names, definition->transcript->nodes);
  for (size_t i = 0; i < call.op->outputs.size(); ++i) {
    if (call.output_counts[i] == 0) continue;
    const Meaning* meaning = names.find(call.op->outputs[i].name);
    if (!meaning || std::ssize(meaning->wires) != call.output_counts[i] || meaning->wires[0]->is_sequence)
      fail_input(call.op->location, "ONNX can't express {}: its output {} is a sequence", call.op->name,
                 quote(call.op->outputs[i].name));
    names.block.outputs.insert(names.block.outputs.end(), meaning->wires.begin(), meaning->wires.end());
  }
  nested_ = std::move(outer_nested);
  return functions_[definition] = model_.add_function({call.op->name, &names.block});
}

}  // namespace heddle::exporting
