// Dims: the lengths of axes, which are numbers or depend on sizes that are known only when a step runs.
//
// A *size* is a named integer with a range, such as `tokens` in 1..512. Inputs bind it, or a node measures it from
// data. A *ranged* dim is an expression of sizes, such as `past + tokens`. Its value in a step is its *live* value, and
// the most that it can be is its *capacity*.
//
// A Dim does not convert to a number, and has no `<`, so that each use says what it means:
//
//   to be right at every size      arithmetic on Dims, or a Term such as lt(i, dim)
//   to prove something             same(), is_certain(le(a, b)), is_multiple(), low() and high()
//   to reserve memory              high()
//   to guess what will be fastest  usual()
//
// `==` compares spellings. So `dim == 1` says that it is always 1, and `dim != 1` says only that it may be something
// else: the code for the general case must be right for 0 and 1 too.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include "runtime/tensor/type.h"

namespace heddle {

class Term;
struct TermNode;

// The values that a size may take, both ends included, and the one for which kernels are chosen.
struct SizeRange {
  int64_t low = 0, high = 0;
  std::optional<int64_t> usual;  // Without it, a point in the upper half of the range, on a logarithmic scale.
  bool operator==(const SizeRange&) const = default;
};

class Dim {
 public:
  constexpr Dim() = default;
  template <std::integral Integer>
  constexpr Dim(Integer value) : value_(static_cast<int64_t>(value)) {}
  // From an i64 term of constants and sizes, in integer arithmetic. For any other term, see as_dim in sizes.h.
  explicit Dim(Term term);

  // A size that inputs bind. Equal arguments give the same one, and a range of one value gives that number.
  static Dim named(std::string_view name, SizeRange range);
  // A new size in [0, high], which a node of the graph will define.
  static Dim measured(std::string_view name, int64_t high);
  // The same value, where the caller knows that it lies in this range. Arithmetic does not look inside the result.
  Dim narrowed(SizeRange range) const;

  bool is_fixed() const { return node_ == nullptr; }
  std::optional<int64_t> as_int() const { return is_fixed() ? std::optional(value_) : std::nullopt; }
  int64_t fixed() const;  // It must be fixed. Where a user could make it ranged, see require_fixed.
  int64_t low() const;
  int64_t high() const;
  int64_t usual() const;
  uint64_t hash() const;

  bool operator==(const Dim&) const = default;

  // A result that doesn't fit an i64 is an InputError. Dividing by a dim that is 0 in a step may give any value.
  friend Dim operator+(Dim a, Dim b);
  friend Dim operator-(Dim a, Dim b);
  friend Dim operator*(Dim a, Dim b);
  friend Dim floor_div(Dim a, Dim b);
  friend Dim floor_mod(Dim a, Dim b);
  friend Dim minimum(Dim a, Dim b);
  friend Dim maximum(Dim a, Dim b);
  friend Dim ceil_div(Dim a, Dim b);  // A ranged `b` must be positive.
  friend Dim round_up(Dim a, Dim multiple) { return ceil_div(a, multiple) * multiple; }
  Dim operator-() const { return Dim(0) - *this; }
  Dim& operator+=(Dim other) { return *this = *this + other; }
  Dim& operator-=(Dim other) { return *this = *this - other; }
  Dim& operator*=(Dim other) { return *this = *this * other; }

 private:
  friend class Term;
  int64_t value_ = 0;
  const TermNode* node_ = nullptr;
};

// Whether the two are equal at every size, however they are spelled.
bool same(Dim a, Dim b);
// Whether `divisor` divides it at every size. It may say no to an unusual one that does.
bool is_multiple(Dim dim, Dim divisor);
// For what can't work on a ranged dim. The InputError names `what` ("the window"), the sizes, and how to fix them.
int64_t require_fixed(Dim dim, std::string_view what);
std::string to_string(Dim dim);  // "past+tokens"

using Dims = std::vector<Dim>;

Dims dims_of(const Shape& shape);
bool is_fixed(const Dims& dims);
Shape fixed(const Dims& dims);  // They must all be fixed.
Shape capacity_of(const Dims& dims);
Shape usual_of(const Dims& dims);
bool same(const Dims& a, const Dims& b);
void check_shape(const Dims& dims);  // At their capacity.
Dim element_count(const Dims& dims);
Dims strides_of(const Dims& dims);
std::string to_string(const Dims& dims);  // "[batch,3]"

// The type of a graph's value. In each step its elements are dense and row-major, at their live dims.
struct ValueType {
  DType dtype = DType::F32;
  Dims shape;

  static ValueType of(const TensorType& type) { return {type.dtype, dims_of(type.shape)}; }

  int rank() const { return static_cast<int>(shape.size()); }
  Dim size() const { return element_count(shape); }
  bool is_fixed() const { return heddle::is_fixed(shape); }
  TensorType fixed() const { return {dtype, heddle::fixed(shape)}; }
  TensorType capacity() const { return {dtype, capacity_of(shape)}; }
  TensorType usual() const { return {dtype, usual_of(shape)}; }
  bool operator==(const ValueType&) const = default;
  bool operator==(const TensorType& other) const { return *this == of(other); }
};

std::string to_string(const ValueType& type);  // "f32[batch,3]"

}  // namespace heddle

template <>
struct fmt::formatter<heddle::Dim> {
  static constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  static auto format(heddle::Dim dim, fmt::format_context& context) {
    return fmt::format_to(context.out(), "{}", to_string(dim));
  }
};
