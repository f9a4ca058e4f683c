#include "compiler/expr/evaluate.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "compiler/builder/builder.h"
#include "compiler/expr/arithmetic.h"
#include "compiler/expr/numbers.h"
#include "compiler/terms/sizes.h"
#include "runtime/support/messages.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

using Kind = Expression::Kind;

// Operations and items of lists, together. It bounds both the time and the memory that an expression can take.
constexpr int64_t kMaxSteps = 4'000'000;

int64_t count_items(const Datum& datum) {
  int64_t count = 1;
  if (const auto* list = datum.as<Data>()) {
    for (const Datum& item : *list) count += count_items(item);
  }
  return count;
}

int depth_of(const Datum& datum) {
  int depth = 0;
  if (const auto* list = datum.as<Data>()) {
    for (const Datum& item : *list) depth = std::max(depth, depth_of(item));
    ++depth;
  }
  return depth;
}

Datum datum_of(Dim dim) { return dim.is_fixed() ? Datum(Scalar::from_int(dim.fixed())) : Ranged{dim}; }

Datum list_of(const Dims& shape) {
  Data dims;
  for (const Dim dim : shape) dims.push_back(datum_of(dim));
  return dims;
}

[[noreturn]] void fail_unknown_name(const Expression& name, const std::vector<std::string>& known) {
  if (name.text == "True" || name.text == "False") {
    fail_input(name.location, "unknown name '{}'; did you mean '{}'?", name.text, name.text == "True");
  }
  fail_input(name.location, "unknown name {}{}", quote(name.text), suggestion(name.text, known));
}

[[noreturn]] void fail_kind(const Expression& expression, std::string_view expected, const Datum& found) {
  const bool named = expression.kind == Kind::Name;
  if (named && found.is_absent()) {
    fail_input(expression.location, "expected {}, but {} is absent", expected, quote(expression.text));
  }
  fail_input(expression.location, "expected {}, found {}", expected, describe(found));
}

class Evaluator {
 public:
  explicit Evaluator(const Environment& environment) : environment_(environment), builder_(environment.builder) {}

  Datum datum(const Expression& expression) {
    spend(1, expression);
    switch (expression.kind) {
      case Kind::Number: return expression.number;
      case Kind::Text: return expression.text;
      case Kind::Name: return name(expression);
      case Kind::List: return list(expression);
      case Kind::Ellipsis: fail_input(expression.location, "'...' is only for a tensor's subscripts");
      case Kind::Operation: return operation(expression);
      case Kind::Call: return is_query(expression.function) ? query(expression) : arithmetic(expression);
      case Kind::Cast: return expr::convert(number(expression.operands[0]), expression.dtype);
      case Kind::Subscript: return subscript(expression);
      case Kind::Slice: return slice(expression);
      case Kind::Omitted: return {};
      case Kind::Reduction: return reduction(expression);
    }
    HEDDLE_UNREACHABLE();
  }

  // A bool, which may be ranged.
  Datum condition(const Expression& expression) {
    return expr::convert(number(expression, "a condition"), DType::Bool);
  }

  Dim dim(const Expression& expression) {
    const Datum found = datum(expression);
    if (const std::optional<Dim> whole = whole_number(found, expression)) return *whole;
    fail_kind(expression, "an integer", found);
  }

  int64_t integer(const Expression& expression) {
    const Dim found = dim(expression);
    require_fixed(datum_of(found), "this number", expression.location);
    return found.fixed();
  }

  Dims dims(const Expression& expression) {
    const Data items = get<Data>(expression, "a list of integers");
    Dims shape;
    for (const Datum& item : items) {
      const std::optional<Dim> whole = whole_number(item, expression);
      if (!whole) fail_kind(expression, "a list of integers", items);
      shape.push_back(*whole);
    }
    return shape;
  }

