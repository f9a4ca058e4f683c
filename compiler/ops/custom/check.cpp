#include "compiler/ops/custom/check.h"

#include <algorithm>
#include <iterator>
#include <span>

#include "compiler/document/instantiate.h"
#include "compiler/expr/evaluate.h"
#include "runtime/include/heddle/plugin.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

using Names = std::vector<std::string>;

bool contains(const Names& names, std::string_view name) { return std::ranges::find(names, name) != names.end(); }

Names given_names(const OpSpec& spec) {
  Names given;
  for (const Parameter& input : spec.inputs) given.push_back(input.name);
  for (const AttributeParameter& attribute : spec.attributes) given.push_back(attribute.name);
  return given;
}

void check_new(const std::string& name, const Names& names, const Location& location) {
  if (contains(names, name)) fail_input(location, "{} is already defined", quote(name));
}

void check_statement(const OpSpec& spec, const ComputeStatement& statement, Names& names) {
  const size_t outer = names.size();
  for (const IndexSpec& index : statement.indices) {
    for (const Expression& bound : index.bound) check_names(bound, names);
    names.push_back(index.name);
  }
  check_names(statement.value, names);
  names.resize(outer);
  names.push_back(statement.name);
  if (!statement.is_tensor && std::ranges::count(spec.outputs, statement.name, &Parameter::name) > 0) {
    fail_input(statement.location, "the output {} is a tensor; one of rank 0 is written {}[]", quote(statement.name),
               statement.name);
  }
  const auto output = std::ranges::find(spec.outputs, statement.name, &Parameter::name);
  if (output != spec.outputs.end() && output->arity == Arity::List) {
    fail_input(spec.output_specs[output - spec.outputs.begin()].location,
               "a statement defines one tensor, so 'compute' can't define the list {}", quote(statement.name));
  }
}

// Adds what the steps define to `names`. What nodes read is checked when they are instantiated.
void check_steps(const OpSpec& spec, const Body& body, bool may_define_again, Names& names) {
  for (const BodyStep& step : body) {
    if (const auto* run = step.as<std::vector<NodeSpec>>()) {
      for (const NodeSpec& node : may_define_again ? std::span<const NodeSpec>() : *run) {
        for (const std::string_view name : outputs_of(node))
          check_new(std::string(without_suffix(name)), names, node.location);
      }
      std::ranges::move(names_defined({step}), std::back_inserter(names));
    } else if (const auto* statement = step.as<ComputeStatement>()) {
      if (!may_define_again) check_new(statement->name, names, statement->location);
      check_statement(spec, *statement, names);
    } else if (const auto* choice = step.as<BodyChoice>()) {
      check_names(choice->condition, names);
      Names others = names;
      check_steps(spec, choice->then, true, names);
      check_steps(spec, choice->otherwise, true, others);
      std::ranges::move(names_defined(choice->otherwise), std::back_inserter(names));
    } else {
      check_names(*step.as<Expression>(), names);
    }
  }
}

void check_compute(const OpSpec& spec, Names names) {
  // In a recurrence, a statement reads a tensor that is defined later.
  Names visible = names;
  for (const ComputeStatement& statement : spec.compute) {
    check_new(statement.name, names, statement.location);
    names.push_back(statement.name);
    if (statement.is_tensor) visible.push_back(statement.name);
  }
  for (const ComputeStatement& statement : spec.compute) check_statement(spec, statement, visible);
  for (size_t i = 0; i < spec.outputs.size(); ++i) {
    const std::string& name = spec.outputs[i].name;
    if (!contains(names, name))
      fail_input(spec.output_specs[i].location, "no statement defines the output {}", quote(name));
  }
}

void check_kernel(const OpSpec& spec, Names names) {
  for (const Parameter& output : spec.outputs) names.push_back(output.name);
  for (const auto* list : {&spec.kernel->grid, &spec.kernel->block, &spec.kernel->arguments}) {
    for (const Expression& expression : *list) check_names(expression, names);
  }
  if (spec.kernel->shared) check_names(*spec.kernel->shared, names);
}

void check_output(const OpSpec& spec, size_t position, const Names& given) {
  const Parameter& output = spec.outputs[position];
  const auto& [shape, dtype, location] = spec.output_specs[position];
  if (shape) check_names(*shape, given);
  if (dtype) check_names(*dtype, given);
  const bool is_list = output.arity == Arity::List;
  if (is_list && !output.in_place) fail_input(location, "the list output {} must be in-place", quote(output.name));
  if (output.in_place && is_list != (spec.inputs[*output.in_place].arity == Arity::List)) {
    fail_input(location, "{} is in-place with {}, so both must be lists or neither", quote(output.name),
               quote(spec.inputs[*output.in_place].name));
  }
  const bool has_shape = shape || (spec.plugin && spec.plugin->shapes);
  const bool has_dtype = dtype || (spec.plugin && spec.plugin->dtypes);
  if (spec.is_portable() || (has_shape && has_dtype) || default_source(spec, position)) return;
  fail_input(location, "nothing gives the {} of the output {}; state it in 'infer'", has_shape ? "dtype" : "shape",
             quote(output.name));
}

}  // namespace

std::optional<size_t> default_source(const OpSpec& spec, size_t output) {
  if (spec.outputs[output].in_place) return spec.outputs[output].in_place;
  const bool is_sole = spec.inputs.size() == 1 && spec.outputs.size() == 1 && spec.inputs[0].arity != Arity::List;
  return is_sole ? std::optional<size_t>(0) : std::nullopt;
}

void check_body(const OpSpec& spec) {
  Names names = given_names(spec);
  check_steps(spec, *spec.body, false, names);
  for (size_t i = 0; i < spec.outputs.size(); ++i) {
    if (contains(names, spec.outputs[i].name)) continue;
    fail_input(spec.output_specs[i].location, "no node of the body defines the output {}", quote(spec.outputs[i].name));
  }
}

void check_definition(const OpSpec& spec) {
  const Names given = given_names(spec);
  for (const Expression& requirement : spec.requirements) check_names(requirement, given);
  for (size_t i = 0; i < spec.outputs.size(); ++i) check_output(spec, i, given);
  if (!spec.compute.empty()) check_compute(spec, given);
  if (spec.body) check_body(spec);
  if (spec.kernel) check_kernel(spec, given);
}

}  // namespace heddle
