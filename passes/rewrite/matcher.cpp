#include "passes/rewrite/matcher.h"

#include <algorithm>
#include <array>

#include "passes/rewrite/rewriter.h"
#include "passes/rewrite/spelling.h"
#include "runtime/support/text.h"

namespace heddle::rewrite {
namespace {

// For one seed. Only a pattern of many interchangeable nodes comes near it.
constexpr int64_t kMaxAttempts = 2'000'000;

// The stages of a near miss.
constexpr int kNoNode = 0, kWrongOperand = 1;

Value* first_value(const std::optional<Datum>& datum) {
  if (!datum) return nullptr;
  const auto* list = datum->as<Data>();
  const auto* value = list && !list->empty() ? list->front().as<Value*>() : datum->as<Value*>();
  return value ? *value : nullptr;
}

std::string show(const Datum& datum) {
  if (const auto* list = datum.as<Data>()) return "[" + join(*list, ", ", show) + "]";
  return datum.is_absent() ? "absent" : label_of(*datum.as<Value*>());
}

// What a value comes from, for messages.
std::string kind_of(const Node* producer) {
  if (!producer) return "an input";
  if (const Op* op = op_of(producer)) return op->name;
  if (!producer->as<Statement>()) return "a constant";
  return producer->inputs.empty() ? "arithmetic on sizes" : "a view that respells its dims";
}

}  // namespace

std::optional<Match> Matcher::find(const Rule& rule, size_t position, Node* seed, Trace& trace) {
  trace_ = &trace;
  match_.rule = &rule;
  match_.nodes.assign(rule.nodes.size(), nullptr);
  match_.swapped.assign(rule.nodes.size(), false);
  match_.variables.assign(rule.variables.size(), std::nullopt);
  attempts_ = 0;
  attempt(position, seed);
  return std::exchange(best_, std::nullopt);
}

void Matcher::attempt(size_t position, Node* node) {
  if (++attempts_ > kMaxAttempts) {
    fail_input(match_.rule->spec->location, "rule {}: there are too many ways to try its pattern around {}",
               quote(match_.rule->name()), label_of(*node));
  }
  const size_t mark = trail_.size();
  for (const bool swapped : {false, true}) {
    if (swapped && (!commutes(*node) || node->inputs[0] == node->inputs[1])) break;
    if (bind_node(match_.rule->nodes[position], node, swapped)) {
      match_.nodes[position] = node;
      match_.swapped[position] = swapped;
      if (!cannot_win()) extend();
      match_.nodes[position] = nullptr;
    }
    for (; trail_.size() > mark; trail_.pop_back()) match_.variables[trail_.back()].reset();
  }
}

void Matcher::extend() {
  if (!match_.contains(nullptr)) {
    if (judge_.accepts(match_, *trace_)) best_ = match_;
  } else if (const std::optional<Step> step = next_step(); !step) {
    trace_->refuse(match_, kNoNode, nullptr,
                   [] { return "the operand that leads to the rest of the pattern is absent"; });
  } else if (match_.rule->variables[step->variable].producer == step->position) {
    step_to_producer(*step);
  } else {
    step_to_users(*step);
  }
}

std::optional<Matcher::Step> Matcher::next_step() const {
  const Rule& rule = *match_.rule;
  for (const int variable : trail_) {
    const int producer = rule.variables[variable].producer;
    if (producer < 0 || match_.nodes[producer]) continue;
    if (Value* value = first_value(match_.variables[variable])) return Step{size_t(producer), variable, value};
  }
  std::optional<Step> step;
  for (size_t position = 0; position < rule.nodes.size(); ++position) {
    if (match_.nodes[position]) continue;
    for (const std::vector<Slot>& slots : rule.nodes[position].inputs) {
      for (const Slot& slot : slots) {
        Value* value = slot.variable < 0 ? nullptr : first_value(match_.variables[slot.variable]);
        if (value && (!step || value->uses.size() < step->value->uses.size())) step = {position, slot.variable, value};
      }
    }
  }
  return step;
}

void Matcher::step_to_producer(const Step& step) {
  const Op* op = match_.rule->nodes[step.position].op.get();
  Node* producer = step.value->producer;
  if (op_of(producer) == op && !match_.contains(producer)) {
    trace_->nodes.push_back(producer);
    return attempt(step.position, producer);
  }
  const auto reads_it = [&](const Node* node) { return node && std::ranges::count(node->inputs, step.value) > 0; };
  if (!trace_->explains) return;
  trace_->refuse(match_, kNoNode, *std::ranges::find_if(match_.nodes, reads_it), [&] {
    if (op_of(producer) == op)
      return fmt::format("{} would have to be two of the pattern's nodes", label_of(*producer));
    return fmt::format("{} comes from {}, where the pattern has {}", label_of(step.value), kind_of(producer), op->name);
  });
}

void Matcher::step_to_users(const Step& step) {
  const Op* op = match_.rule->nodes[step.position].op.get();
  const bool is_wide = step.value->uses.size() > Consumers::kFewUses;
  if (is_wide && (!trace_->explains || trace_->nearest) && !judge_.may_accept(match_, *trace_)) return;
  trace_->values.emplace_back(step.value, op);
  for (Node* node = nullptr; (node = consumers_.next(step.value, op, node));) {
    if (match_.contains(node)) continue;
    match_.nodes[step.position] = node;
    const bool is_too_late = cannot_win();
    match_.nodes[step.position] = nullptr;
    if (is_too_late) return;
    attempt(step.position, node);
  }
  trace_->refuse(match_, kNoNode, match_.contains(step.value->producer) ? step.value->producer : nullptr, [&] {
    std::vector<std::string> others;
    for (const Use& use : step.value->uses) {
      if (!match_.contains(use.node) && others.size() < 3) others.push_back(label_of(*use.node));
    }
    return fmt::format("the pattern needs {} to be used by {}{}{}", label_of(step.value), op->name,
                       others.empty() ? "" : ", but it goes to ", join(others, ", "));
  });
}

// Whether the nodes bound so far already put this match after the best one.
bool Matcher::cannot_win() const {
  if (!best_) return false;
  const auto [own, best] = std::ranges::mismatch(match_.nodes, best_->nodes);
  return own == match_.nodes.end() || (*own && place_of(*own) > place_of(*best));
}

bool Matcher::bind_node(const PatternNode& pattern, Node* node, bool swapped) {
  const Call& call = *node->as<Call>();
  const std::array<Value*, 2> reversed = {swapped ? node->inputs[1] : nullptr, swapped ? node->inputs[0] : nullptr};
  std::span<Value* const> inputs = swapped ? std::span<Value* const>(reversed) : node->inputs;
  for (size_t i = 0; i < pattern.inputs.size(); ++i) {
    if (!bind_group(call.op->inputs[i], pattern.inputs[i], inputs.first(call.input_counts[i]), node)) return false;
    inputs = inputs.subspan(call.input_counts[i]);
  }
  for (size_t i = 0; i < pattern.outputs.size(); ++i) {
    if (!bind_group(call.op->outputs[i], pattern.outputs[i], node->result(i), node)) return false;
  }
  for (size_t i = 0; i < pattern.attributes.size(); ++i) {
    const int variable = pattern.attributes[i].variable;
    if (variable >= 0) bind_once(variable, to_datum(call.attributes[i], call.op->attributes[i].type));
  }
  return true;
}

// An optional operand that the pattern leaves out is for the judge, and so are attributes that are bound twice.
bool Matcher::bind_group(const Parameter& parameter, const std::vector<Slot>& slots, std::span<Value* const> values,
                         Node* node) {
  if (parameter.arity != Arity::List) return slots.empty() || bind_slot(parameter, slots[0], values, node);
  const bool has_rest = !slots.empty() && slots.back().arity == Arity::List;
  const size_t fixed = slots.size() - (has_rest ? 1 : 0);
  if (has_rest ? values.size() < fixed : values.size() != fixed) {
    return trace_->refuse(match_, kWrongOperand, node, [&] {
      return fmt::format("its list {} has {}, where the pattern has {}{}", quote(parameter.name),
                         plural(values.size(), "value"), has_rest ? "at least " : "", fixed);
    });
  }
  for (size_t i = 0; i < slots.size(); ++i) {
    if (!bind_slot(parameter, slots[i], values.subspan(i, i < fixed ? 1 : values.size() - i), node)) return false;
  }
  return true;
}

bool Matcher::bind_slot(const Parameter& parameter, const Slot& slot, std::span<Value* const> values, Node* node) {
  const auto refuse = [&](auto reason) { return trace_->refuse(match_, kWrongOperand, node, reason); };
  Value* value = values.empty() ? nullptr : values[0];
  if (slot.variable < 0 || slot.is_attribute) {
    if (value && !value->is_const) {
      return refuse([&] { return fmt::format("{} is not a constant, where the pattern has one", label_of(value)); });
    }
    if (slot.is_attribute) bind_once(slot.variable, attribute_of(value, builder_));
    return true;
  }
  const std::string& name = match_.rule->variables[slot.variable].name;
  if (!value && slot.arity == Arity::One) {
    return refuse([&] { return fmt::format("it has no {}; '{}?' would allow that", quote(parameter.name), name); });
  }
  Datum datum = slot.arity == Arity::List ? to_datum(values) : value ? Datum(value) : Datum();
  if (const std::optional<Datum>& bound = match_.variables[slot.variable]; bound && !same_datum(*bound, datum)) {
    return refuse([&] {
      return fmt::format("its {} is {}, where the pattern has {}, which is {}", quote(parameter.name), show(datum),
                         quote(name), show(*bound));
    });
  }
  bind_once(slot.variable, std::move(datum));
  return true;
}

void Matcher::bind_once(int variable, Datum datum) {
  if (match_.variables[variable]) return;
  match_.variables[variable] = std::move(datum);
  trail_.push_back(variable);
}

}  // namespace heddle::rewrite
