#include "compiler/ops/custom/compute/formula.h"

#include <algorithm>
#include <utility>

#include "compiler/builder/builder.h"
#include "compiler/builder/idioms.h"
#include "compiler/expr/numbers.h"
#include "compiler/terms/sizes.h"
#include "runtime/support/messages.h"
#include "runtime/support/text.h"

namespace heddle::compute {
namespace {

using Syntax = Expression::Kind;
using Kind = Formula::Kind;

constexpr std::string_view kEllipsis = "...";

bool is_known(const Formula& formula) { return formula.kind == Kind::Known; }
bool is_number(const Datum& datum) { return datum.is_number(); }

bool mentions(const Expression& expression, std::string_view name) {
  return std::ranges::count(free_names(expression), name, &Expression::text) > 0;
}

bool is_in_bounds(std::span<const IndexSpec> indices, std::string_view name) {
  return std::ranges::any_of(
      indices, [&](const IndexSpec& index) { return !index.bound.empty() && mentions(index.bound[0], name); });
}

// Whether an index is used where only a value known when compiling will do, as n is in xs[n][i] and dim(x, n).
bool must_unroll(const Expression& expression, std::string_view name) {
  if (expression.kind == Syntax::Slice || (expression.kind == Syntax::Call && is_query(expression.function))) {
    return mentions(expression, name);
  }
  if (expression.kind == Syntax::Subscript && mentions(expression.operands[0], name)) return true;
  if (is_in_bounds(expression.indices, name)) return true;
  if (std::ranges::count(expression.indices, name, &IndexSpec::name) > 0) return false;
  return std::ranges::any_of(expression.operands,
                             [&](const Expression& operand) { return must_unroll(operand, name); });
}

std::optional<DType> real_of(DType dtype) { return is_float(dtype) ? std::optional(widened(dtype)) : std::nullopt; }

class Resolver {
 public:
  explicit Resolver(Scope& scope) : scope_(scope), builder_(*scope.environment.builder) {}
  ~Resolver() {
    scope_.environment.builder = &builder_;
    while (!bindings_.empty()) pop();
  }

  Equation equation(const ComputeStatement& statement) {
    Equation equation;
    for (const IndexSpec& index : statement.indices) equation.variables.push_back(declare(index));
    equation.value = number(statement.value);
    for (Variable& variable : variables_) equation.extents.push_back(extents_of(variable));
    return equation;
  }

  Dims shape(const ComputeStatement& statement) {
    for (const IndexSpec& index : statement.indices) declare(index);
    number(statement.value);
    Dims shape;
    for (size_t i = 0; i < statement.indices.size(); ++i) shape = joined(shape, extents_of(variables_[i]));
    return shape;
  }

  // For what must be known when compiling.
  Formula known(const Expression& expression) {
    for (const Expression* name : scope_.untyped.empty() ? std::vector<const Expression*>() : free_names(expression)) {
      if (!scope_.untyped.contains(name->text)) continue;
      fail_input(name->location, "inside its own recurrence, {} can only be subscripted; take its dims from an input",
                 quote(name->text));
    }
    check_known(expression);
    const bool is_double = expression.kind == Syntax::Name && scope_.doubles.contains(expression.text);
    return {.source = &expression,
            .known = evaluate(expression, scope_.environment),
            .real = is_double ? std::optional(DType::F64) : std::nullopt};
  }

  Formula formula(const Expression& expression) {
    if (++size_ > kMaxFormulaSize)
      fail_input(expression.location, "this unrolls to more than {} terms", kMaxFormulaSize);
    switch (expression.kind) {
      case Syntax::Name: return name(expression);
      case Syntax::Operation: return operation(expression);
      case Syntax::Call: return call(expression);
      case Syntax::Cast: return cast(expression);
      case Syntax::Subscript: return subscript(expression);
      case Syntax::Reduction: return reduction(expression);
      case Syntax::Number:
      case Syntax::Text:
      case Syntax::List:
      case Syntax::Ellipsis:
      case Syntax::Slice:
      case Syntax::Omitted: return known(expression);
    }
    HEDDLE_UNREACHABLE();
  }

