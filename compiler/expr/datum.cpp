// Conversions between the values of expressions and those of nodes, and how they are compared and shown.
#include <algorithm>

#include "compiler/expr/arithmetic.h"
#include "compiler/expr/evaluate.h"
#include "compiler/expr/numbers.h"
#include "compiler/terms/sizes.h"
#include "runtime/support/overloaded.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

bool is_real(const Datum& datum) { return datum.as<Scalar>() && is_float(datum.as<Scalar>()->dtype()); }
bool is_text(const Datum& datum) { return datum.as<std::string>() != nullptr; }

Datum item_of(int64_t value) { return Scalar::from_int(value); }
Datum item_of(double value) { return Scalar::from_float(value); }
Datum item_of(const std::string& value) { return value; }

template <class Convert>
auto convert_all(const Data& list, Convert convert) {
  std::vector<decltype(convert(list[0]))> items;
  for (const Datum& item : list) items.push_back(convert(item));
  return items;
}

std::optional<Attribute> list_attribute(const Data& list) {
  if (std::ranges::all_of(list, &Datum::is_number)) {
    if (std::ranges::any_of(list, is_real)) {
      return convert_all(list, [](const Datum& item) { return item.as<Scalar>()->as_float(); });
    }
    return convert_all(list, [](const Datum& item) { return item.as<Scalar>()->as_int(); });
  }
  if (!std::ranges::all_of(list, is_text)) return std::nullopt;
  return convert_all(list, [](const Datum& item) { return *item.as<std::string>(); });
}

// Appends the numbers at the bottom, and gives their shape. Nothing unless it is a number, or lists of one shape.
std::optional<Shape> gather_numbers(const Datum& datum, Data& numbers) {
  if (datum.is_number()) {
    numbers.push_back(datum);
    return Shape();
  }
  const auto* list = datum.as<Data>();
  if (!list) return std::nullopt;
  Shape shape;
  for (const Datum& item : *list) {
    const std::optional<Shape> part = gather_numbers(item, numbers);
    if (!part || (&item != list->data() && *part != shape)) return std::nullopt;
    shape = *part;
  }
  shape.insert(shape.begin(), std::ssize(*list));
  return shape;
}

void add_sizes(Terms& sizes, const Datum& datum) {
  if (const auto* number = datum.as<Ranged>()) heddle::add_sizes(sizes, number->term);
  if (const auto* list = datum.as<Data>()) {
    for (const Datum& item : *list) add_sizes(sizes, item);
  }
}

Datum list_equality(const Data& a, const Data& b) {
  Datum all = Scalar::from_bool(a.size() == b.size());
  for (size_t i = 0; i < a.size() && !expr::is_always(all, false); ++i)
    all = expr::compute(Operator::And, all, equality(a[i], b[i]), {});
  return all;
}

std::string text_of(Ranged number) {
  const std::optional<Dim> dim = number.term.dtype() == DType::I64 ? as_dim(number.term) : std::nullopt;
  return dim ? to_string(*dim) : to_string(number.term);
}

}  // namespace

const Datum* Environment::find(std::string_view name) const {
  for (size_t i = bindings_.size(); i-- > 0;) {
    if (bindings_[i].first == name) return &bindings_[i].second;
  }
  return nullptr;
}

std::vector<std::string> Environment::names() const {
  std::vector<std::string> names;
  for (const auto& binding : bindings_) names.push_back(binding.first);
  return names;
}

Datum to_datum(const Attribute& attribute, AttributeType type) {
  return std::visit(Overloaded{
                        [&](int64_t value) -> Datum {
                          return type == AttributeType::Bool ? Scalar::from_bool(value != 0) : Scalar::from_int(value);
                        },
                        [](double value) { return item_of(value); },
                        []<class T>(const std::vector<T>& values) -> Datum {
                          Data list;
                          for (const T& value : values) list.push_back(item_of(value));
                          return list;
                        },
                        [](const auto& value) -> Datum { return value; },
                    },
                    attribute);
}

Datum to_datum(std::span<Value* const> list) { return Data(list.begin(), list.end()); }

Datum to_datum(Term number) { return number.kind() == TermKind::Constant ? Datum(number.value()) : Ranged{number}; }

Term to_term(const Datum& number) {
  return number.as<Scalar>() ? Term(*number.as<Scalar>()) : std::get<Ranged>(number).term;
}

