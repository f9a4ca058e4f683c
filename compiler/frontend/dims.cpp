#include "compiler/frontend/dims.h"

#include <algorithm>
#include <set>

#include "runtime/support/messages.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

std::string axis_name(const InputSpec& input, size_t axis) { return fmt::format("{}.{}", input.name, axis); }

}  // namespace

InputDims::InputDims(const Document& document, const std::map<std::string, SizeRange>& given)
    : names_are_hints_(document.dim_names_are_hints), stated_(given) {
  for (const DimSpec& dim : document.dims) stated_.try_emplace(dim.name, dim.range);
  std::set<std::string> names;
  for (const InputSpec& input : document.inputs) {
    for (std::string& name : names_of(input)) names.insert(std::move(name));
  }
  for (const auto& [name, range] : stated_) {
    if (!names.contains(name)) {
      const auto written = std::ranges::find(document.dims, name, &DimSpec::name);
      fail_input(written == document.dims.end() ? Location() : written->location, "the graph has no dim named {}{}",
                 quote(name), suggestion(name, {names.begin(), names.end()}));
    }
    if (range.low < range.high) ranges_[name] = range;
    if (range.low == range.high)
      bound_[name] = {range.low, given.contains(name) ? "--dim" : "the graph's 'dims'", true};
  }
}

std::vector<std::string> InputDims::names_of(const InputSpec& input) const {
  std::vector<std::string> names;
  for (size_t axis = 0; axis < input.type.dims.size(); ++axis) {
    const auto* name = std::get_if<std::string>(&input.type.dims[axis]);
    if (name) names.push_back(*name);
    if (name && names_are_hints_) names.push_back(axis_name(input, axis));
  }
  if (input.type.has_rank) return names;
  // Its axes are counted from 0, with no gaps.
  while (is_stated(input, names.size())) names.push_back(axis_name(input, names.size()));
  names.push_back(axis_name(input, names.size()));
  return names;
}

bool InputDims::is_stated(const InputSpec& input, size_t axis) const {
  return (!input.type.has_rank || names_are_hints_) && stated_.contains(axis_name(input, axis));
}

std::optional<std::string> InputDims::name_at(const InputSpec& input, size_t axis) const {
  if (is_stated(input, axis)) return axis_name(input, axis);
  const auto* name = input.type.has_rank ? std::get_if<std::string>(&input.type.dims[axis]) : nullptr;
  return name ? std::optional(*name) : std::nullopt;
}

Flaw InputDims::bind_name(const std::string& name, int64_t extent, const InputSpec& input, bool is_constant) {
  if (const auto ranged = ranges_.find(name); ranged != ranges_.end()) {
    const auto [low, high, usual] = ranged->second;
    if (extent < low || extent > high)
      return fmt::format("; {} is {}, which is outside its range {}..{}", quote(name), extent, low, high);
    if (!is_constant || names_are_hints_) return std::nullopt;
    ranges_.erase(ranged);
  }
  const Binding own{extent, "input " + quote(input.name)};
  const Binding& first = bound_.try_emplace(name, own).first->second;
  if (first.extent == extent) return std::nullopt;
  if (!names_are_hints_ || first.is_stated)
    return fmt::format("; {} is {} from {}", quote(name), first.extent, first.source);
  rivals_.try_emplace(name, own);
  return std::nullopt;
}

void InputDims::bind(const InputSpec& input, const TensorType& given, bool is_constant) {
  const auto mismatch = [&](const std::string& detail) {
    fail_input(input.location, "input {}: expected {}, found {}{}", quote(input.name), to_string(input.type),
               to_string(given), detail);
  };
  const bool has_rank = input.type.has_rank;
  if (given.dtype != input.type.dtype || (has_rank && given.shape.size() != input.type.dims.size())) mismatch("");
  for (size_t axis = 0; axis < given.shape.size(); ++axis) {
    if (const std::optional<std::string> name = name_at(input, axis)) {
      if (const Flaw flaw = bind_name(*name, given.shape[axis], input, is_constant)) mismatch(*flaw);
    } else if (has_rank && std::get<int64_t>(input.type.dims[axis]) != given.shape[axis]) {
      mismatch("");
    }
  }
  if (is_stated(input, given.shape.size())) mismatch("; --dim gives it more axes");
  shapes_[input.name] = given.shape;
}

Dim InputDims::dim_at(const InputSpec& input, size_t axis, SizeNames& sizes) const {
  const std::optional<std::string> name = name_at(input, axis);
  if (name && ranges_.contains(*name)) return sizes.ranged(*name);
  if (shapes_.contains(input.name)) return shapes_.at(input.name)[axis];
  if (!name) return std::get<int64_t>(input.type.dims[axis]);
  if (rivals_.contains(*name)) {
    fail_input(input.location, "{}; give input {} its length with --dim {}=N", describe_clash(*name), quote(input.name),
               axis_name(input, axis));
  }
  return bound_.contains(*name) ? bound_.at(*name).extent : sizes.open(*name, input);
}

ValueType InputDims::type_of(const InputSpec& input, SizeNames& sizes) const {
  size_t rank = input.type.dims.size();
  if (shapes_.contains(input.name)) {
    rank = shapes_.at(input.name).size();
  } else if (!input.type.has_rank) {
    while (is_stated(input, rank)) ++rank;
    if (rank == 0) {
      fail_input(input.location,
                 "the input {} has no declared rank; give its shape with --dim {}=N --dim {}=N and so on",
                 quote(input.name), axis_name(input, 0), axis_name(input, 1));
    }
  }
  ValueType type{input.type.dtype};
  for (size_t axis = 0; axis < rank; ++axis) type.shape.push_back(dim_at(input, axis, sizes));
  blamed_on(input.location, "input " + quote(input.name) + ": ", [&] { check_shape(type.shape); });
  return type;
}

std::string InputDims::describe_clash(const std::string& name) const {
  const Binding &first = bound_.at(name), &rival = rivals_.at(name);
  return fmt::format("the dim {} is {} in {} and {} in {}", quote(name), first.extent, first.source, rival.extent,
                     rival.source);
}

std::vector<Note> InputDims::clashes() const {
  std::vector<Note> notes;
  for (const auto& [name, rival] : rivals_) notes.push_back({.message = describe_clash(name)});
  return notes;
}

}  // namespace heddle