 private:
  // An axis that an index subscripts alone, on a side of a select that only some sizes choose.
  struct Claim {
    Term guard;
    Dim extent;
    Location location;
  };
  struct Variable {
    const IndexSpec* spec;
    std::optional<Dims> extents;
    Location source;  // The subscript that gave them.
    std::vector<Claim> claims;
  };
  // An index in scope. One that is unrolled has no variable, and its value is in the environment.
  struct Binding {
    std::string_view name;
    std::optional<int> variable;
  };

  std::optional<int> variable_named(std::string_view name) const {
    const auto found = std::ranges::find(bindings_.rbegin(), bindings_.rend(), name, &Binding::name);
    return found == bindings_.rend() ? std::nullopt : found->variable;
  }

  void pop() {
    if (!bindings_.back().variable) scope_.environment.unbind();
    bindings_.pop_back();
  }

  void check_known(const Expression& expression) const {
    for (const Expression* name : free_names(expression)) {
      if (!variable_named(name->text)) continue;
      fail_input(name->location, "the index {} isn't known when compiling, which it must be here", quote(name->text));
    }
  }

  // Resolves what counts only where a known condition holds. With fixed dims, only that side would be resolved at all.
  template <class Resolve>
  Formula guarded(const Formula& condition, bool holds, Resolve resolve) {
    const auto* ranged = is_known(condition) ? condition.known.as<Ranged>() : nullptr;
    const std::optional<Dim> truth = ranged ? as_dim(heddle::cast(ranged->term, DType::Bool)) : std::nullopt;
    if (!truth) return resolve();
    const Term before = std::exchange(guard_, guard_ & (holds ? ne(*truth, 0) : eq(*truth, 0)));
    Builder* const builder = std::exchange(scope_.environment.builder, nullptr);
    Formula result = resolve();
    guard_ = before;
    scope_.environment.builder = builder;
    return result;
  }

  Dim bound_of(const IndexSpec& index) const {
    check_known(index.bound[0]);
    const Dim bound = evaluate_dim(index.bound[0], scope_.environment);
    const auto message = [&] {
      return fmt::format("the bound of {} is {}, which is negative", quote(index.name), bound);
    };
    if (is_certain(guard_)) return blamed_on(index.location, "", [&] { return builder_.at_least(bound, 0, message); });
    blamed_on(index.location, "", [&] { builder_.require(~guard_ | le(0, bound), message); });
    return maximum(bound, 0);
  }

  int declare(const IndexSpec& index) {
    Variable variable{.spec = &index};
    if (index.is_ellipsis()) variable.extents = Dims();
    if (!index.bound.empty()) variable.extents = Dims{bound_of(index)};
    variables_.push_back(std::move(variable));
    bindings_.push_back({index.name, static_cast<int>(variables_.size()) - 1});
    return *bindings_.back().variable;
  }

  [[noreturn]] void fail_kind(const Formula& formula, std::string_view expected) const {
    const Expression& source = *formula.source;
    if (!is_known(formula)) fail_input(source.location, "expected {}, found a number", expected);
    if (source.kind == Syntax::Name && formula.known.is_absent()) {
      if (const auto failure = scope_.failures.find(source.text); failure != scope_.failures.end()) {
        throw InputError(failure->second);
      }
      fail_input(source.location, "{} is absent; write select(present({}), ...) around its use", quote(source.text),
                 source.text);
    }
    fail_input(source.location, "expected {}, found {}{}", expected, describe(formula.known),
               formula.known.as<Value*>() ? fmt::format("; read it as {}[...]", to_string(source)) : "");
  }

  Formula checked_number(Formula formula) const {
    if (is_known(formula) && !is_number(formula.known)) fail_kind(formula, "a number");
    return formula;
  }
  Formula number(const Expression& expression) { return checked_number(formula(expression)); }

  static Formula folded(const Expression& source, Datum number, std::optional<DType> real = {}) {
    if (!is_float(number.as<Scalar>() ? number.as<Scalar>()->dtype() : to_term(number).dtype())) real.reset();
    return {.source = &source, .known = std::move(number), .real = real};
  }

  Formula name(const Expression& expression) {
    const std::optional<int> variable = variable_named(expression.text);
    return variable ? Formula{.kind = Kind::Index, .source = &expression, .variables = {*variable}} : known(expression);
  }

