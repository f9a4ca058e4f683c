#include "compiler/ops/custom/compute/compute.h"

#include <algorithm>

#include "compiler/ops/custom/compute/emit.h"
#include "runtime/support/messages.h"

namespace heddle {
namespace {

// A small float is only for storing, so no result takes it unasked.
std::optional<DType> first_float_dtype(const Values& inputs) {
  const auto found =
      std::ranges::find_if(inputs, [](DType dtype) { return is_float(dtype) && !is_small(dtype); }, &Value::dtype);
  return found == inputs.end() ? std::nullopt : std::optional((*found)->dtype());
}

bool mentions_absent(const ComputeStatement& statement, const Environment& environment) {
  const auto has_absent = [&](const Expression& expression) {
    return std::ranges::any_of(free_names(expression), [&](const Expression* name) {
      const Datum* datum = environment.find(name->text);
      return datum && datum->is_absent();
    });
  };
  const auto in_bound = [&](const IndexSpec& index) { return std::ranges::any_of(index.bound, has_absent); };
  return has_absent(statement.value) || std::ranges::any_of(statement.indices, in_bound);
}

Datum define(Expansion& node, const ComputeStatement& statement, compute::Scope& scope, const ComputeOutput* output) {
  if (!statement.is_tensor) return compute::resolve_known(statement, scope);
  const compute::Equation equation = compute::resolve(statement, scope);
  compute::Storage storage{.dtype = output && output->dtype ? output->dtype : compute::outermost_cast(equation.value)};
  if (output) storage.if_float = first_float_dtype(node.graph().inputs());
  Value* value = compute::emit(node, equation, storage);
  value->name = statement.name;
  return value;
}

}  // namespace

compute::Scope first_scope(const Expansion& node, Environment environment) {
  compute::Scope scope{.environment = std::move(environment)};
  for (const AttributeParameter& attribute : node.op().attributes) {
    if (attribute.type == AttributeType::F64) scope.doubles.insert(attribute.name);
  }
  return scope;
}

Datum elaborate_statement(Expansion& node, const ComputeStatement& statement, compute::Scope& scope,
                          std::span<const ComputeOutput> outputs) {
  const auto output = std::ranges::find(outputs, statement.name, &ComputeOutput::name);
  return blamed_on(statement.location, "",
                   [&] { return define(node, statement, scope, output == outputs.end() ? nullptr : &*output); });
}

Values elaborate_compute(Expansion& node, std::span<const ComputeStatement> statements, Environment environment,
                         std::span<const ComputeOutput> outputs) {
  compute::Scope scope = first_scope(node, std::move(environment));
  Values values(outputs.size());
  for (const ComputeStatement& statement : statements) {
    const auto found = std::ranges::find(outputs, statement.name, &ComputeOutput::name);
    const bool is_wanted = found != outputs.end() && found->is_wanted;
    Datum result;
    try {
      result = elaborate_statement(node, statement, scope, outputs);
    } catch (const InputError& error) {
      // What is made from an absent operand is absent, and is an error only where it is needed.
      if (is_wanted || !mentions_absent(statement, scope.environment)) throw;
      scope.failures.emplace(statement.name, error);
    }
    if (is_wanted) values[found - outputs.begin()] = *result.as<Value*>();
    scope.environment.bind(statement.name, std::move(result));
  }
  return values;
}

}  // namespace heddle
