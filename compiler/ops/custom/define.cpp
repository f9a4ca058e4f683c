#include "compiler/ops/custom/define.h"

#include <algorithm>
#include <functional>

#include "compiler/builder/conform.h"
#include "compiler/builder/idioms.h"
#include "compiler/document/instantiate.h"
#include "compiler/ops/custom/compute/compute.h"
#include "compiler/terms/sizes.h"
#include "runtime/support/messages.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

std::vector<Values> from_body(Expansion& node, const OpSpec& spec, const Environment& environment,
                              const Registry& callees) {
  // A node that only serves an absent output may well read an absent operand.
  std::vector<std::string> wanted;
  for (size_t i = 0; i < spec.outputs.size(); ++i) {
    if (node.output_count(i) > 0) wanted.push_back(spec.outputs[i].name);
  }
  const bool wants_all = wanted.size() == spec.outputs.size();
  const Definitions defined =
      instantiate(node, callees, wants_all ? *spec.body : needed_nodes(callees, *spec.body, wanted), environment);
  std::vector<Values> outputs(spec.outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (node.output_count(i) == 0) continue;
    const Parameter& output = spec.outputs[i];
    const Data* list = output.arity == Arity::List ? defined.at(output.name).as<Data>() : nullptr;
    for (const Datum& item : list ? *list : Data()) outputs[i].push_back(*item.as<Value*>());
    if (!list) outputs[i] = {value_named(defined, {output.name, spec.output_specs[i].location})};
  }
  return outputs;
}

std::vector<Values> from_compute(Expansion& node, const OpSpec& spec, const Environment& environment) {
  std::vector<ComputeOutput> wanted;
  for (size_t i = 0; i < spec.outputs.size(); ++i) {
    const Parameter& output = spec.outputs[i];
    wanted.push_back({.name = output.name, .is_wanted = node.output_count(i) > 0});
    if (!wanted.back().is_wanted) continue;
    wanted.back().dtype = output.in_place ? node.input(*output.in_place)->dtype()
                                          : inferred_type(spec.output_specs[i], environment).dtype;
  }
  std::vector<Values> outputs;
  for (Value* value : elaborate_compute(node, spec.compute, environment, wanted)) outputs.push_back({value});
  return outputs;
}

// If it fails when compiling, the error points to `location`.
void require_at(Expansion& node, const Location& location, Term condition,
                const std::function<std::string()>& message) {
  blamed_on(location, "", [&] { node.require(condition, message); });
}

void meet_requirement(Expansion& node, const OpSpec& spec, const Expression& requirement,
                      const Environment& environment) {
  const Term holds = evaluate_truth(requirement, environment);
  // A step checks only the arithmetic that a dim may have.
  if (!as_dim(holds)) require_fixed(to_datum(holds), "this condition", requirement.location);
  require_at(node, requirement.location, holds,
             [&] { return fmt::format("{} requires {}", spec.name, to_string(requirement)); });
}

}  // namespace

void define_portable(Expansion& node, const OpSpec& spec, const Registry& callees) {
  const Environment environment = checked_operands(node, spec);
  std::vector<Values> outputs =
      spec.body ? from_body(node, spec, environment, callees) : from_compute(node, spec, environment);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (node.output_count(i) == 0) continue;
    const std::vector<ValueType> types =
        agreed_types(node, spec, i, types_of(outputs[i]), inferred_type(spec.output_specs[i], environment));
    for (auto type = types.begin(); Value*& value : outputs[i]) {
      if (value->type != *type) value = node.map(*type, elements_of(value));
      ++type;
    }
    node.set_outputs(i, outputs[i]);
  }
}

Environment checked_operands(Expansion& node, const OpSpec& spec) {
  Environment environment;
  environment.contents = [&node](Value* value) { return node.contents(value); };
  environment.builder = &node;
  for (size_t i = 0; i < spec.inputs.size(); ++i)
    environment.bind(spec.inputs[i].name, to_datum(node.list(i), spec.inputs[i].arity));
  for (const AttributeParameter& attribute : spec.attributes) {
    environment.bind(attribute.name, to_datum(node.attribute(attribute.name), attribute.type));
  }
  for (const Expression& requirement : spec.requirements) meet_requirement(node, spec, requirement, environment);
  return environment;
}

Datum to_datum(const Values& values, Arity arity) {
  return arity == Arity::List ? to_datum(values) : values.empty() ? Datum() : values[0];
}

PartialType inferred_type(const OutputSpec& output, const Environment& environment) {
  PartialType type;
  if (output.dtype) type.dtype = evaluate_dtype(*output.dtype, environment);
  if (!output.shape) return type;
  type.shape = evaluate_dims(*output.shape, environment);
  const auto message = [&] { return fmt::format("the shape {} has a negative dim", to_string(*type.shape)); };
  blamed_on(output.shape->location, "", [&] {
    for (Dim& dim : *type.shape) dim = environment.builder->at_least(dim, 0, message);
    check_shape(*type.shape);
  });
  return type;
}

std::vector<ValueType> agreed_types(Expansion& node, const OpSpec& spec, size_t output, std::vector<ValueType> types,
                                    const PartialType& inferred) {
  const std::string name = quote(spec.outputs[output].name);
  const OutputSpec& written = spec.output_specs[output];
  for (ValueType& type : types) {
    const ValueType stated = inferred.completed_by(type);
    if (stated == type) continue;
    require_at(node, (stated.shape != type.shape ? written.shape : written.dtype)->location,
               type_equality(stated, type), [&] {
                 return fmt::format("'infer' makes {} {}, but the definition makes it {}", name, to_string(stated),
                                    to_string(type));
               });
    type = stated;
  }
  const std::optional<size_t> input = spec.outputs[output].in_place;
  if (!input) return types;
  std::vector<ValueType> given = types_of(node.list(*input));
  Term is_same = Scalar::from_bool(given.size() == types.size());
  for (size_t i = 0; i < std::min(given.size(), types.size()); ++i)
    is_same = is_same & type_equality(given[i], types[i]);
  const auto show = [](const std::vector<ValueType>& list) {
    return join(list, ", ", [](const ValueType& type) { return to_string(type); });
  };
  require_at(node, written.location, is_same, [&] {
    return fmt::format("{} is in-place with {}, so it must be {}, but it is {}", name, quote(spec.inputs[*input].name),
                       show(given), show(types));
  });
  return given;
}

}  // namespace heddle