  // `and` and `or` look no further than a known left side that decides them.
  Formula logical(const Expression& expression) {
    const bool decisive = expression.op == Operator::Or;
    Formula left = number(expression.operands[0]);
    if (is_known(left) && expr::is_always(left.known, decisive)) return folded(expression, Scalar::from_bool(decisive));
    Formula right = guarded(left, !decisive, [&] { return number(expression.operands[1]); });
    if (is_known(left) && is_known(right))
      return folded(expression, expr::compute(expression.op, left.known, right.known, expression.location));
    Formula result{.kind = Kind::Operation, .source = &expression};
    for (Formula* side : {&left, &right}) result.operands.push_back(std::move(*side));
    return result;
  }

  Formula operation(const Expression& expression) {
    const Operator op = expression.op;
    if (op == Operator::And || op == Operator::Or) return logical(expression);
    Formula result{.kind = Kind::Operation, .source = &expression};
    for (const Expression& operand : expression.operands) result.operands.push_back(formula(operand));
    std::vector<Formula>& operands = result.operands;
    if (!is_comparison(op) && op != Operator::Not) result.real = widest_real(operands);
    const Datum &a = operands.front().known, &b = operands.back().known;
    if (is_number(a) && is_number(b) && op != Operator::In) {
      const Location& at = expression.location;
      return folded(expression, operands.size() == 1 ? expr::compute(op, a, at) : expr::compute(op, a, b, at),
                    result.real);
    }
    const auto is_tensor = [](const Formula& operand) { return operand.known.as<Value*>() != nullptr; };
    if (std::ranges::all_of(operands, is_known) && std::ranges::none_of(operands, is_tensor)) return known(expression);
    if (op == Operator::In) {
      const Formula list = std::move(operands.back());
      if (!is_known(list) || !list.known.as<Data>()) fail_kind(list, "a list");
      operands.pop_back();
      for (const Datum& item : *list.known.as<Data>()) operands.push_back({.source = list.source, .known = item});
    }
    for (Formula& operand : operands) operand = checked_number(std::move(operand));
    return result;
  }

  // For a select whose condition is not a constant. False if sizes choose between lists, or other such known values.
  bool add_sides(Formula& select) {
    for (const bool holds : {true, false}) {
      const Expression& written = select.source->operands[holds ? 1 : 2];
      Formula side = guarded(select.operands[0], holds, [&] { return formula(written); });
      const bool is_other = is_known(side) && !is_number(side.known) && !side.known.is_absent();
      if (is_other && is_known(select.operands[0])) return false;
      select.operands.push_back(checked_number(std::move(side)));
    }
    return true;
  }

  Formula call(const Expression& expression) {
    const Function function = expression.function;
    if (is_query(function) || function == Function::Scratch || function == Function::TensorMap)
      return known(expression);
    Formula result{.kind = Kind::Call, .source = &expression};
    result.operands.push_back(number(expression.operands[0]));
    if (function != Function::Select) {
      for (const Expression& operand : std::span(expression.operands).subspan(1))
        result.operands.push_back(number(operand));
    } else if (const auto* holds = result.operands[0].known.as<Scalar>()) {
      return formula(expression.operands[holds->as_bool() ? 1 : 2]);
    } else if (!add_sides(result)) {
      return known(expression);
    }
    const auto values = std::span(result.operands).subspan(function == Function::Select ? 1 : 0);
    if (function != Function::IsNan) result.real = widest_real(values);
    if (!std::ranges::all_of(result.operands, is_known)) return result;
    Data numbers;
    for (const Formula& operand : result.operands) numbers.push_back(operand.known);
    return folded(expression, expr::compute(function, numbers, expression.location), result.real);
  }

  Formula cast(const Expression& expression) {
    Formula result{.kind = Kind::Cast, .source = &expression, .real = real_of(expression.dtype)};
    result.operands.push_back(number(expression.operands[0]));
    if (!is_known(result.operands[0])) return result;
    return folded(expression, expr::convert(result.operands[0].known, expression.dtype), result.real);
  }