 private:
  // A whole float serves as an integer, since floor() and `/` give floats.
  static std::optional<int64_t> as_integer(const Datum& datum) {
    const auto* number = datum.as<Scalar>();
    if (!number) return std::nullopt;
    const double real = number->as_float();
    if (is_float(number->dtype()) && !(real == std::floor(real) && std::fabs(real) < 0x1p63)) return std::nullopt;
    if (number->dtype() == DType::U64 && number->as_int() < 0) return std::nullopt;
    return number->as_int();
  }

  std::optional<Dim> whole_number(const Datum& datum, const Expression& source) const {
    if (!datum.as<Ranged>()) return as_integer(datum);
    const Term term = to_term(datum);
    const auto rounded = [&](ScalarOp op) {
      return as_dim(is_float(term.dtype()) ? cast(apply(op, term), DType::I64) : term);
    };
    const std::optional<Dim> down = rounded(ScalarOp::Floor), up = rounded(ScalarOp::Ceil);
    if (!down || !up) {
      throw NotStaticError(
          fmt::format("{} is not arithmetic that a length may have{}", to_string(datum), how_to_fix(sizes_in(term))),
          source.location);
    }
    if (same(*down, *up)) return down;
    if (!builder_) return std::nullopt;
    builder_->require(eq(*down, *up), [&] { return fmt::format("{} is not an integer", to_string(source)); });
    return down;
  }

  // For what counts only where `guard` holds. If that depends on sizes, nothing may be required for its sake.
  template <class Evaluate>
  Datum guarded(const Datum& guard, Evaluate evaluate) {
    Builder* const before = std::exchange(builder_, guard.as<Ranged>() ? nullptr : builder_);
    Datum result = evaluate();
    builder_ = before;
    return result;
  }

  void spend(int64_t steps, const Expression& expression) {
    steps_ += steps;
    if (steps_ > kMaxSteps) fail_input(expression.location, "evaluating this takes more than {} steps", kMaxSteps);
  }

  template <class T>
  T get(const Expression& expression, std::string_view expected) {
    Datum found = datum(expression);
    if (!found.as<T>()) fail_kind(expression, expected, found);
    return std::get<T>(std::move(found));
  }

  Datum number(const Expression& expression, std::string_view expected = "a number") {
    Datum found = datum(expression);
    if (!found.is_number()) fail_kind(expression, expected, found);
    return found;
  }

  Datum name(const Expression& expression) {
    for (size_t i = indices_.size(); i-- > 0;) {
      if (indices_[i].first == expression.text) return Scalar::from_int(indices_[i].second);
    }
    if (const Datum* bound = environment_.find(expression.text)) {
      spend(count_items(*bound), expression);
      return *bound;
    }
    if (const std::optional<DType> dtype = parse_dtype(expression.text)) return *dtype;
    fail_unknown_name(expression, environment_.names());
  }

  Datum list(const Expression& expression) {
    Data items;
    for (const Expression& item : expression.operands) items.push_back(datum(item));
    Datum whole = std::move(items);
    if (depth_of(whole) > kMaxRank) fail_input(expression.location, "lists nest at most {} deep", kMaxRank);
    return whole;
  }

  Datum logical(const Expression& expression) {
    Datum left = condition(expression.operands[0]);
    if (expr::is_always(left, expression.op == Operator::Or)) return left;
    const Datum right = guarded(left, [&] { return condition(expression.operands[1]); });
    return expr::compute(expression.op, left, right, expression.location);
  }

  Datum membership(const Datum& wanted, const Expression& list) {
    Datum any = Scalar::from_bool(false);
    for (const Datum& item : get<Data>(list, "a list"))
      any = expr::compute(Operator::Or, any, equality(wanted, item), {});
    return any;
  }

