#include "compiler/ir/outline.h"

#include <algorithm>

#include "compiler/terms/sizes.h"

namespace heddle {
namespace {

Port port_for(const std::string& name, const ValueType& type, FormulaTable& formulas) {
  Port port{name, type.capacity()};
  if (type.is_fixed()) return port;
  for (const Dim dim : type.shape)
    port.dims.push_back(dim.is_fixed() ? PortDim()
                                       : PortDim{formulas.add(dim), std::max<int64_t>(dim.low(), 0), to_string(dim)});
  return port;
}

}  // namespace

Program outline_of(const Graph& graph) {
  FormulaTable formulas;
  return outline_of(graph, formulas);
}

Program outline_of(const Graph& graph, FormulaTable& formulas, const GrowingValues& growing) {
  Program program;
  for (const Value* input : graph.arguments()) {
    const auto grows = std::ranges::find(growing, input->position, &GrowingValue::input);
    program.inputs.push_back(port_for(input->name, grows == growing.end() ? input->type : grows->input_type, formulas));
  }
  for (const auto& [name, value] : graph.results()) {
    const auto grows = std::ranges::find(growing, std::ssize(program.outputs), &GrowingValue::output);
    program.outputs.push_back(port_for(name, grows == growing.end() ? value->type : grows->output_type, formulas));
  }
  for (const GrowingValue& each : growing) {
    const Dim capacity = graph.arguments()[each.input]->shape()[each.axis];
    program.growths.push_back({each.input, each.output, each.axis, capacity.fixed()});
  }
  program.constants = graph.initial_values();
  for (int32_t i = 0; const Output& update : graph.updates()) program.variables.push_back({update.name, i++});
  for (const Requirement& each : graph.requirements()) {
    if (is_decided_by_inputs(each))
      program.requirements.push_back({formulas.add(each.condition), each.message, each.location});
  }
  formulas.write_to(program);
  return program;
}

bool is_decided_by_inputs(const Requirement& requirement) {
  return std::ranges::none_of(sizes_in(requirement.condition), is_measured);
}

}  // namespace heddle
