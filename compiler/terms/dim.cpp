#include "compiler/terms/dim.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "compiler/terms/linear.h"
#include "compiler/terms/sizes.h"
#include "compiler/terms/term_node.h"
#include "runtime/support/arithmetic.h"
#include "runtime/support/error.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

Term size_term(SizeInfo info, SizeRange range, Terms operands = {}) {
  HEDDLE_ASSERT(range.low <= range.high);
  const auto from = static_cast<double>(std::max<int64_t>(range.low, 1));
  const auto to = static_cast<double>(std::max<int64_t>(range.high, 1));
  info.range = {range.low, range.high};
  info.usual =
      std::clamp(range.usual.value_or(std::lround(std::sqrt(std::sqrt(from * to) * to))), range.low, range.high);
  return intern(
      {.kind = TermKind::Size, .dtype = DType::I64, .size = intern(std::move(info)), .operands = std::move(operands)});
}

[[noreturn]] void fail_to_fit(Dim a, std::string_view op, Dim b) {
  fail_input("a size of {} {} {} is too large", a, op, b);
}

Dim bounded(Term term, Dim a, std::string_view op, Dim b) {
  if (!is_bounded(term)) fail_to_fit(a, op, b);
  return Dim(term);
}

template <class Get>
Shape shape_of(const Dims& dims, Get get) {
  Shape shape;
  shape.reserve(dims.size());
  for (const Dim dim : dims) shape.push_back(std::invoke(get, dim));
  return shape;
}

}  // namespace

Dim::Dim(Term term) {
  HEDDLE_ASSERT(term.dtype() == DType::I64);
  if (const std::optional<int64_t> value = term.as_int()) {
    value_ = *value;
  } else {
    HEDDLE_ASSERT(is_of_sizes(term));
    node_ = std::bit_cast<const TermNode*>(term);
  }
}

Dim Dim::named(std::string_view name, SizeRange range) {
  return range.low == range.high ? Dim(range.low) : Dim(size_term({.name = std::string(name)}, range));
}

Dim Dim::measured(std::string_view name, int64_t high) {
  return Dim(size_term({.name = std::string(name), .serial = next_serial()}, {0, std::max<int64_t>(high, 1)}));
}

Dim Dim::narrowed(SizeRange range) const {
  if (is_fixed()) return *this;
  range = {std::max(range.low, low()), std::min(range.high, high()), range.usual.value_or(usual())};
  if (range.low >= range.high) return range.low;
  if (range == SizeRange{low(), high(), usual()}) return *this;
  const Term term = *this;
  const bool is_narrowed = term.kind() == TermKind::Size && !term.operands().empty();
  return Dim(size_term({}, range, {is_narrowed ? term.operand(0) : term}));
}

int64_t Dim::fixed() const {
  if (!is_fixed()) fail_internal("the dim {} was taken to be fixed", *this);
  return value_;
}

int64_t Dim::low() const { return is_fixed() ? value_ : node_->range.low; }
int64_t Dim::high() const { return is_fixed() ? value_ : node_->range.high; }
int64_t Dim::usual() const { return is_fixed() ? value_ : node_->usual; }
uint64_t Dim::hash() const { return is_fixed() ? value_ : node_->hash; }

Dim operator+(Dim a, Dim b) {
  if (a.node_ || b.node_) return bounded(Term(a) + Term(b), a, "plus", b);
  int64_t sum = 0;
  if (__builtin_add_overflow(a.value_, b.value_, &sum)) fail_to_fit(a, "plus", b);
  return sum;
}

Dim operator-(Dim a, Dim b) {
  if (a.node_ || b.node_) return bounded(Term(a) - Term(b), a, "minus", b);
  int64_t difference = 0;
  if (__builtin_sub_overflow(a.value_, b.value_, &difference)) fail_to_fit(a, "minus", b);
  return difference;
}

