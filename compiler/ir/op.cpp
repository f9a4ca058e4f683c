#include "compiler/ir/op.h"

#include <algorithm>
#include <cmath>

#include "runtime/support/split.h"

namespace heddle {
namespace {

bool is_in_class(DType dtype, std::string_view name) {
  if (name == "any") return true;
  if (const auto named = parse_dtype(name)) return named == dtype;
  if (name == "small" || is_small(dtype)) return name == "small" && is_small(dtype);
  if (name == "number") return dtype != DType::Bool;
  if (name == "float") return is_float(dtype);
  if (name == "int") return is_integer(dtype);
  if (name == "signed") return is_signed_integer(dtype);
  if (name == "unsigned") return is_integer(dtype) && !is_signed_integer(dtype);
  HEDDLE_ASSERT(name == "index");
  return dtype == DType::I32 || dtype == DType::I64;
}

bool fits(Scalar value, DType dtype) {
  const Scalar converted = value.to(dtype);
  if (is_float(dtype)) {
    const double given = value.as_float(), held = converted.as_float();
    if (facts_of(dtype).specials == DTypeFacts::kAllFinite) return std::abs(given) <= Scalar::highest(dtype).as_float();
    return std::isfinite(given) ? std::isfinite(held) : held == given || std::isnan(given);
  }
  if (is_float(value.dtype())) {
    return converted.as_float() == value.as_float() && value.as_float() < Scalar::highest(dtype).as_float() + 1;
  }
  return converted.bits() == value.bits() && (converted.as_float() < 0) == (value.as_float() < 0);
}

}  // namespace

std::vector<Parameter> parameters(std::string_view text) {
  std::vector<Parameter> result;
  for (const std::string_view word : split(text, ' ')) {
    const std::vector<std::string_view> halves = split(word, ':');
    std::string_view name = halves[0];
    const Arity arity = name.ends_with('?') ? Arity::Optional : name.ends_with('*') ? Arity::List : Arity::One;
    if (arity != Arity::One) name.remove_suffix(1);
    Parameter parameter{.name = std::string(name), .arity = arity};
    if (halves.size() > 1 && halves[1].starts_with('=')) {
      const auto other = std::ranges::find(result, halves[1].substr(1), &Parameter::name);
      HEDDLE_ASSERT(other != result.end());
      if (other->group < 0) other->group = static_cast<int>(other - result.begin());
      parameter.group = other->group;
      parameter.dtypes = other->dtypes;
    } else if (halves.size() > 1) {
      const std::vector<std::string_view> classes = split(halves[1], '|');
      std::ranges::copy_if(kDTypes, std::back_inserter(parameter.dtypes), [&](DType dtype) {
        return std::ranges::any_of(classes, [&](std::string_view each) { return is_in_class(dtype, each); });
      });
      if (arity == Arity::List) parameter.group = static_cast<int>(result.size());
    }
    result.push_back(std::move(parameter));
  }
  return result;
}

Tensor to_tensor(const Literal& literal, DType dtype) {
  Tensor tensor(TensorType{dtype, literal.shape});
  HEDDLE_ASSERT(std::ssize(literal.values) == tensor.size());
  for (int64_t i = 0; const Scalar value : literal.values) {
    if (!fits(value, dtype)) fail_input("{} does not fit in {}", to_string(value), name_of(dtype));
    tensor.set(i++, value);
  }
  return tensor;
}

}  // namespace heddle
