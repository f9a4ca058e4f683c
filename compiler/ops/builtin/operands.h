// Reading a node's operands and attributes, with the checks that go with them. Each throws an InputError that says what
// was expected and what was found. A check that takes a Builder, and that the ranges of dims don't decide, is left to
// the run as a requirement with the same message. Operands are named by their position in the signature.
#pragma once

#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/builder/builder.h"

namespace heddle::builtin {

using Integers = std::vector<int64_t>;
using Axes = std::vector<int>;

inline int64_t integer(const Expansion& e, std::string_view name) { return e.get<int64_t>(name); }
inline bool flag(const Expansion& e, std::string_view name) { return integer(e, name) != 0; }
// A float attribute as a constant of another term's dtype.
Term number(const Expansion& e, std::string_view name, Term like);
// An integer attribute that counts something: at least `least`, and small enough to be a dim.
int64_t count(const Expansion& e, std::string_view name, int64_t least = 1);
// A list of `length` such counts, all of them `fallback` if the attribute is not set.
Integers counts(const Expansion& e, std::string_view name, size_t length, int64_t fallback, int64_t least);
// The position of a string attribute's value among the options.
int option(const Expansion& e, std::string_view name, std::initializer_list<std::string_view> options);
template <class Enum>
Enum option(const Expansion& e, std::string_view name, std::initializer_list<std::string_view> options) {
  return static_cast<Enum>(option(e, name, options));
}

// Negative axes count from the end.
int resolve_axis(int64_t axis, int rank);
Axes resolve_axes(const Integers& axes, int rank);  // None may repeat.
Axes axis_range(int first, int last);               // Without the last.
// The attribute `axis`, resolved against the first operand.
int axis_of(const Expansion& e);

// Exporters write an absent operand as an empty one too.
inline bool is_given(const Value* operand) { return operand != nullptr && operand->type.size() != 0; }
std::string input_name(const Expansion& e, size_t input);  // In quotes.

// The contents of an operand that must be known when compiling, such as a list of axes: a list, and a single element.
// For those that may follow from sizes or data, see shape_operands.h.
Integers known_integers(Expansion& e, size_t input);
Scalar known_scalar(Expansion& e, size_t input);
// A run-time read of an operand that has one element.
Term read_scalar(Expansion& e, size_t input);

// These return the operand, whose dims may be spelled otherwise than the ones asked for. An absent one passes.
Value* of_rank(const Expansion& e, size_t input, int rank);
Value* of_rank_at_least(const Expansion& e, size_t input, int rank);
Value* of_shape(Expansion& e, size_t input, const Dims& shape);
Value* broadcasting_to(Expansion& e, size_t input, const Dims& shape);
// The same for one that must be there.
Value* of_list(const Expansion& e, size_t input);
Value* of_one_element(Expansion& e, size_t input);

using Message = std::function<std::string()>;

// Builder::agree for each axis. The ranks must be equal too.
Dims agree(Builder& b, const Dims& first, const Dims& second, const Message& message);
// Builder::at_least, except that a dim which is never negative keeps its spelling. A convolution that keeps its input's
// length then gives the very same dim, which later ops need not require to be equal.
Dim not_below(Builder& b, Dim dim, int64_t least, const Message& message);

int64_t in_range(std::string_view what, int64_t value, int64_t least, int64_t most = kMaxElements);
Dim in_range(Builder& b, std::string_view what, Dim value, int64_t least, Dim most = kMaxElements);
void check_length(std::string_view what, size_t found, size_t expected);
// For dims. The product is refused past kMaxElements, so that a few may be added without overflow.
int64_t multiply(int64_t a, int64_t b);
Dim multiply(Dim a, Dim b);
int64_t divide_evenly(std::string_view what, int64_t dim, int64_t parts);
Dim divide_evenly(Builder& b, std::string_view what, Dim dim, Dim parts);

}  // namespace heddle::builtin
