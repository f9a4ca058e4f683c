// The values of expressions that are known when compiling, if only as arithmetic on sizes.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "compiler/expr/expression.h"
#include "compiler/ir/op.h"

namespace heddle {

class Builder;

// A number or a bool that depends on sizes, such as dim(x, 0) + 1 where that dim is ranged. It is never a constant.
struct Ranged {
  Term term;
  bool operator==(const Ranged&) const = default;
};

// Absent (monostate), a number, text, a dtype, a tensor of the graph, a tensor attribute, a list, or a ranged number. A
// number is a bool, an i64 or an f64, except that one straight from a cast has the cast's dtype.
struct Datum : std::variant<std::monostate, Scalar, std::string, DType, Value*, Tensor, std::vector<Datum>, Ranged> {
  using variant::variant;

  template <class T>
  const T* as() const {
    return std::get_if<T>(this);
  }
  bool is_absent() const { return index() == 0; }
  bool is_number() const { return as<Scalar>() || as<Ranged>(); }
};

using Data = std::vector<Datum>;

class Environment {
 public:
  // Computes a constant for `scalar` and `values`: Builder::contents, as a rule.
  std::function<Tensor(Value*)> contents;
  // It is told what an expression takes for granted of sizes, as broadcast([n], [m]) does that n equals m. Without it,
  // that must hold over the whole range.
  Builder* builder = nullptr;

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
// A bool that is a constant or depends on sizes. It holds over the whole range if is_certain says so.
Term evaluate_truth(const Expression& expression, const Environment& environment);
Dim evaluate_dim(const Expression& expression, const Environment& environment);
Dims evaluate_dims(const Expression& expression, const Environment& environment);
// The same three, where a result that depends on sizes is an InputError that says how to fix them.
bool evaluate_condition(const Expression& expression, const Environment& environment);
int64_t evaluate_integer(const Expression& expression, const Environment& environment);
Shape evaluate_shape(const Expression& expression, const Environment& environment);
DType evaluate_dtype(const Expression& expression, const Environment& environment);

// Throws an InputError, with a spelling suggestion, for a name that is neither one of these nor a dtype's.
void check_names(const Expression& expression, const std::vector<std::string>& names);

// An attribute that is not set is absent.
Datum to_datum(const Attribute& attribute, AttributeType type);
Datum to_datum(std::span<Value* const> list);
// Between numbers and terms that are constants or depend on sizes.
Datum to_datum(Term number);
Term to_term(const Datum& number);
// Throws an InputError at `location` if it is a ranged number, or a list that holds one. `what` is "an attribute".
void require_fixed(const Datum& datum, std::string_view what, const Location& location);

// Numbers in place of an operand, of which some are ranged. Only a statement can make such a tensor.
struct RangedLiteral {
  Shape shape;
  Terms values;
};
using RangedOperand = std::function<Operand(const RangedLiteral&)>;

// What a `$` expression gives to a node. They throw an InputError at `location` for what has no such form, which
// includes ranged numbers unless `ranged` is there to make their operand.
Attribute to_attribute(const Datum& datum, const Location& location);
Operand to_operand(const Datum& datum, const Location& location, const RangedOperand& ranged = {});

// As `==` compares: 2 equals 2.0, and the dtype f32 equals 'f32'. The result is a bool, which may be ranged.
Datum equality(const Datum& a, const Datum& b);
// Whether they are equal at every size.
bool same_datum(const Datum& a, const Datum& b);
std::string to_string(const Datum& datum);  // "[2, 3]"; a tensor shows its type.
std::string describe(const Datum& datum);   // "the list [2, 3]", for messages.

}  // namespace heddle
