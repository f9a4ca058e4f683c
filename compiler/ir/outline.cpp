#include "compiler/ir/outline.h"

namespace heddle {

Program outline_of(const Graph& graph) {
  Program program;
  for (const Value* input : graph.arguments()) program.inputs.push_back({input->name, input->type.capacity()});
  for (const auto& [name, value] : graph.results()) program.outputs.push_back({name, value->type.capacity()});
  program.constants = graph.initial_values();
  for (int32_t i = 0; const Output& update : graph.updates()) program.variables.push_back({update.name, i++});
  return program;
}

}  // namespace heddle
