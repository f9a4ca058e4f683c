#include "compiler/ir/attribute.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/support/arithmetic.h"
#include "runtime/support/error.h"
#include "runtime/support/overloaded.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

std::optional<double> as_real(const Attribute& value) {
  if (const auto* whole = std::get_if<int64_t>(&value)) return static_cast<double>(*whole);
  if (const auto* real = std::get_if<double>(&value)) return *real;
  // ONNX has no other way to write an f64.
  if (const auto* one = std::get_if<Tensor>(&value); one && one->type() == TensorType{DType::F64})
    return one->at(0).as_float();
  const auto* text = std::get_if<std::string>(&value);
  if (text && (*text == "nan" || *text == "inf" || *text == "-inf")) return std::strtod(text->c_str(), nullptr);
  return std::nullopt;
}

std::optional<double> as_f32(const Attribute& value) {
  const auto real = as_real(value);
  if (!real || (std::isfinite(*real) && std::isinf(static_cast<float>(*real)))) return std::nullopt;
  return static_cast<float>(*real);
}

std::optional<int64_t> as_integer(const Attribute& value, DType dtype) {
  const auto* whole = std::get_if<int64_t>(&value);
  const auto* real = std::get_if<double>(&value);
  if (!whole && !(real && *real == std::trunc(*real) && std::abs(*real) < 0x1p63)) return std::nullopt;
  const int64_t number = whole ? *whole : static_cast<int64_t>(*real);
  return Scalar::from_int(number, dtype).as_int() == number ? std::optional(number) : std::nullopt;
}

std::optional<std::string> as_text(const Attribute& value) {
  const auto* text = std::get_if<std::string>(&value);
  return text ? std::optional(*text) : std::nullopt;
}

std::optional<DType> as_dtype(const Attribute& value) {
  if (const auto* text = std::get_if<std::string>(&value)) return parse_dtype(*text);
  if (const auto* code = std::get_if<int64_t>(&value)) return dtype_from_onnx(*code);
  return std::holds_alternative<DType>(value) ? std::optional(std::get<DType>(value)) : std::nullopt;
}

std::optional<std::vector<Attribute>> items_of(const Attribute& value) {
  return std::visit(Overloaded{[]<class T>(const std::vector<T>& list) {
                                 return std::optional(std::vector<Attribute>(list.begin(), list.end()));
                               },
                               [](const auto&) { return std::optional<std::vector<Attribute>>(); }},
                    value);
}

template <class T, class Convert>
std::optional<Attribute> as_list(const Attribute& value, Convert convert) {
  const auto items = items_of(value);
  if (!items) return std::nullopt;
  std::vector<T> list;
  for (const Attribute& item : *items) {
    const std::optional<T> converted = convert(item);
    if (!converted) return std::nullopt;
    list.push_back(*converted);
  }
  return list;
}

std::optional<Attribute> try_convert(const Attribute& value, AttributeType type) {
  const auto as_i32 = [](const Attribute& item) { return as_integer(item, DType::I32); };
  const auto as_i64 = [](const Attribute& item) { return as_integer(item, DType::I64); };
  switch (type) {
    case AttributeType::Bool: return as_integer(value, DType::Bool);
    case AttributeType::I32: return as_i32(value);
    case AttributeType::I64: return as_i64(value);
    case AttributeType::F32: return as_f32(value);
    case AttributeType::F64: return as_real(value);
    case AttributeType::String: return as_text(value);
    case AttributeType::I32s: return as_list<int64_t>(value, as_i32);
    case AttributeType::I64s: return as_list<int64_t>(value, as_i64);
    case AttributeType::F32s: return as_list<double>(value, as_f32);
    case AttributeType::Strings: return as_list<std::string>(value, as_text);
    case AttributeType::DType: return as_dtype(value);
    case AttributeType::Tensor: return std::holds_alternative<Tensor>(value) ? std::optional(value) : std::nullopt;
  }
  HEDDLE_UNREACHABLE();
}

bool same_bits(double a, double b) { return std::bit_cast<uint64_t>(a) == std::bit_cast<uint64_t>(b); }

std::string real_text(double value) {
  const Scalar narrow = Scalar::from_float(value, DType::F32);
  return to_string(narrow.as_float() == value ? narrow : Scalar::from_float(value));
}

}  // namespace

std::string_view name_of(AttributeType type) {
  constexpr std::array kNames = {"bool",  "i32",   "i64",   "f32",      "f64",   "string",
                                 "i32[]", "i64[]", "f32[]", "string[]", "dtype", "tensor"};
  return kNames[static_cast<size_t>(type)];
}

Attribute convert(const Attribute& value, AttributeType type) {
  auto converted = try_convert(value, type);
  if (!converted) fail_input("expected {}, found {}", name_of(type), to_string(value));
  return std::move(*converted);
}

bool same_attribute(const Attribute& a, const Attribute& b) {
  if (a.index() != b.index()) return false;
  if (const auto* real = std::get_if<double>(&a)) return same_bits(*real, std::get<double>(b));
  const auto* reals = std::get_if<std::vector<double>>(&a);
  return reals ? std::ranges::equal(*reals, std::get<std::vector<double>>(b), same_bits) : a == b;
}

uint64_t hash_of(const Attribute& value) {
  uint64_t hash = value.index();
  const auto mix = Overloaded{
      [](std::monostate) {},
      [&](int64_t whole) { hash = hash_combine(hash, whole); },
      [&](double real) { hash = hash_combine(hash, std::bit_cast<uint64_t>(real)); },
      [&](const std::string& text) { hash = hash_combine(hash, std::hash<std::string>()(text)); },
      [&](DType dtype) { hash = hash_combine(hash, static_cast<uint64_t>(dtype)); },
      [&](const Tensor& tensor) {
        constexpr size_t kSample = 256;
        hash = hash_combine(tensor.size(), std::hash<std::string_view>()(tensor.bytes().text().substr(0, kSample)));
      }};
  std::visit(Overloaded{[&]<class T>(const std::vector<T>& list) { std::ranges::for_each(list, mix); },
                        [&](const auto& item) { mix(item); }},
             value);
  return hash;
}

std::string to_string(const Attribute& value) {
  const auto show = Overloaded{[](std::monostate) { return std::string("none"); },
                               [](int64_t whole) { return std::to_string(whole); },
                               [](double real) { return real_text(real); },
                               [](const std::string& text) { return quote(text); },
                               [](DType dtype) { return std::string(name_of(dtype)); },
                               [](const Tensor& tensor) {
                                 constexpr int64_t kMostShown = 16;
                                 std::vector<std::string> values;
                                 if (tensor.size() > kMostShown) return to_string(tensor.type()) + "{...}";
                                 for (int64_t i = 0; i < tensor.size(); ++i) values.push_back(to_string(tensor.at(i)));
                                 return fmt::format("{}{{{}}}", to_string(tensor.type()), join(values, ", "));
                               }};
  return std::visit(Overloaded{[&]<class T>(const std::vector<T>& list) { return "[" + join(list, ", ", show) + "]"; },
                               [&](const auto& item) { return show(item); }},
                    value);
}

}  // namespace heddle
