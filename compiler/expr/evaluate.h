// The values of expressions that are known when compiling.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "compiler/expr/expression.h"
#include "compiler/ir/op.h"

namespace heddle {

// Absent (monostate), a number, text, a dtype, a tensor of the graph, a tensor attribute, or a list. A number is a
// bool, an i64 or an f64, except that one straight from a cast has the cast's dtype.
struct Datum : std::variant<std::monostate, Scalar, std::string, DType, Value*, Tensor, std::vector<Datum>> {
  using variant::variant;

  template <class T>
  const T* as() const {
    return std::get_if<T>(this);
  }
  bool is_absent() const { return index() == 0; }
};

using Data = std::vector<Datum>;

class Environment {
 public:
  // Computes a constant for `scalar` and `values`: Builder::contents, as a rule.
  std::function<Tensor(Value*)> contents;

  // A later binding hides an earlier one.
  void bind(std::string name, Datum datum) { bindings_.emplace_back(std::move(name), std::move(datum)); }
  // Forgets the latest binding.
  void unbind() { bindings_.pop_back(); }
  const Datum* find(std::string_view name) const;
  std::vector<std::string> names() const;

 private:
  std::vector<std::pair<std::string, Datum>> bindings_;
};

// These throw an InputError at the part that can't be evaluated. Integer overflow is one, and so is reading a tensor's
// elements by subscript. Reductions with bounds are computed. A dtype's name, unless it is bound, is that dtype.
Datum evaluate(const Expression& expression, const Environment& environment);
bool evaluate_condition(const Expression& expression, const Environment& environment);
int64_t evaluate_integer(const Expression& expression, const Environment& environment);
Shape evaluate_shape(const Expression& expression, const Environment& environment);
DType evaluate_dtype(const Expression& expression, const Environment& environment);

// Throws an InputError, with a spelling suggestion, for a name that is neither one of these nor a dtype's.
void check_names(const Expression& expression, const std::vector<std::string>& names);

// An attribute that is not set is absent.
Datum to_datum(const Attribute& attribute, AttributeType type);
Datum to_datum(std::span<Value* const> list);
// What a `$` expression gives to a node. They throw an InputError at `location` for what has no such form.
Attribute to_attribute(const Datum& datum, const Location& location);
Operand to_operand(const Datum& datum, const Location& location);

// As `==` compares: 2 equals 2.0, and the dtype f32 equals 'f32'.
bool same_datum(const Datum& a, const Datum& b);
std::string to_string(const Datum& datum);  // "[2, 3]"; a tensor shows its type.
std::string describe(const Datum& datum);   // "the list [2, 3]", for messages.

}  // namespace heddle
