#include "cli/comparing/step_values.h"

#include <set>

namespace heddle::cli {

Tensors step_values(const Setup& setup, Document document, const Feed& feed, const std::vector<std::string>& names) {
  document.outputs.clear();
  for (const std::string& name : std::set(names.begin(), names.end())) document.outputs.push_back({name});
  Runner runner(setup, std::move(document), feed);
  runner.run({});
  Tensors tensors;
  for (NamedTensor& output : runner.stepper().outputs())
    tensors.emplace(std::move(output.name), std::move(output.tensor));
  return tensors;
}

Setup for_fixed_graph(Setup setup) {
  setup.inputs = {};
  setup.request.bindings = {};
  setup.request.tuning.clear();
  return setup;
}

}  // namespace heddle::cli
