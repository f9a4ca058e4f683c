#include "compiler/builder/signature.h"

#include <algorithm>
#include <iterator>

#include "compiler/builder/errors.h"
#include "runtime/support/messages.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

using Operands = std::vector<Operand>;

bool is_absent(const Operand& operand) { return std::holds_alternative<std::monostate>(operand); }

std::vector<Attribute> bind_attributes(const Op& op, const std::vector<NamedAttribute>& given) {
  std::vector<Attribute> values;
  for (const AttributeParameter& parameter : op.attributes) {
    const bool has_default = !std::holds_alternative<std::monostate>(parameter.fallback);
    values.push_back(has_default ? convert(parameter.fallback, parameter.type) : Attribute());
  }
  for (const auto& [name, value, location] : given) {
    const auto parameter = std::ranges::find(op.attributes, name, &AttributeParameter::name);
    if (parameter == op.attributes.end()) {
      std::vector<std::string> known;
      for (const AttributeParameter& each : op.attributes) known.push_back(each.name);
      std::string hint = suggestion(name, known);
      if (hint.empty()) hint = known.empty() ? "; it takes none" : "; it takes " + join(known, ", ");
      fail_input(location, "unknown attribute {}{}", quote(name), hint);
    }
    if (std::holds_alternative<std::monostate>(value)) continue;
    Attribute& bound = values[parameter - op.attributes.begin()];
    blamed_on(location, "attribute " + quote(name) + ": ", [&] { bound = convert(value, parameter->type); });
  }
  for (size_t i = 0; i < values.size(); ++i) {
    if (op.attributes[i].required && std::holds_alternative<std::monostate>(values[i])) {
      fail_input("the attribute {} is required", quote(op.attributes[i].name));
    }
  }
  return values;
}

[[noreturn]] void fail_count(const std::vector<Parameter>& parameters, std::string_view noun, size_t found) {
  size_t least = 0;
  for (size_t i = 0; i < parameters.size(); ++i) least = parameters[i].arity == Arity::One ? i + 1 : least;
  std::string expected = plural(parameters.size(), noun);
  if (least < parameters.size()) expected = fmt::format("{} to {}", least, expected);
  if (!parameters.empty() && parameters.back().arity == Arity::List) expected = "at least " + plural(least, noun);
  const std::string names = join(parameters, ", ", [](const Parameter& parameter) {
    return parameter.name + (parameter.arity == Arity::Optional ? "?" : parameter.arity == Arity::List ? "*" : "");
  });
  fail_input("expected {} ({}), found {}", expected, names, found);
}

// The entries that a parameter takes: its own, or all the rest if it is a list and the last.
template <class Entry>
std::span<Entry> entries_for(const std::vector<Parameter>& parameters, size_t position, std::vector<Entry>& entries) {
  if (position >= entries.size()) return {};
  const bool takes_rest = position + 1 == parameters.size() && parameters.back().arity == Arity::List;
  return std::span(entries).subspan(position, takes_rest ? entries.size() - position : 1);
}

bool is_too_many(const std::vector<Parameter>& parameters, size_t count) {
  return count > parameters.size() && (parameters.empty() || parameters.back().arity != Arity::List);
}

Operands operands_for(const Parameter& parameter, std::span<Operand> entries) {
  Operands result;
  for (Operand& entry : entries) {
    auto* list = std::get_if<Operands>(&entry);
    const auto* literal = std::get_if<Literal>(&entry);
    // `[]` is an empty list where a list is wanted, and an empty tensor elsewhere.
    if (list ? list->empty() : literal && literal->shape == Shape{0}) {
      if (parameter.arity != Arity::List) result.emplace_back(Literal{.shape = {0}});
    } else if (list) {
      if (parameter.arity != Arity::List) fail_input("the input {} takes one value, not a list", quote(parameter.name));
      for (Operand& item : *list) {
        if (is_absent(item) || std::holds_alternative<Operands>(item)) {
          fail_input("each entry of the list {} must be a value", quote(parameter.name));
        }
        result.push_back(std::move(item));
      }
    } else if (!is_absent(entry)) {
      result.push_back(std::move(entry));
    }
  }
  return result;
}

