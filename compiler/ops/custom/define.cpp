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

std::vector<ComputeOutput> compute_outputs(const Expansion& node, const OpSpec& spec, const Environment& environment) {
  std::vector<ComputeOutput> outputs;
  for (size_t i = 0; i < spec.outputs.size(); ++i) {
    const Parameter& output = spec.outputs[i];
    outputs.push_back({.name = output.name, .is_wanted = node.output_count(i) > 0});
    if (!outputs.back().is_wanted || output.arity == Arity::List) continue;
    outputs.back().dtype = output.in_place ? node.input(*output.in_place)->dtype()
                                           : inferred_type(spec.output_specs[i], environment).dtype;
  }
  return outputs;
}

// Takes a body's steps for one node.
class BodyRunner {
 public:
  BodyRunner(Expansion& node, const OpSpec& spec, const Environment& environment, const Registry& callees)
      : node_(node),
        spec_(spec),
        callees_(callees),
        outputs_(compute_outputs(node, spec, environment)),
        scope_(first_scope(node, environment)) {}

  std::vector<Values> run() {
    // A step that only serves an absent output may well read an absent operand.
    std::vector<std::string> wanted;
    for (const ComputeOutput& output : outputs_) {
      if (output.is_wanted) wanted.push_back(output.name);
    }
    if (wanted.size() == outputs_.size()) {
      take(*spec_.body);
    } else {
      take(needed_steps(callees_, *spec_.body, wanted));
    }
    std::vector<Values> results;
    for (size_t i = 0; i < outputs_.size(); ++i) results.push_back(outputs_[i].is_wanted ? result(i) : Values());
    return results;
  }

 private:
  void take(const Body& body) {
    for (const BodyStep& step : body) std::visit([&](const auto& what) { take_step(what); }, step.what);
  }

  void take_step(const std::vector<NodeSpec>& nodes) {
    for (auto& [name, datum] : instantiate(node_, callees_, nodes, scope_.environment))
      scope_.environment.bind(name, std::move(datum));
  }

  void take_step(const ComputeStatement& statement) {
    scope_.environment.bind(statement.name, elaborate_statement(node_, statement, scope_, outputs_));
  }

  void take_step(const Expression& requirement) { meet_requirement(node_, spec_, requirement, scope_.environment); }

  void take_step(const BodyChoice& choice) {
    const bool holds = evaluate_condition(choice.condition, scope_.environment);
    take(holds ? choice.then : choice.otherwise);
    for (const std::string& name : names_defined(holds ? choice.otherwise : choice.then)) {
      if (!scope_.environment.find(name)) scope_.environment.bind(name, {});
    }
  }

  Values result(size_t position) const {
    const Parameter& output = spec_.outputs[position];
    const Datum& datum = *scope_.environment.find(output.name);
    const Data* list = output.arity == Arity::List ? datum.as<Data>() : nullptr;
    if (!list) return {value_named({{output.name, datum}}, {output.name, spec_.output_specs[position].location})};
    Values values;
    for (const Datum& item : *list) values.push_back(*item.as<Value*>());
    return values;
  }

  Expansion& node_;
  const OpSpec& spec_;
  const Registry& callees_;
  std::vector<ComputeOutput> outputs_;
  compute::Scope scope_;
};

std::vector<Values> from_compute(Expansion& node, const OpSpec& spec, const Environment& environment) {
  std::vector<Values> outputs;
  for (Value* value : elaborate_compute(node, spec.compute, environment, compute_outputs(node, spec, environment)))
    outputs.push_back({value});
  return outputs;
}

}  // namespace

void define_portable(Expansion& node, const OpSpec& spec, const Registry& callees) {
  const Environment environment = checked_operands(node, spec);
  std::vector<Values> outputs =
      spec.body ? BodyRunner(node, spec, environment, callees).run() : from_compute(node, spec, environment);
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