  static std::string clash(const Variable& variable, const Dims& extents) {
    if (variable.spec->is_ellipsis()) {
      return fmt::format("'...' is {} here, which doesn't broadcast with {}", to_string(extents),
                         to_string(*variable.extents));
    }
    return fmt::format("the index {} runs over {} here, but over {} before", quote(variable.spec->name), extents[0],
                       variable.extents->front());
  }

  // An index, or `...`, is the whole subscript of these axes.
  void constrain(Variable& variable, const Dims& extents, const Location& location) {
    Dims both = extents;
    const auto message = [&] { return clash(variable, extents); };
    try {
      if (variable.spec->is_ellipsis()) {
        both = builder_.broadcast(*variable.extents, extents);
      } else if (variable.extents) {
        both = {builder_.agree(variable.extents->front(), extents[0], message)};
      }
    } catch (const InputError&) {
      InputError error(message(), location);
      error.notes.push_back({variable.source, "it takes its range here"});
      throw InputError(std::move(error));
    }
    if (both != variable.extents) variable.source = location;
    variable.extents = both;
  }

  // An index has one range at every size. If only claims give it one, they must all agree.
  void settle_claims(Variable& variable) {
    const bool has_range = variable.extents.has_value();
    for (const auto& [guard, extent, location] : variable.claims) {
      if (!has_range) constrain(variable, {extent}, location);
      blamed_on(location, "", [&] {
        if (has_range)
          builder_.require(~guard | eq(variable.extents->front(), extent), [&] { return clash(variable, {extent}); });
      });
    }
  }

  Dims extents_of(Variable& variable) {
    settle_claims(variable);
    if (!variable.extents) {
      fail_input(variable.spec->location, "nothing gives {} a range; use it alone as a subscript, or write {} < N",
                 quote(variable.spec->name), variable.spec->name);
    }
    return *variable.extents;
  }

  // For an Index that is a whole subscript.
  void span_axis(Formula& index, Dim extent, const Location& location) {
    Variable& variable = variables_[index.variables[0]];
    index.spans_axis = variable.spec->bound.empty();
    if (!index.spans_axis) return;
    if (is_certain(guard_)) return constrain(variable, {extent}, location);
    variable.claims.push_back({guard_, extent, location});
  }

  Formula ellipsis(const Expression& expression, const Dims& extents) {
    Formula result{.kind = Kind::Index, .source = &expression};
    if (const std::optional<int> variable = variable_named(kEllipsis)) {
      result.variables = {*variable};
      constrain(variables_[*variable], extents, expression.location);
    } else if (!extents.empty()) {
      fail_input(expression.location, "'...' stands for {} here, so it must also be on the left or be reduced",
                 to_string(extents));
    }
    return result;
  }

  Formula subscript(const Expression& expression) {
    const Expression& tensor_name = expression.operands[0];
    if (tensor_name.kind == Syntax::Name && scope_.untyped.contains(tensor_name.text)) {
      for (const Expression& written : std::span(expression.operands).subspan(1)) {
        if (written.kind != Syntax::Ellipsis) number(written);
      }
      return {.kind = Kind::Read, .source = &expression};
    }
    const Formula base = formula(expression.operands[0]);
    const auto* list = base.known.as<Data>();
    const auto* tensor = base.known.as<Value*>();
    if (!is_known(base) || (!list && !tensor)) fail_kind(base, "a tensor or a list");
    const std::span<const Expression> subscripts = std::span(expression.operands).subspan(1);
    if (list && (subscripts.size() != 1 || !std::ranges::all_of(*list, is_number))) return known(expression);

    Formula read{.kind = Kind::Read, .source = &expression, .known = base.known};
    if (tensor) read.real = real_of((*tensor)->dtype());
    const Dims shape = shape_read(read);
    const bool has_ellipsis = std::ranges::count(subscripts, Syntax::Ellipsis, &Expression::kind) > 0;
    const size_t named = subscripts.size() - (has_ellipsis ? 1 : 0);
    if (named > shape.size() || (named < shape.size() && !has_ellipsis)) {
      const std::string name = to_string(*base.source);
      fail_input(base.source->location, "{} {}, so it takes {}; found {}", name,
                 scope_.guessed.contains(name) ? "has the shape " + to_string(shape) : "is " + to_string(base.known),
                 plural(shape.size(), "subscript"), named);
    }
    for (auto axis = shape.begin(); const Expression& written : subscripts) {
      const bool is_ellipsis = written.kind == Syntax::Ellipsis;
      const Dims extents(axis, axis + (is_ellipsis ? std::ssize(shape) - named : 1));
      axis += std::ssize(extents);
      Formula& subscript = read.operands.emplace_back(is_ellipsis ? ellipsis(written, extents) : number(written));
      if (!is_ellipsis && subscript.kind == Kind::Index) span_axis(subscript, extents[0], written.location);
    }
    return list && read.operands[0].known.as<Scalar>() ? known(expression) : read;
  }