void require_fixed(const Datum& datum, std::string_view what, const Location& location) {
  Terms sizes;
  add_sizes(sizes, datum);
  if (sizes.empty()) return;
  throw NotStaticError(fmt::format("{} must be fixed, and is {}{}", what, to_string(datum), how_to_fix(sizes)),
                       location);
}

Attribute to_attribute(const Datum& datum, const Location& location) {
  require_fixed(datum, "an attribute", location);
  if (datum.is_absent()) return {};
  if (const auto* number = datum.as<Scalar>()) return is_real(datum) ? Attribute(number->as_float()) : number->as_int();
  if (const auto* text = datum.as<std::string>()) return *text;
  if (const auto* dtype = datum.as<DType>()) return *dtype;
  if (const auto* tensor = datum.as<Tensor>()) return *tensor;
  if (const auto* list = datum.as<Data>()) {
    if (std::optional<Attribute> attribute = list_attribute(*list)) return std::move(*attribute);
  }
  fail_input(location, "{} can't be an attribute{}", describe(datum),
             datum.as<Value*>() ? "; scalar() and values() give a constant's contents" : "");
}

Operand to_operand(const Datum& datum, const Location& location, const RangedOperand& ranged) {
  if (datum.is_absent()) return {};
  if (const auto* value = datum.as<Value*>()) return *value;
  if (const auto* tensor = datum.as<Tensor>()) return *tensor;
  if (Data numbers; const std::optional<Shape> shape = gather_numbers(datum, numbers)) {
    const auto is_ranged = [](const Datum& number) { return number.as<Ranged>() != nullptr; };
    if (ranged && std::ranges::any_of(numbers, is_ranged)) return ranged({*shape, convert_all(numbers, to_term)});
    require_fixed(datum, "this operand", location);
    const auto computed = [](const Datum& number) { return expr::as_computed(*number.as<Scalar>(), DType::F64); };
    return Literal{*shape, convert_all(numbers, computed)};
  }
  const auto* list = datum.as<Data>();
  if (!list || std::ranges::none_of(*list, [](const Datum& item) { return item.as<Value*>() != nullptr; })) {
    fail_input(location, "{} can't be an operand", describe(datum));
  }
  return convert_all(*list, [&](const Datum& item) { return to_operand(item, location, ranged); });
}

Datum equality(const Datum& a, const Datum& b) {
  if (a.is_number() && b.is_number()) return expr::compute(Operator::Equal, a, b, {});
  if (a.as<Data>() && b.as<Data>()) return list_equality(*a.as<Data>(), *b.as<Data>());
  if (a.as<DType>() && is_text(b)) return Scalar::from_bool(parse_dtype(*b.as<std::string>()) == *a.as<DType>());
  if (b.as<DType>() && is_text(a)) return equality(b, a);
  const Overloaded is_same{[](const Data&) { return false; },
                           [&]<class T>(const T& value) { return b.as<T>() && value == *b.as<T>(); }};
  return Scalar::from_bool(std::visit(is_same, static_cast<const Datum::variant&>(a)));
}

bool same_datum(const Datum& a, const Datum& b) { return expr::is_always(equality(a, b), true); }

std::string to_string(const Datum& datum) {
  return std::visit(Overloaded{
                        [](std::monostate) { return std::string("absent"); },
                        [](Scalar number) { return to_string(number); },
                        [](Ranged number) { return text_of(number); },
                        [](const std::string& text) { return quote(text); },
                        [](DType dtype) { return std::string(name_of(dtype)); },
                        [](Value* value) { return to_string(value->type); },
                        [](const Tensor& tensor) { return to_string(tensor.type()); },
                        [](const Data& list) {
                          constexpr size_t kShown = 32;
                          const std::span shown(list.data(), std::min(list.size(), kShown));
                          return "[" + join(shown, ", ", [](const Datum& item) { return to_string(item); }) +
                                 (list.size() > kShown ? ", ...]" : "]");
                        },
                    },
                    static_cast<const Datum::variant&>(datum));
}

std::string describe(const Datum& datum) {
  if (datum.is_absent()) return "an absent value";
  if (datum.is_number())
    return (to_term(datum).dtype() == DType::Bool ? "the bool " : "the number ") + to_string(datum);
  if (is_text(datum)) return "the text " + to_string(datum);
  if (datum.as<DType>()) return "the dtype " + to_string(datum);
  return (datum.as<Data>() ? "the list " : "the tensor ") + to_string(datum);
}

}  // namespace heddle
