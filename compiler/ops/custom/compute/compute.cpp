#include "compiler/ops/custom/compute/compute.h"

#include <algorithm>
#include <map>

#include "compiler/builder/idioms.h"
#include "compiler/builder/recurrence.h"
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

// The names that a statement reads, other than its own indices.
std::vector<std::string> names_read(const ComputeStatement& statement) {
  std::vector<std::string> names;
  const auto add = [&](const Expression& expression) {
    for (const Expression* name : free_names(expression)) {
      if (std::ranges::count(statement.indices, name->text, &IndexSpec::name) == 0) names.push_back(name->text);
    }
  };
  add(statement.value);
  for (const IndexSpec& index : statement.indices) std::ranges::for_each(index.bound, add);
  return names;
}

bool mentions_absent(const ComputeStatement& statement, const Environment& environment) {
  return std::ranges::any_of(names_read(statement), [&](const std::string& name) {
    const Datum* datum = environment.find(name);
    return datum && datum->is_absent();
  });
}

const ComputeOutput* output_of(const ComputeStatement& statement, std::span<const ComputeOutput> outputs) {
  const auto found = std::ranges::find(outputs, statement.name, &ComputeOutput::name);
  return found == outputs.end() ? nullptr : &*found;
}

compute::Storage storage_of(Expansion& node, const compute::Equation& equation, const ComputeOutput* output) {
  compute::Storage storage{.dtype = output && output->dtype ? output->dtype : compute::outermost_cast(equation.value)};
  if (output) storage.if_float = first_float_dtype(node.graph().inputs());
  return storage;
}

Value* add_tensor(Expansion& node, const ComputeStatement& statement, const compute::Equation& equation,
                  const compute::Storage& storage) {
  node.origin.part = "a reduction in " + quote(statement.name);
  Value* value = compute::emit(node, equation, storage);
  node.origin.part.clear();
  value->name = statement.name;
  value->producer->origin.part = quote(statement.name);
  return value;
}

Datum define(Expansion& node, const ComputeStatement& statement, compute::Scope& scope, const ComputeOutput* output) {
  if (!statement.is_tensor) return compute::resolve_known(statement, scope);
  const compute::Equation equation = compute::resolve(statement, scope);
  return add_tensor(node, statement, equation, storage_of(node, equation, output));
}

// How many statements, from the first on, are needed for none of them to read a later one. It is 0 if the first reads
// neither itself nor a later one.
size_t length_of_recurrence(std::span<const ComputeStatement> statements, const std::map<std::string, size_t>& places) {
  const size_t first = places.at(statements[0].name);
  size_t length = 0;
  for (size_t i = 0; i < std::max<size_t>(length, 1); ++i) {
    for (const std::string& name : names_read(statements[i])) {
      const auto found = places.find(name);
      if (found != places.end() && found->second >= first + i) length = std::max(length, found->second - first + 1);
    }
  }
  return length;
}

// Statements that read themselves or later ones. Their types depend on each other, so they are built again until those
// settle: first the shapes, from the tensors that have one, and then the dtypes, from bool upwards.
class RecurrentStatements {
 public:
  RecurrentStatements(Expansion& node, std::span<const ComputeStatement> statements, const compute::Scope& scope,
                      std::span<const ComputeOutput> outputs)
      : node_(node), statements_(statements), around_(scope), outputs_(outputs) {}

  // The scope that follows them.
  compute::Scope define_all() {
    const auto tensors = std::ranges::count(statements_, true, &ComputeStatement::is_tensor);
    while (std::ssize(types_) < tensors) find_shapes();
    constexpr int kMostRounds = 32;
    for (int round = 0; round < kMostRounds; ++round) {
      if (std::optional<compute::Scope> scope = try_types()) return std::move(*scope);
    }
    fail_input(statements_[0].location, "the type of {} depends on itself; put a cast around its formula",
               quote(statements_[0].name));
  }

 private:
  compute::Scope declare(Recurrences& cycles) const {
    compute::Scope scope = around_;
    for (const ComputeStatement& statement : statements_) {
      if (const auto type = types_.find(statement.name); type != types_.end()) {
        Value* value = cycles.declare(type->second);
        value->name = statement.name;
        scope.environment.bind(statement.name, value);
        scope.guessed.insert(statement.name);
      } else if (statement.is_tensor) {
        scope.untyped.insert(statement.name);
      }
    }
    return scope;
  }