  Datum operation(const Expression& expression) {
    const Operator op = expression.op;
    const Expression &left = expression.operands.front(), &right = expression.operands.back();
    if (op == Operator::Not) return expr::compute(op, condition(left), expression.location);
    if (op == Operator::And || op == Operator::Or) return logical(expression);
    if (expression.operands.size() == 1) return expr::compute(op, number(left), expression.location);
    Datum a = datum(left);
    if (op == Operator::In) return membership(a, right);
    const Datum b = datum(right);
    if (a.is_number() && b.is_number()) return expr::compute(op, a, b, expression.location);
    if (op == Operator::Equal || op == Operator::NotEqual) {
      check_comparable(expression, a, b);
      return op == Operator::Equal ? equality(a, b) : expr::compute(Operator::Not, equality(a, b), {});
    }
    if (op == Operator::Add && a.as<Data>() && b.as<Data>()) {
      Data& items = std::get<Data>(a);
      items.insert(items.end(), b.as<Data>()->begin(), b.as<Data>()->end());
      return a;
    }
    if (op == Operator::Multiply && a.as<Data>() && b.is_number()) {
      require_fixed(b, "the length of a list", right.location);
      if (const std::optional<int64_t> times = as_integer(b)) return repeat(expression, a, *times);
    }
    fail_input(expression.location, "'{}' can't take {} and {}", name_of(op), describe(a), describe(b));
  }

  // `eps == 0.5`, of a tensor, would be quietly false.
  static void check_comparable(const Expression& expression, const Datum& a, const Datum& b) {
    if (a.is_absent() || b.is_absent() || !a.as<Value*>() == !b.as<Value*>()) return;
    fail_input(expression.location, "'{}' can't compare {} with {}; scalar() and values() give a constant's contents",
               name_of(expression.op), describe(a), describe(b));
  }

  Data repeat(const Expression& expression, const Datum& list, int64_t times) {
    const Data& items = *list.as<Data>();
    Data repeated;
    for (; times > 0; --times) {
      spend(count_items(list), expression);
      repeated.insert(repeated.end(), items.begin(), items.end());
    }
    return repeated;
  }

  // Resolves a position that may count from the end.
  template <class Owner>
  size_t position(const Expression& expression, const Owner& owner, int64_t size, std::string_view noun) {
    const int64_t at = integer(expression);
    if (at < -size || at >= size) fail_input(expression.location, "{} has no {} {}", to_string(owner), noun, at);
    return at < 0 ? at + size : at;
  }

  Datum subscript(const Expression& expression) {
    const Datum base = datum(expression.operands[0]);
    if (base.as<Value*>()) {
      fail_input(expression.location, "a tensor's elements aren't known when compiling; values() gives a constant's");
    }
    const auto* items = base.as<Data>();
    if (!items) fail_kind(expression.operands[0], "a list", base);
    if (expression.operands.size() != 2) {
      fail_input(expression.location, "a list takes 1 subscript, found {}", expression.operands.size() - 1);
    }
    return (*items)[position(expression.operands[1], base, items->size(), "item")];
  }

  Datum slice(const Expression& expression) {
    const Data items = get<Data>(expression.operands[0], "a list");
    const auto given = [&](int part) { return expression.operands[part].kind != Kind::Omitted; };
    const int64_t size = std::ssize(items);
    const int64_t step = given(3) ? std::clamp(integer(expression.operands[3]), -size - 1, size + 1) : 1;
    if (step == 0) fail_input(expression.operands[3].location, "a slice's step can't be 0");
    const int64_t low = step > 0 ? 0 : -1, high = low + size;
    const auto end_point = [&](int part, int64_t fallback) {
      if (!given(part)) return fallback;
      const int64_t at = integer(expression.operands[part]);
      return std::clamp(at < 0 ? at + size : at, low, high);
    };
    const int64_t start = end_point(1, step > 0 ? low : high), stop = end_point(2, step > 0 ? high : low);
    Data taken;
    for (int64_t i = start; step > 0 ? i < stop : i > stop; i += step) taken.push_back(items[i]);
    return taken;
  }

  ValueType type(const Expression& expression) {
    const Datum found = datum(expression);
    if (const auto* value = found.as<Value*>()) return (*value)->type;
    if (const auto* tensor = found.as<Tensor>()) return ValueType::of(tensor->type());
    fail_kind(expression, "a tensor", found);
  }

  static bool follows_from_sizes(const Value& value) {
    return !value.elements.empty() && std::ranges::count(value.elements, Term()) == 0;
  }