std::vector<Operands> group_operands(const std::vector<Parameter>& parameters, Operands given) {
  for (Operand& operand : given) {
    if (auto** value = std::get_if<Value*>(&operand); value && !*value) operand = std::monostate();
  }
  while (given.size() > parameters.size() && is_absent(given.back())) given.pop_back();
  if (is_too_many(parameters, given.size())) fail_count(parameters, "input", given.size());
  std::vector<Operands> groups;
  groups.reserve(parameters.size());
  for (size_t i = 0; i < parameters.size(); ++i) {
    groups.push_back(operands_for(parameters[i], entries_for(parameters, i, given)));
    if (parameters[i].arity != Arity::One || !groups[i].empty()) continue;
    if (i >= given.size()) fail_count(parameters, "input", given.size());
    fail_input("the input {} is not optional", quote(parameters[i].name));
  }
  return groups;
}

std::optional<ValueType> type_of(const Operand& operand) {
  if (auto* const* value = std::get_if<Value*>(&operand)) return (*value)->type;
  const auto* tensor = std::get_if<Tensor>(&operand);
  return tensor ? std::optional(ValueType::of(tensor->type())) : std::nullopt;
}

bool accepts(const Parameter& parameter, DType dtype) {
  return parameter.dtypes.empty() || std::ranges::count(parameter.dtypes, dtype) > 0;
}

// An operand with its parameter.
struct Slot {
  const Parameter* parameter;
  const Operand* operand;
};

// The dtype of operands that must agree.
DType agree(std::span<const Slot> slots) {
  const Slot* first = nullptr;
  bool any_float = false, all_bool = true;
  for (const Slot& slot : slots) {
    const auto type = type_of(*slot.operand);
    if (!type) {
      const auto& values = std::get<Literal>(*slot.operand).values;
      any_float |= std::ranges::any_of(values, is_float, &Scalar::dtype);
      all_bool &= !values.empty() && std::ranges::count(values, DType::Bool, &Scalar::dtype) == std::ssize(values);
    } else if (!accepts(*slot.parameter, type->dtype)) {
      throw IllTypedError(fmt::format("the input {} is {}; expected {}", quote(slot.parameter->name), to_string(*type),
                                      join(slot.parameter->dtypes, ", ", [](DType dtype) { return name_of(dtype); })));
    } else if (!first) {
      first = &slot;
    } else if (const ValueType other = *type_of(*first->operand); other.dtype != type->dtype) {
      throw IllTypedError(fmt::format("the dtypes differ: {} is {} and {} is {}", quote(first->parameter->name),
                                      to_string(other), quote(slot.parameter->name), to_string(*type)));
    }
  }
  if (first) return type_of(*first->operand)->dtype;
  const Parameter& parameter = *slots.front().parameter;
  for (const DType dtype : {all_bool ? DType::Bool : any_float ? DType::F32 : DType::I64, DType::I64, DType::F32}) {
    if (accepts(parameter, dtype)) return dtype;
  }
  return parameter.dtypes.front();
}

void bind_inputs(const Op& op, Operands given, BoundRequest& bound) {
  const std::vector<Operands> groups = group_operands(op.inputs, std::move(given));
  std::vector<Slot> slots;
  slots.reserve(groups.size());
  bound.inputs.reserve(groups.size());
  bound.call.input_counts.reserve(groups.size());
  for (size_t i = 0; i < groups.size(); ++i) {
    bound.call.input_counts.push_back(static_cast<int>(groups[i].size()));
    for (const Operand& operand : groups[i]) slots.push_back({&op.inputs[i], &operand});
  }
  int group = -1;
  DType dtype{};
  for (const Slot& slot : slots) {
    if (slot.parameter->group < 0 || slot.parameter->group != group) {
      group = slot.parameter->group;
      std::vector<Slot> peers;
      const auto is_peer = [&](const Slot& other) { return other.parameter->group == group; };
      if (group >= 0) std::ranges::copy_if(slots, std::back_inserter(peers), is_peer);
      dtype = agree(group < 0 ? std::span(&slot, 1) : peers);
    }
    if (auto* const* value = std::get_if<Value*>(slot.operand)) {
      bound.inputs.emplace_back(*value);
    } else {
      const auto* literal = std::get_if<Literal>(slot.operand);
      bound.inputs.emplace_back(literal ? to_tensor(*literal, dtype) : std::get<Tensor>(*slot.operand));
    }
  }
}

