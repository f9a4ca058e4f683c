#include "compiler/ops/builtin/operands.h"

#include <algorithm>
#include <numeric>

#include "runtime/support/text.h"

namespace heddle::builtin {
namespace {

std::string input_name(const Expansion& e, size_t input) { return quote(e.op().inputs[input].name); }

Value* of_one_element(const Expansion& e, size_t input) {
  Value* value = e.input(input);
  if (value->type.size() != 1) {
    fail_input("expected one element in {}, found shape {}", input_name(e, input), to_string(value->shape()));
  }
  return value;
}

}  // namespace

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

Integers known_integers(Expansion& e, size_t input) {
  Value* value = e.input(input);
  if (value->rank() > 1) {
    fail_input("expected {} to be a list, found shape {}", input_name(e, input), to_string(value->shape()));
  }
  return value->type.size() == 0 ? Integers{} : e.contents(value).ints();
}

Scalar known_scalar(Expansion& e, size_t input) { return e.contents(of_one_element(e, input)).at(0); }

Term read_scalar(const Expansion& e, size_t input) {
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

Value* of_shape(const Expansion& e, size_t input, const Shape& shape) {
  Value* value = e.input(input);
  if (value != nullptr && value->shape() != shape) {
    fail_input("expected {} to have shape {}, found {}", input_name(e, input), to_string(shape),
               to_string(value->shape()));
  }
  return value;
}

Value* broadcasting_to(const Expansion& e, size_t input, const Shape& shape) {
  Value* value = e.input(input);
  if (value != nullptr && broadcast(value->shape(), shape) != shape) {
    fail_input("expected {} to broadcast to {}, found {}", input_name(e, input), to_string(shape),
               to_string(value->shape()));
  }
  return value;
}

int64_t in_range(std::string_view what, int64_t value, int64_t least, int64_t most) {
  if (value < least) fail_input("expected {} to be at least {}, found {}", what, least, value);
  if (value > most) fail_input("expected {} to be at most {}, found {}", what, most, value);
  return value;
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

int64_t divide_evenly(std::string_view what, int64_t dim, int64_t parts) {
  if (dim % parts != 0) fail_input("expected {} to be a multiple of {}, found {}", what, parts, dim);
  return dim / parts;
}

Shape common_shape(const Shape& a, const Shape& b) {
  std::optional<Shape> shape = broadcast(a, b);
  if (!shape) fail_input("shapes {} and {} don't broadcast", to_string(a), to_string(b));
  return std::move(*shape);
}

}  // namespace heddle::builtin