  Data elements(const Expression& call) {
    const Expression& operand = call.operands[0];
    const ValueType declared = type(operand);
    if (call.function == Function::Scalar && declared.size() != 1) {
      fail_input(operand.location, "expected a tensor of one element, found {}", to_string(declared));
    }
    require_fixed(datum_of(declared.size()), "the length of a list", operand.location);
    spend(declared.size().fixed(), call);
    const Datum found = datum(operand);
    if (const auto* value = found.as<Value*>(); value && follows_from_sizes(**value)) {
      Data items;
      for (const Term element : (*value)->elements)
        items.push_back(to_datum(is_float(element.dtype()) ? cast(element, DType::F64) : expr::as_computed(element)));
      return items;
    }
    Tensor tensor;
    try {
      tensor = found.as<Tensor>() ? *found.as<Tensor>() : environment_.contents(*found.as<Value*>());
    } catch (InputError& error) {
      error.location = operand.location;
      throw;
    }
    Data items;
    for (int64_t i = 0; i < tensor.size(); ++i) items.emplace_back(expr::as_computed(tensor.at(i), DType::F64));
    return items;
  }

  static bool is_const(const Datum& datum) {
    if (const auto* value = datum.as<Value*>()) return (*value)->is_const;
    if (const auto* items = datum.as<Data>()) return std::ranges::all_of(*items, is_const);
    return !datum.is_absent();
  }

  bool is_known(Value* value) const {
    if (value->is_const || follows_from_sizes(*value)) return true;
    return environment_.builder != nullptr && environment_.builder->try_contents(value).has_value();
  }

  static bool is_fixed_datum(const Datum& datum) {
    if (const auto* value = datum.as<Value*>()) return (*value)->type.is_fixed();
    if (const auto* items = datum.as<Data>()) return std::ranges::all_of(*items, is_fixed_datum);
    return !datum.as<Ranged>();
  }

  Dims broadcast_of(const Expression& call) {
    const Dims a = dims(call.operands[0]), b = dims(call.operands[1]);
    if (const std::optional<Dims> both = broadcast(a, b)) return *both;
    if (builder_ && !(is_fixed(a) && is_fixed(b)))
      return blamed_on(call.location, "the ", [&] { return builder_->broadcast(a, b); });
    fail_input(call.location, "the shapes {} and {} don't broadcast", to_string(a), to_string(b));
  }

  Datum query(const Expression& call) {
    const Function function = call.function;
    const Expression& first = call.operands[0];
    if (function == Function::Present) return Scalar::from_bool(!datum(first).is_absent());
    if (function == Function::IsConst) return Scalar::from_bool(is_const(datum(first)));
    if (function == Function::IsKnown) return Scalar::from_bool(is_known(get<Value*>(first, "a tensor")));
    if (function == Function::IsFixed) return Scalar::from_bool(is_fixed_datum(datum(first)));
    if (function == Function::Len) return Scalar::from_int(std::ssize(get<Data>(first, "a list")));
    if (function == Function::Scalar) return elements(call)[0];
    if (function == Function::Values) return elements(call);
    if (function == Function::Broadcast) return list_of(broadcast_of(call));
    const ValueType tensor = type(first);
    if (function == Function::Shape) return list_of(tensor.shape);
    if (function == Function::Rank) return Scalar::from_int(tensor.rank());
    if (function == Function::Size) return datum_of(tensor.size());
    if (function == Function::DType) return tensor.dtype;
    return datum_of(tensor.shape[position(call.operands[1], tensor, tensor.rank(), "axis")]);
  }

  // Where the sizes choose, the two sides must differ only in numbers.
  static Datum merged(const Expression& call, const Datum& holds, const Datum& a, const Datum& b) {
    if (a.is_number() && b.is_number()) return expr::compute(Function::Select, Data{holds, a, b}, call.location);
    const Data *first = a.as<Data>(), *second = b.as<Data>();
    if (!first || !second || first->size() != second->size()) {
      if (!same_datum(a, b)) require_fixed(holds, "this condition", call.operands[0].location);
      return a;
    }
    Data items;
    for (size_t i = 0; i < first->size(); ++i) items.push_back(merged(call, holds, (*first)[i], (*second)[i]));
    return items;
  }

