// What the tests of recurrences, grouped products, attention's gradient and the fused loss share.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include <doctest/doctest.h>

#include "runtime/support/text.h"
#include "tests/codegen/cpu_targets.h"
#include "tests/codegen/gpu_trials.h"
#include "tests/codegen/gradient/derivatives.h"
#include "tests/codegen/harness.h"
#include "tests/codegen/ranged.h"

namespace heddle::testing {

// A `compute` op whose output is y. Its inputs are spelled as compute_graph takes them.
struct Computed {
  Names inputs, statements;

  std::string graph(const Names& outputs = {"y"}) const { return compute_graph(inputs, statements, outputs); }

  // Its outputs are the sum of the sines of y, or that of `loss` if the statements define one, and its gradients.
  std::string gradients(const Names& wanted) const {
    Names all = statements, outputs = {"loss"};
    if (std::ranges::none_of(all, [](const std::string& each) { return each.starts_with("loss[]"); }))
      all.emplace_back("loss[] = sum(...: sin(y[...]))");
    for (const std::string& name : wanted) outputs.push_back("d" + name);
    const auto list = [](std::span<const std::string> names) { return double_quoted(join(names, ", ", quote)); };
    const std::string forward = compute_graph(inputs, all, {"loss"});
    return fmt::format(R"({}, {{"op": "heddle.Grad", "inputs": ["loss", [{}]], "outputs": [{}]}}], "outputs": [{}]}})",
                       forward.substr(0, forward.rfind(R"(], "outputs")")), list(wanted),
                       list(std::span(outputs).subspan(1)), list(outputs));
  }
};

template <class Form>
int count_kernels(const Graph& graph) {
  return std::ranges::count_if(nested_nodes(graph), [](const Node* node) {
    return node->as<KernelCall>() && !node->outputs[0]->is_const &&
           std::holds_alternative<Form>(node->as<KernelCall>()->kernel->form);
  });
}

inline int count_loops(const Graph& graph) {
  return std::ranges::count_if(nested_nodes(graph), [](const Node* node) { return node->as<Control>() != nullptr; });
}

// On every CPU target and every emulator.
inline void check_everywhere(const std::string& graph, Trial trial = {}) {
  CAPTURE(graph);
  for (const Target& target : cpu_targets()) {
    trial.target = target;
    check_against_ref(graph, trial);
  }
  trial.target.reset();
  for (const std::string& device : kEmulators) {
    trial.device = device;
    check_against_ref(graph, trial);
  }
}

inline void check_ranged(const std::string& graph, const Ranges& ranges, Trial trial = {}) {
  CAPTURE(graph);
  for (const std::string device : {"cpu", "emu"}) {
    trial.device = device;
    CHECK_MESSAGE(difference_over_range(graph, ranges, trial) == "", device);
  }
}

// A tensor of integers that `element` gives by their offsets.
inline NamedTensor integers(const std::string& name, const TensorType& type,
                            const std::function<int64_t(int64_t)>& element) {
  Tensor tensor(type);
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, Scalar::from_int(element(i)));
  return {name, tensor};
}

}  // namespace heddle::testing