  // Adds a Loop to the reduction for each point of the unrolled indices from `position` on.
  void unroll(Formula& reduction, size_t position, std::vector<const IndexSpec*>& kept) {
    const Expression& source = *reduction.source;
    if (position == source.indices.size()) {
      Formula loop{.kind = Kind::Loop, .source = &source};
      for (const IndexSpec* index : kept) loop.variables.push_back(declare(*index));
      loop.real = loop.operands.emplace_back(number(source.operands[0])).real;
      for (size_t i = 0; i < kept.size(); ++i) pop();
      return reduction.operands.push_back(std::move(loop));
    }
    const IndexSpec& index = source.indices[position];
    const auto later = std::span(source.indices).subspan(position + 1);
    if (!must_unroll(source.operands[0], index.name) && !is_in_bounds(later, index.name)) {
      kept.push_back(&index);
      unroll(reduction, position + 1, kept);
      return kept.pop_back();
    }
    if (index.bound.empty()) {
      fail_input(index.location, "{0} must be known when compiling, so it needs a bound: {1} < N", quote(index.name),
                 index.name);
    }
    const Dim bound = bound_of(index);
    require_fixed(to_datum(bound), fmt::format("the bound of {}", quote(index.name)), index.location);
    for (int64_t step = 0; step < bound.fixed(); ++step) {
      if (++size_ > kMaxFormulaSize) fail_input(index.location, "this unrolls to more than {} terms", kMaxFormulaSize);
      scope_.environment.bind(index.name, Scalar::from_int(step));
      bindings_.push_back({index.name});
      unroll(reduction, position + 1, kept);
      pop();
    }
  }

  Formula reduction(const Expression& expression) {
    const bool gives_position = expression.reducer == Reducer::ArgMax || expression.reducer == Reducer::ArgMin;
    if (gives_position && expression.indices.size() != 1) {
      fail_input(expression.location, "{} takes one index, found {}", name_of(expression.reducer),
                 expression.indices.size());
    }
    Formula result{.kind = Kind::Reduction, .source = &expression};
    std::vector<const IndexSpec*> kept;
    unroll(result, 0, kept);
    if (!gives_position) result.real = widest_real(result.operands);
    return result;
  }

  Scope& scope_;
  Builder& builder_;
  Term guard_ = always();  // The sizes at which the part that is being resolved counts.
  std::vector<Variable> variables_;
  std::vector<Binding> bindings_;
  int64_t size_ = 0;
};

}  // namespace

Equation resolve(const ComputeStatement& statement, Scope& scope) { return Resolver(scope).equation(statement); }

Dims resolve_shape(const ComputeStatement& statement, Scope& scope) { return Resolver(scope).shape(statement); }

Datum resolve_known(const ComputeStatement& statement, Scope& scope) {
  Datum datum = evaluate(statement.value, scope.environment);
  if (is_number(datum) && Resolver(scope).formula(statement.value).real == DType::F64)
    scope.doubles.insert(statement.name);
  return datum;
}

std::optional<DType> widest_real(std::span<const Formula> formulas) {
  std::optional<DType> real;
  for (const Formula& formula : formulas) {
    if (formula.real && (!real || bits_of(*formula.real) > bits_of(*real))) real = formula.real;
  }
  return real;
}

std::optional<DType> outermost_cast(const Formula& formula) {
  return formula.source->kind == Syntax::Cast ? std::optional(formula.source->dtype) : std::nullopt;
}

Dims shape_read(const Formula& read) {
  const auto* tensor = read.known.as<Value*>();
  return tensor ? (*tensor)->shape() : Dims{std::ssize(*read.known.as<Data>())};
}

}  // namespace heddle::compute
