#include "compiler/ops/builtin/operands.h"

#include <algorithm>
#include <numeric>

#include "runtime/support/text.h"

namespace heddle::builtin {

Term number(const Expansion& e, std::string_view name, Term like) { return constant_like(like, e.get<double>(name)); }

int64_t count(const Expansion& e, std::string_view name, int64_t least) {
  if (!e.has(name)) fail_input("the attribute {} is needed for these operands", quote(name));
  return in_range(quote(name), integer(e, name), least);
}

Integers counts(const Expansion& e, std::string_view name, size_t length, int64_t fallback, int64_t least) {
  if (!e.has(name)) return Integers(length, fallback);
  const auto& values = e.get<Integers>(name);
  check_length(quote(name), values.size(), length);
  for (const int64_t value : values) in_range(quote(name), value, least);
  return values;
}

int option(const Expansion& e, std::string_view name, std::initializer_list<std::string_view> options) {
  const auto& value = e.get<std::string>(name);
  const auto* found = std::ranges::find(options, value);
  if (found == options.end()) {
    fail_input("expected {} to be one of {}, found {}", quote(name), join(options, ", ", quote), quote(value));
  }
  return static_cast<int>(found - options.begin());
}

int resolve_axis(int64_t axis, int rank) {
  if (rank == 0) fail_input("a scalar has no axis {}", axis);
  if (axis < -rank || axis >= rank) fail_input("expected an axis from {} to {}, found {}", -rank, rank - 1, axis);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Axes resolve_axes(const Integers& axes, int rank) {
  Axes resolved;
  for (const int64_t given : axes) {
    const int axis = resolve_axis(given, rank);
    if (std::ranges::count(resolved, axis) != 0) fail_input("axis {} is repeated in {}", axis, to_string(axes));
    resolved.push_back(axis);
  }
  return resolved;
}

Axes axis_range(int first, int last) {
  Axes axes(last - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

int axis_of(const Expansion& e) { return resolve_axis(integer(e, "axis"), e.input(0)->rank()); }

std::string input_name(const Expansion& e, size_t input) { return quote(e.op().inputs[input].name); }

Integers known_integers(Expansion& e, size_t input) {
  Value* value = of_list(e, input);
  return value->type.size() == 0 ? Integers{} : e.contents(value).ints();
}

Scalar known_scalar(Expansion& e, size_t input) { return e.contents(of_one_element(e, input)).at(0); }

Term read_scalar(Expansion& e, size_t input) {
  const Value* value = of_one_element(e, input);
  return read(value, Terms(value->rank(), 0));
}

Value* of_rank(const Expansion& e, size_t input, int rank) {
  Value* value = e.input(input);
  if (value != nullptr && value->rank() != rank) {
    fail_input("expected {} to have rank {}, found {}", input_name(e, input), rank, value->rank());
  }
  return value;
}

Value* of_rank_at_least(const Expansion& e, size_t input, int rank) {
  Value* value = e.input(input);
  if (value != nullptr && value->rank() < rank) {
    fail_input("expected {} to have rank {} or more, found {}", input_name(e, input), rank, value->rank());
  }
  return value;
}

Value* of_shape(Expansion& e, size_t input, const Dims& shape) {
  Value* value = e.input(input);
  if (value == nullptr) return nullptr;
  agree(e, value->shape(), shape, [&] {
    return fmt::format("expected {} to have shape {}, found {}", input_name(e, input), to_string(shape),
                       to_string(value->shape()));
  });
  return value;
}

Value* broadcasting_to(Expansion& e, size_t input, const Dims& shape) {
  Value* value = e.input(input);
  if (value == nullptr) return nullptr;
  const auto message = [&] {
    return fmt::format("expected {} to broadcast to {}, found {}", input_name(e, input), to_string(shape),
                       to_string(value->shape()));
  };
  if (value->rank() > std::ssize(shape)) throw InputError(message());
  for (auto wanted = shape.end() - value->rank(); const Dim dim : value->shape()) {
    if (dim != 1) e.agree(dim, *wanted, message);
    ++wanted;
  }
  return value;
}

Value* of_list(const Expansion& e, size_t input) {
  Value* value = e.input(input);
  if (value->rank() > 1) {
    fail_input("expected {} to be a list, found shape {}", input_name(e, input), to_string(value->shape()));
  }
  return value;
}

Value* of_one_element(Expansion& e, size_t input) {
  Value* value = e.input(input);
  e.agree(value->type.size(), 1, [&] {
    return fmt::format("expected one element in {}, found shape {}", input_name(e, input), to_string(value->shape()));
  });
  return value;
}

Dims agree(Builder& b, const Dims& first, const Dims& second, const Message& message) {
  if (first.size() != second.size()) throw InputError(message());
  Dims shape;
  for (size_t axis = 0; axis < first.size(); ++axis) shape.push_back(b.agree(first[axis], second[axis], message));
  return shape;
}

Dim not_below(Builder& b, Dim dim, int64_t least, const Message& message) {
  if (dim.low() < 0) return b.at_least(dim, least, message);
  b.require(le(least, dim), message);
  return dim;
}

int64_t in_range(std::string_view what, int64_t value, int64_t least, int64_t most) {
  if (value < least) fail_input("expected {} to be at least {}, found {}", what, least, value);
  if (value > most) fail_input("expected {} to be at most {}, found {}", what, most, value);
  return value;
}

Dim in_range(Builder& b, std::string_view what, Dim value, int64_t least, Dim most) {
  const Dim result = not_below(
      b, value, least, [&] { return fmt::format("expected {} to be at least {}, found {}", what, least, value); });
  b.require(le(value, most), [&] { return fmt::format("expected {} to be at most {}, found {}", what, most, value); });
  return most == least ? most : result;
}

void check_length(std::string_view what, size_t found, size_t expected) {
  if (found != expected) fail_input("expected {} in {}, found {}", plural(expected, "value"), what, found);
}

int64_t multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product) || product > kMaxElements || product < -kMaxElements) {
    fail_input("a size of {} times {} is too large", a, b);
  }
  return product;
}

Dim multiply(Dim a, Dim b) {
  multiply(a.high(), b.high());
  return a * b;
}

int64_t divide_evenly(std::string_view what, int64_t dim, int64_t parts) {
  if (dim % parts != 0) fail_input("expected {} to be a multiple of {}, found {}", what, parts, dim);
  return dim / parts;
}

Dim divide_evenly(Builder& b, std::string_view what, Dim dim, Dim parts) {
  b.require(eq(floor_mod(dim, parts), 0),
            [&] { return fmt::format("expected {} to be a multiple of {}, found {}", what, parts, dim); });
  return floor_div(dim, parts);
}

}  // namespace heddle::builtin