Dim operator*(Dim a, Dim b) {
  if (a.node_ || b.node_) return bounded(Term(a) * Term(b), a, "times", b);
  int64_t product = 0;
  if (__builtin_mul_overflow(a.value_, b.value_, &product)) fail_to_fit(a, "times", b);
  return product;
}

Dim floor_div(Dim a, Dim b) {
  return a.node_ || b.node_ || b.value_ <= 0 ? Dim(floor_div(Term(a), Term(b))) : floor_div(a.value_, b.value_);
}

Dim floor_mod(Dim a, Dim b) {
  return a.node_ || b.node_ || b.value_ <= 0 ? Dim(floor_mod(Term(a), Term(b))) : floor_mod(a.value_, b.value_);
}

Dim ceil_div(Dim a, Dim b) {
  if (a.is_fixed() && b.is_fixed() && b != 0) return ceil_div(a.value_, b.value_);
  return b.high() < 0 ? ceil_div(-a, -b) : floor_div(a + b - 1, b);
}

Dim minimum(Dim a, Dim b) { return a.node_ || b.node_ ? Dim(minimum(Term(a), Term(b))) : std::min(a.value_, b.value_); }
Dim maximum(Dim a, Dim b) { return a.node_ || b.node_ ? Dim(maximum(Term(a), Term(b))) : std::max(a.value_, b.value_); }

bool same(Dim a, Dim b) { return a == b || (!(a.is_fixed() && b.is_fixed()) && is_certain(eq(a, b))); }

bool is_multiple(Dim dim, Dim divisor) { return divisor == 0 ? dim == 0 : floor_mod(dim, divisor) == 0; }

int64_t require_fixed(Dim dim, std::string_view what) {
  if (dim.is_fixed()) return dim.fixed();
  throw NotStaticError(fmt::format("{} must be fixed, and is {}{}", what, dim, how_to_fix(sizes_in(dim))));
}

std::string to_string(Dim dim) {
  if (dim.is_fixed()) return std::to_string(dim.fixed());
  std::string text = to_string(Term(dim));
  for (const std::string_view spaced : {" + -", " + ", " - ", " * ", " // ", " % ", ", "}) {
    std::string tight(spaced == " + -" ? "-" : spaced);
    std::erase(tight, ' ');
    for (size_t at = 0; (at = text.find(spaced, at)) != std::string::npos;) text.replace(at, spaced.size(), tight);
  }
  return text;
}

Dims dims_of(const Shape& shape) { return {shape.begin(), shape.end()}; }
bool is_fixed(const Dims& dims) { return std::ranges::all_of(dims, &Dim::is_fixed); }
Shape fixed(const Dims& dims) { return shape_of(dims, &Dim::fixed); }
Shape capacity_of(const Dims& dims) { return shape_of(dims, &Dim::high); }
Shape usual_of(const Dims& dims) { return shape_of(dims, &Dim::usual); }

bool same(const Dims& a, const Dims& b) {
  return std::ranges::equal(a, b, [](Dim x, Dim y) { return same(x, y); });
}

void check_shape(const Dims& dims) { check_shape(capacity_of(dims)); }

Dim element_count(const Dims& dims) {
  int64_t count = 1;
  Dim ranged = 1;
  for (const Dim dim : dims) {
    if (!dim.is_fixed()) {
      ranged *= dim;
    } else if (__builtin_mul_overflow(count, dim.fixed(), &count)) {
      check_shape(dims);
    }
  }
  return ranged * count;
}

Dims strides_of(const Dims& dims) {
  Dims strides(dims.size(), 1);
  for (size_t axis = dims.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * dims[axis - 1];
  return strides;
}

std::string to_string(const Dims& dims) {
  return "[" + join(dims, ",", [](Dim dim) { return to_string(dim); }) + "]";
}

std::string to_string(const ValueType& type) { return std::string(name_of(type.dtype)) + to_string(type.shape); }

}  // namespace heddle