  Datum choice(const Expression& call) {
    const Datum holds = condition(call.operands[0]);
    if (holds.as<Scalar>()) return datum(call.operands[expr::is_always(holds, true) ? 1 : 2]);
    return guarded(holds, [&] {
      const Datum if_true = datum(call.operands[1]);
      return merged(call, holds, if_true, datum(call.operands[2]));
    });
  }

  Datum arithmetic(const Expression& call) {
    if (call.function == Function::Select) return choice(call);
    if (call.function == Function::Scratch || call.function == Function::TensorMap) {
      fail_input(call.location, "{} is only for a kernel's arguments", info(call.function).name);
    }
    Data operands;
    for (const Expression& operand : call.operands) operands.push_back(number(operand));
    return expr::compute(call.function, operands, call.location);
  }

  // Appends the body's value at each point of the indices from `axis` on.
  void collect_terms(const Expression& reduction, size_t axis, Data& terms) {
    if (axis == reduction.indices.size()) return terms.push_back(number(reduction.operands[0]));
    const IndexSpec& index = reduction.indices[axis];
    if (index.bound.empty()) {
      fail_input(index.location, "an index needs a bound here, as in {} < 4", index.name);
    }
    if (indices_.size() >= kMaxRank) fail_input(index.location, "reductions nest at most {} indices", kMaxRank);
    const int64_t bound = integer(index.bound[0]);
    indices_.emplace_back(index.name, 0);
    for (; indices_.back().second < bound; ++indices_.back().second) {
      spend(1, reduction);
      collect_terms(reduction, axis + 1, terms);
    }
    indices_.pop_back();
  }

  Datum reduction(const Expression& expression) {
    Data terms;
    collect_terms(expression, 0, terms);
    return expr::reduce(expression.reducer, terms, expression.location);
  }

  const Environment& environment_;
  Builder* builder_;
  std::vector<std::pair<std::string_view, int64_t>> indices_;
  int64_t steps_ = 0;
};

}  // namespace

Datum evaluate(const Expression& expression, const Environment& environment) {
  return Evaluator(environment).datum(expression);
}

Term evaluate_truth(const Expression& expression, const Environment& environment) {
  return to_term(Evaluator(environment).condition(expression));
}

Dim evaluate_dim(const Expression& expression, const Environment& environment) {
  return Evaluator(environment).dim(expression);
}

Dims evaluate_dims(const Expression& expression, const Environment& environment) {
  return Evaluator(environment).dims(expression);
}

bool evaluate_condition(const Expression& expression, const Environment& environment) {
  const Datum holds = Evaluator(environment).condition(expression);
  require_fixed(holds, "this condition", expression.location);
  return expr::is_always(holds, true);
}

int64_t evaluate_integer(const Expression& expression, const Environment& environment) {
  return Evaluator(environment).integer(expression);
}

Shape evaluate_shape(const Expression& expression, const Environment& environment) {
  const Dims shape = evaluate_dims(expression, environment);
  require_fixed(list_of(shape), "this shape", expression.location);
  return fixed(shape);
}

DType evaluate_dtype(const Expression& expression, const Environment& environment) {
  const Datum found = evaluate(expression, environment);
  if (const auto* dtype = found.as<DType>()) return *dtype;
  if (const auto* text = found.as<std::string>()) {
    if (const std::optional<DType> dtype = parse_dtype(*text)) return *dtype;
  }
  fail_kind(expression, "a dtype", found);
}

void check_names(const Expression& expression, const std::vector<std::string>& names) {
  for (const Expression* name : free_names(expression)) {
    if (std::ranges::find(names, name->text) == names.end() && !parse_dtype(name->text))
      fail_unknown_name(*name, names);
  }
}

}  // namespace heddle
