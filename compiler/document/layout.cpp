#include "compiler/document/layout.h"

#include <algorithm>
#include <variant>
#include <vector>

#include "compiler/builder/errors.h"
#include "runtime/support/text.h"

namespace heddle {

Datum map_values(const Datum& datum, const std::function<Value*(Value*)>& change) {
  if (const auto* value = datum.as<Value*>()) return change(*value);
  const auto* list = datum.as<Data>();
  if (!list) return datum;
  Data items;
  for (const Datum& item : *list) items.push_back(map_values(item, change));
  return items;
}

bool has_only_tensors(const Datum& datum) {
  const auto is_tensor = [](const Datum& item) { return item.as<Value*>() != nullptr; };
  const auto* list = datum.as<Data>();
  return list ? std::ranges::all_of(*list, is_tensor) : is_tensor(datum) || datum.is_absent();
}

void name_values(const Datum& datum, std::string_view name, const std::function<bool(const Value*)>& is_own) {
  for (int position = 0; Value* value : flattened({datum})) {
    if (is_own(value)) value->name = datum.as<Data>() ? fmt::format("{}.{}", name, position) : std::string(name);
    ++position;
  }
}

Data layout_of(std::span<const Operand> operands) {
  const Datum tensor = static_cast<Value*>(nullptr);
  Data layout;
  for (const Operand& operand : operands) {
    const auto* literal = std::get_if<Literal>(&operand);
    if (const auto* list = std::get_if<std::vector<Operand>>(&operand)) {
      layout.emplace_back(Data(list->size(), tensor));
    } else if (literal && literal->shape == Shape{0}) {
      layout.emplace_back(Data());  // An empty list is passed as `[]` is.
    } else {
      layout.push_back(std::holds_alternative<std::monostate>(operand) ? Datum() : tensor);
    }
  }
  return layout;
}

Values input_values(Builder& builder, const BoundRequest& bound) {
  Values values;
  for (const auto& input : bound.inputs) {
    const auto* tensor = std::get_if<Tensor>(&input);
    values.push_back(tensor ? builder.constant(*tensor) : std::get<Value*>(input));
  }
  return values;
}

Values flattened(const Data& data) {
  Values values;
  for (const Datum& datum : data) map_values(datum, [&](Value* value) { return values.emplace_back(value); });
  return values;
}

Data laid_out(const Values& values, const Data& layout) {
  size_t next = 0;
  Data data;
  for (const Datum& place : layout) data.push_back(map_values(place, [&](Value*) { return values.at(next++); }));
  while (next < values.size()) data.emplace_back(values[next++]);
  return data;
}

Values only_tensors(const Data& data, std::string_view what) {
  for (const Datum& datum : data) {
    if (!datum.as<Value*>())
      throw IllTypedError(fmt::format("{} must be a tensor, found {}", what, layout_text(datum)));
  }
  return flattened(data);
}

bool is_laid_out_alike(const Datum& a, const Datum& b) {
  return a.index() == b.index() && (!a.as<Data>() || a.as<Data>()->size() == b.as<Data>()->size());
}

std::string layout_text(const Datum& datum) {
  if (const auto* list = datum.as<Data>()) return "a sequence of " + plural(list->size(), "tensor");
  return datum.is_absent() ? "an empty optional" : "a tensor";
}

}  // namespace heddle
