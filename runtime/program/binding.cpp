#include "runtime/program/binding.h"

#include <algorithm>

#include "runtime/program/inspect.h"
#include "runtime/support/error.h"
#include "runtime/support/escape.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

// Calls visit(input, axis, length) for each ranged dim of the inputs that are known.
template <class Visit>
void for_each_ranged_dim(const Program& program, const InputTypes& types, Visit visit) {
  for (size_t input = 0; input < types.size(); ++input) {
    const Port& port = program.inputs[input];
    for (size_t axis = 0; types[input] && axis < port.dims.size(); ++axis) {
      if (!port.is_fixed(axis)) visit(input, axis, types[input]->shape[axis]);
    }
  }
}

}  // namespace

std::string type_text(const Port& port) {
  std::vector<std::string> dims;
  for (size_t axis = 0; axis < port.type.shape.size(); ++axis)
    dims.push_back(port.is_fixed(axis) ? std::to_string(port.type.shape[axis]) : printable(port.dims[axis].text));
  return fmt::format("{}[{}]", name_of(port.type.dtype), join(dims, ","));
}

Flaw find_misfit(const Port& port, const TensorType& type) {
  const Shape& most = port.type.shape;
  bool has_form = type.dtype == port.type.dtype && type.shape.size() == most.size();
  for (size_t axis = 0; has_form && axis < most.size(); ++axis)
    has_form = !port.is_fixed(axis) || type.shape[axis] == most[axis];
  if (!has_form) return fmt::format("expected {}, found {}", type_text(port), to_string(type));
  for (size_t axis = 0; axis < port.dims.size(); ++axis) {
    if (type.shape[axis] >= port.low(axis) && type.shape[axis] <= most[axis]) continue;
    return fmt::format("its dim {} is {}, outside its range {}..{}", quote(port.dims[axis].text), type.shape[axis],
                       port.low(axis), most[axis]);
  }
  return std::nullopt;
}

size_t match_input(const Program& program, std::string_view name, const TensorType& type) {
  const size_t index = find_port(program.inputs, name, "input");
  if (const Flaw flaw = find_misfit(program.inputs[index], type)) fail_input("the input {}: {}", quote(name), *flaw);
  return index;
}

void SizeBinder::bind(const InputTypes& types) {
  const Program& program = sizes_.program();
  std::ranges::fill(sources_, std::nullopt);
  for_each_ranged_dim(program, types,
                      [&](size_t input, size_t axis, int64_t length) { bind_dim({input, axis}, length); });
  for (size_t i = 0; i < sources_.size(); ++i) {
    if (!sources_[i]) sizes_.set(i, program.sizes[i].low);
  }
  sizes_.update();
  for_each_ranged_dim(program, types,
                      [&](size_t input, size_t axis, int64_t length) { check_dim({input, axis}, length); });
  for (const auto& [condition, message, location] : program.requirements) {
    if (sizes_.holds(condition) || !is_bound(condition)) continue;
    throw InputError(message + sizes_.where_clause(condition), location);
  }
}

void SizeBinder::bind_dim(Source source, int64_t length) {
  const Program& program = sizes_.program();
  const SizeFormula& formula = program.formulas[program.inputs[source.input].dims[source.axis].value.formula];
  if (formula.op != SizeFormula::Op::Size) return;
  std::optional<Source>& first = sources_[formula.value];
  if (!first) {
    first = source;
    sizes_.set(formula.value, length);
  } else if (length != sizes_.size(formula.value)) {
    fail_input("the dim {} is {} in axis {} of the input {}, and {} in axis {} of the input {}",
               quote(program.sizes[formula.value].name), sizes_.size(formula.value), first->axis,
               quote(program.inputs[first->input].name), length, source.axis, quote(program.inputs[source.input].name));
  }
}

// A dim that is an expression binds nothing, and must have the value that the others give it.
void SizeBinder::check_dim(Source source, int64_t length) const {
  const Port& port = sizes_.program().inputs[source.input];
  const PortDim& dim = port.dims[source.axis];
  if (length == sizes_[dim.value] || !is_bound(dim.value)) return;
  fail_input("the input {}: its dim {} is {}, and must be {}{}", quote(port.name), quote(dim.text), length,
             sizes_[dim.value], sizes_.where_clause(dim.value));
}

bool SizeBinder::is_bound(Live live) const {
  return std::ranges::all_of(sizes_in(sizes_.program(), live), [&](size_t i) { return sources_[i].has_value(); });
}

TensorType SizeBinder::least_type(size_t input) const {
  const Port& port = sizes_.program().inputs[input];
  TensorType type = port.type;
  for (size_t axis = 0; axis < port.dims.size(); ++axis) {
    const int64_t most = port.type.shape[axis];
    type.shape[axis] = std::clamp(sizes_.value_or(port.dims[axis].value, most), port.low(axis), most);
  }
  return type;
}

std::vector<TensorType> check_input_types(const Program& program, std::span<const NamedType> given) {
  InputTypes known(program.inputs.size());
  for (const auto& [name, type] : given) known[match_input(program, name, type)] = type;
  SizeBinder binder(program);
  binder.bind(known);
  std::vector<TensorType> types;
  for (size_t i = 0; i < known.size(); ++i) types.push_back(known[i] ? *known[i] : binder.least_type(i));
  return types;
}

}  // namespace heddle