  void find_shapes() {
    Recurrences cycles(node_);
    compute::Scope scope = declare(cycles);
    const size_t known = types_.size();
    std::optional<InputError> first_error;
    for (const ComputeStatement& statement : statements_) {
      try {
        blamed_on(statement.location, "", [&] {
          if (!statement.is_tensor) return scope.environment.bind(statement.name, resolve_known(statement, scope));
          types_[statement.name] = {DType::Bool, resolve_shape(statement, scope)};
        });
      } catch (const InputError& error) {
        if (!first_error) first_error = error;
      }
    }
    if (types_.size() == known) throw InputError(*first_error);
  }

  // Gives nothing if a statement turned out to have another type than the others took it to have.
  std::optional<compute::Scope> try_types() {
    Recurrences cycles(node_);
    compute::Scope scope = declare(cycles);
    const auto assumed = types_;
    std::vector<std::pair<Value*, DType>> results;
    for (const ComputeStatement& statement : statements_) {
      blamed_on(statement.location, "", [&] {
        if (!statement.is_tensor) return scope.environment.bind(statement.name, resolve_known(statement, scope));
        const auto [value, dtype] = results.emplace_back(add_state(statement, scope));
        types_[statement.name] = value->type;
        cycles.define(*scope.environment.find(statement.name)->as<Value*>(), value);
      });
    }
    if (types_ != assumed) return std::nullopt;
    blamed_on(statements_[0].location, "", [&] { cycles.finish(); });
    scope.guessed.clear();
    for (const auto& [value, dtype] : results)
      scope.environment.bind(value->name, converted(node_, cycles.resolved(value), dtype));
    return scope;
  }

  // An output of half floats is carried from step to step in f32, unless its formula rounds it. This gives the value
  // that is carried, and the dtype that is stored.
  std::pair<Value*, DType> add_state(const ComputeStatement& statement, compute::Scope& scope) {
    const compute::Equation equation = compute::resolve(statement, scope);
    const compute::Storage storage = storage_of(node_, equation, output_of(statement, outputs_));
    const std::optional<DType> stored = storage.dtype ? storage.dtype : storage.if_float;
    if (!stored || !is_half(*stored) || stored == compute::outermost_cast(equation.value)) {
      Value* value = add_tensor(node_, statement, equation, storage);
      return {value, value->dtype()};
    }
    const compute::Storage wide = storage.dtype ? compute::Storage{DType::F32} : compute::Storage{{}, DType::F32};
    Value* value = add_tensor(node_, statement, equation, wide);
    return {value, is_float(value->dtype()) ? *stored : value->dtype()};
  }

  Expansion& node_;
  std::span<const ComputeStatement> statements_;
  const compute::Scope& around_;
  std::span<const ComputeOutput> outputs_;
  std::map<std::string, ValueType> types_;
};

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
  return blamed_on(statement.location, "",
                   [&] { return define(node, statement, scope, output_of(statement, outputs)); });
}

Values elaborate_compute(Expansion& node, std::span<const ComputeStatement> statements, Environment environment,
                         std::span<const ComputeOutput> outputs) {
  compute::Scope scope = first_scope(node, std::move(environment));
  std::map<std::string, size_t> places;
  for (const ComputeStatement& statement : statements) places.emplace(statement.name, places.size());
  while (!statements.empty()) {
    const size_t length = length_of_recurrence(statements, places);
    const auto next = statements.first(std::max<size_t>(length, 1));
    statements = statements.subspan(next.size());
    try {
      if (length > 0) scope = RecurrentStatements(node, next, scope, outputs).define_all();
      if (length == 0) scope.environment.bind(next[0].name, elaborate_statement(node, next[0], scope, outputs));
    } catch (const InputError& error) {
      // What is made from an absent operand is absent, and is an error only where it is needed.
      const auto is_wanted = [&](const ComputeStatement& each) {
        return output_of(each, outputs) && output_of(each, outputs)->is_wanted;
      };
      const auto reads_absent = [&](const ComputeStatement& each) { return mentions_absent(each, scope.environment); };
      if (std::ranges::any_of(next, is_wanted) || std::ranges::none_of(next, reads_absent)) throw;
      for (const ComputeStatement& statement : next) {
        scope.failures.emplace(statement.name, error);
        scope.environment.bind(statement.name, {});
      }
    }
  }
  Values values;
  for (const ComputeOutput& output : outputs)
    values.push_back(output.is_wanted ? *scope.environment.find(output.name)->as<Value*>() : nullptr);
  return values;
}

}  // namespace heddle