void bind_outputs(const Op& op, std::vector<OutputName> given, BoundRequest& bound) {
  given = with_gaps_listed(op, std::move(given));
  while (given.size() > op.outputs.size() && given.back() == OutputName("")) given.pop_back();
  if (is_too_many(op.outputs, given.size())) fail_count(op.outputs, "output", given.size());
  std::vector<std::string>& names = bound.output_names;
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    const Parameter& parameter = op.outputs[i];
    const size_t before = names.size();
    for (const OutputName& entry : entries_for(op.outputs, i, given)) {
      if (const auto* list = std::get_if<std::vector<std::string>>(&entry)) {
        if (parameter.arity != Arity::List) fail_input("the output {} is one value, not a list", quote(parameter.name));
        names.insert(names.end(), list->begin(), list->end());
      } else if (!std::get<std::string>(entry).empty()) {
        names.push_back(std::get<std::string>(entry));
      }
    }
    // One name stands for all that an in-place output has, which may be nothing.
    const bool follows_input =
        parameter.in_place && (names.size() == before + 1 || !bound.call.input_counts[*parameter.in_place]);
    if (follows_input)
      names.resize(before + bound.call.input_counts[*parameter.in_place],
                   names.empty() ? "" : std::string(names.back()));
    bound.call.output_counts.push_back(static_cast<int>(names.size() - before));
    if (parameter.arity != Arity::One || names.size() > before || follows_input) continue;
    if (i >= given.size()) fail_count(op.outputs, "output", given.size());
    fail_input("the output {} is not optional", quote(parameter.name));
  }
}

}  // namespace

std::vector<OutputName> with_gaps_listed(const Op& op, std::vector<OutputName> outputs) {
  if (op.outputs.empty()) return outputs;
  const auto entries = entries_for(op.outputs, op.outputs.size() - 1, outputs);
  const auto gaps = std::ranges::count(entries, OutputName(""));
  if (gaps == 0 || gaps == std::ssize(entries)) return outputs;
  std::vector<std::string> names;
  for (const OutputName& entry : entries) {
    const auto* list = std::get_if<std::vector<std::string>>(&entry);
    std::ranges::copy(list ? std::span(*list) : std::span(&std::get<std::string>(entry), 1), std::back_inserter(names));
  }
  outputs.resize(op.outputs.size());
  outputs.back() = std::move(names);
  return outputs;
}

std::vector<Operand> with_typed_literals(const Op& op, std::vector<Operand> operands) {
  BoundRequest bound;
  bind_inputs(op, operands, bound);
  auto next = bound.inputs.begin();
  const auto take = [&](Operand& operand) {
    if (const auto* tensor = std::get_if<Tensor>(&*next++)) operand = *tensor;
  };
  for (size_t i = 0; i < operands.size(); ++i) {
    auto* list = std::get_if<Operands>(&operands[i]);
    const auto* literal = std::get_if<Literal>(&operands[i]);
    if (list ? list->empty() : literal && literal->shape == Shape{0}) {
      const bool takes_list = op.inputs[std::min(i, op.inputs.size() - 1)].arity == Arity::List;
      takes_list ? void(operands[i] = Operands()) : take(operands[i]);
    } else if (list) {
      std::ranges::for_each(*list, take);
    } else if (!is_absent(operands[i])) {
      take(operands[i]);
    }
  }
  return operands;
}

BoundRequest bind_signature(Request request) {
  if (const auto written = request.op; written->upgrade) written->upgrade(request);
  const Op& op = *request.op;
  BoundRequest bound{.call = {.op = request.op, .attributes = bind_attributes(op, request.attributes)}};
  bind_inputs(op, std::move(request.operands), bound);
  bind_outputs(op, std::move(request.outputs), bound);
  return bound;
}

}  // namespace heddle
