#include "compiler/ops/builtin/shape_operands.h"

#include <algorithm>
#include <functional>

#include "compiler/ops/builtin/operands.h"
#include "compiler/terms/sizes.h"
#include "runtime/support/text.h"

namespace heddle::builtin {
namespace {

// A constant that can't be computed is a mistake to report, and not a length to measure.
Terms elements_or_contents(Builder& b, Value* value) {
  if (value->is_const && value->type.size() != 0) b.contents(value);
  return b.elements(value);
}

// The most that float arithmetic on sizes gives at the ends of their ranges. That is the most that it ever gives if it
// only rises or only falls with each size, as a scaled length does. A size that may be 0 is also tried at 1, since a
// ratio treats 0 apart. Were a step to pass this limit, it would fail.
std::optional<Dim> largest_at_ends(Term value) {
  constexpr size_t kMostSizes = 6;
  const Terms sizes = sizes_in(value);
  if (sizes.size() > kMostSizes) return std::nullopt;
  LiveSizes live;
  int64_t largest = 1;
  const std::function<void(size_t)> vary = [&](size_t n) {
    if (n == sizes.size()) {
      largest = std::max(largest, live_value(value, live));
      return;
    }
    const auto [low, high] = sizes[n].range();
    for (const int64_t end : {low, std::max<int64_t>(low, 1), high}) {
      live[sizes[n]] = end;
      vary(n + 1);
    }
  };
  vary(0);
  return largest <= kMaxElements ? std::optional<Dim>(largest) : std::nullopt;
}

}  // namespace

Terms list_elements(Expansion& e, size_t input) { return elements_or_contents(e, of_list(e, input)); }

Term only_element(Expansion& e, size_t input) {
  Value* value = of_one_element(e, input);
  return value->type.is_fixed() ? elements_or_contents(e, value)[0] : read_scalar(e, input);
}

Terms integer_list(Expansion& e, size_t input) {
  Terms list = list_elements(e, input);
  std::ranges::transform(list, list.begin(), as_integer);
  return list;
}

Term as_integer(Term term) {
  term = cast(term, DType::I64);
  const std::optional<Dim> dim = as_dim(term);
  return dim ? Term(*dim) : term;
}

Dim to_length(Builder& b, std::string_view what, Term value, std::optional<Dim> most) {
  value = as_integer(value);
  if (!most && is_of_sizes(value) && !as_dim(value)) most = largest_at_ends(value);
  const Dim length = b.length(value, most);
  return length.is_fixed() ? length : in_range(b, what, length, 0);
}

Dim length_in_range(Builder& b, std::string_view what, Term value, int64_t least, std::optional<Dim> most) {
  return in_range(b, what, to_length(b, what, value, most), least, most.value_or(kMaxElements));
}

Dims shape_operand(Expansion& e, size_t input) {
  Dims shape;
  for (const Term element : integer_list(e, input)) shape.push_back(to_length(e, input_name(e, input), element));
  return shape;
}

std::string list_text(const Terms& integers) {
  const auto text = [](Term element) { return as_dim(element) ? to_string(*as_dim(element)) : "?"; };
  return "[" + join(integers, ",", text) + "]";
}

}  // namespace heddle::builtin
