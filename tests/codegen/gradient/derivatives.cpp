#include "tests/codegen/gradient/derivatives.h"

#include <algorithm>
#include <cmath>

#include <doctest/doctest.h>

#include "compiler/eval/evaluator.h"
#include "compiler/frontend/json/reader.h"
#include "compiler/ir/verifier.h"
#include "passes/autodiff/gradients.h"
#include "runtime/support/split.h"
#include "runtime/support/text.h"
#include "runtime/tensor/random.h"
#include "tests/codegen/harness.h"

namespace heddle::testing {
namespace {

using Names = std::vector<std::string>;

constexpr double kStep = 1e-6;

std::string list(const Names& names) { return "[" + join(names, ", ", quote) + "]"; }

std::string declared_inputs(const Function& function) {
  return join(split(function.inputs, ' '), ", ", [](std::string_view input) {
    return fmt::format("'{}': 'f64{}'", input.substr(0, input.find('[')), input.substr(input.find('[')));
  });
}

class Evaluation {
 public:
  explicit Evaluation(const std::string& json) : graph_(build_module(parse_document(json)).graph) {
    build_gradients(graph_, {});
    verify(graph_);
  }

  std::vector<Tensor> operator()(const std::vector<NamedTensor>& inputs) const {
    std::vector<Tensor> tensors;
    for (const NamedTensor& input : inputs) tensors.push_back(input.tensor);
    tensors.insert(tensors.end(), graph_.initial_values().begin(), graph_.initial_values().end());
    return evaluate(graph_, tensors);
  }

  // Of the first output, as one input moves.
  double slope(std::vector<NamedTensor> inputs, size_t which, const std::vector<double>& direction) const {
    const Tensor start = inputs[which].tensor;
    const auto at = [&](double step) {
      Tensor moved(start.type());
      for (int64_t i = 0; i < moved.size(); ++i)
        moved.set(i, Scalar::from_float(start.at(i).as_float() + step * direction[i]));
      inputs[which].tensor = moved;
      return (*this)(inputs)[0].at(0).as_float();
    };
    return (at(kStep) - at(-kStep)) / (2 * kStep);
  }

 private:
  Graph graph_;
};

bool is_close(double found, double expected) { return std::abs(found - expected) <= 1e-6 * (1 + std::abs(expected)); }

}  // namespace

std::string double_quoted(std::string json) {
  std::ranges::replace(json, '\'', '"');
  return json;
}

std::string with_loss(const Function& function, int order, bool wants_gradients) {
  Names xs, values, outputs;
  for (const std::string_view input : split(function.inputs, ' ')) xs.emplace_back(input.substr(0, input.find('[')));
  for (const std::string_view name : split(function.outputs, ' ')) values.emplace_back(name);
  std::string nodes = function.nodes;
  for (int n = 0; n < order; ++n) {
    Names sums;
    for (const std::string& value : values) {
      sums.push_back("sum " + value);
      nodes += fmt::format(
          ", {{'op': 'Sin', 'inputs': ['{0}'], 'outputs': ['sin {0}']}}, {{'op': 'ReduceSum', 'inputs': ['sin {0}'], "
          "'attrs': {{'keepdims': 0}}, 'outputs': ['sum {0}']}}",
          value);
    }
    values.clear();
    for (const std::string& x : xs) values.push_back(fmt::format("d{} {}", n, x));
    outputs = {fmt::format("loss{}", n)};
    nodes += fmt::format(", {{'op': 'Sum', 'inputs': {}, 'outputs': ['loss{}']}}", list(sums), n);
    if (n + 1 < order || wants_gradients) {
      nodes +=
          fmt::format(", {{'op': 'heddle.Grad', 'inputs': ['loss{}', {}], 'outputs': {}}}", n, list(xs), list(values));
    }
  }
  if (wants_gradients) outputs.insert(outputs.end(), values.begin(), values.end());
  return double_quoted(fmt::format("{{'opset': {}, {} 'inputs': {{{}}}, 'nodes': [{}], 'outputs': {}}}", function.opset,
                                   function.members, declared_inputs(function), nodes, list(outputs)));
}

std::vector<NamedTensor> inputs_of(const Function& function) {
  std::vector<NamedTensor> inputs;
  const Module module = build_module(parse_document(double_quoted("{'inputs': {" + declared_inputs(function) + "}}")));
  for (const Value* input : module.graph.inputs()) {
    const Tensor uniform = random_tensor(input->type.fixed(), 7, input->name);
    Tensor tensor(input->type.fixed());
    const double centre = input->name.starts_with('p') ? 2 : 0;
    for (int64_t i = 0; i < tensor.size(); ++i)
      tensor.set(i, Scalar::from_float(centre + 0.9 * uniform.at(i).as_float()));
    inputs.push_back({input->name, tensor});
  }
  return inputs;
}

void check_derivatives(const Function& function) {
  INFO(function.inputs, " ", function.members, " ", function.nodes);
  const std::vector<NamedTensor> inputs = inputs_of(function);
  const Evaluation loss(with_loss(function, 1, false)), second_loss(with_loss(function, 2, false));
  const std::vector<Tensor> first = Evaluation(with_loss(function, 1, true))(inputs),
                            second = Evaluation(with_loss(function, 2, true))(inputs);
  for (size_t which = 0; which < inputs.size(); ++which) {
    const auto& [name, tensor] = inputs[which];
    REQUIRE(first[which + 1].type() == tensor.type());
    std::string fault;
    for (int64_t i = 0; i < tensor.size() && fault.empty(); ++i) {
      std::vector<double> direction(tensor.size());
      direction[i] = 1;
      const double expected = loss.slope(inputs, which, direction), found = first[which + 1].at(i).as_float();
      if (!is_close(found, expected))
        fault = fmt::format("element {} of {}: expected {}, found {}", i, name, expected, found);
    }
    const std::vector<double> direction = random_tensor(tensor.type(), 8, name).floats();
    const double expected = second_loss.slope(inputs, which, direction);
    double found = 0;
    for (int64_t i = 0; i < tensor.size(); ++i) found += direction[i] * second[which + 1].at(i).as_float();
    if (fault.empty() && !is_close(found, expected))
      fault = fmt::format("second, of {}: expected {}, found {}", name, expected, found);
    CHECK(fault == "");
  }
}

void check_gradients_on(const std::string& device, const Function& function) {
  check_against_ref(with_loss(function, 1, true),
                    {.device = device, .inputs = inputs_of(function), .tolerance = Tolerance{1e-9, 1e-11}});
}

}  // namespace heddle::testing
