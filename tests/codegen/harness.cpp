#include "tests/codegen/harness.h"

#include <algorithm>

#include <doctest/doctest.h>

#include "compiler/eval/evaluator.h"
#include "compiler/frontend/json/reader.h"
#include "runtime/program/inspect.h"
#include "runtime/session.h"
#include "runtime/support/text.h"
#include "runtime/tensor/random.h"
#include "tests/codegen/ptxas.h"

namespace heddle::testing {
namespace {

CompileRequest request_for(const Trial& trial, CompileRequest request = {}) {
  request.plugins = trial.plugins;
  request.target = trial.target ? *trial.target : target_of(find_device(trial.device));
  request.precision = trial.precision;
  request.fuse = trial.fuse;
  request.threads = trial.threads;
  request.schedule = trial.schedule;
  return request;
}

std::vector<Tensor> inputs_for(const Graph& graph, const Trial& trial) {
  std::vector<Tensor> tensors;
  for (const Value* input : graph.arguments()) {
    const auto given = std::ranges::find(trial.inputs, input->name, &NamedTensor::name);
    tensors.push_back(given != trial.inputs.end() ? given->tensor : random_tensor(input->type.fixed(), 1, input->name));
  }
  return tensors;
}

TrialResult run_compiled(Compilation& compilation, const std::vector<Tensor>& inputs, const Trial& trial) {
  TrialResult result{.program = compilation.program()};
  if (compilation.request().target.is_gpu()) check_with_ptxas(result.program);
  if (trial.edit) trial.edit(result.program);
  Session session(result.program, find_device(trial.device, trial.threads));
  for (size_t i = 0; i < inputs.size(); ++i) session.set_input(compilation.graph().inputs()[i]->name, inputs[i]);
  session.step();
  for (const NamedTensor& output : session.outputs()) result.outputs.push_back(output.tensor);
  result.counts = session.memory_counts();
  return result;
}

std::string json_list(const std::vector<std::string>& items) {
  return "[" + join(items, ", ", [](const std::string& item) { return '"' + item + '"'; }) + "]";
}

}  // namespace

Compilation compile(std::string_view json, const Trial& trial, CompileRequest request) {
  const Document document = parse_document(json);
  for (const InputSpec& input : document.inputs) {
    if (!input.name.starts_with("const ")) continue;
    TensorType type{.dtype = input.type.dtype};
    for (const auto& dim : input.type.dims) type.shape.push_back(std::get<int64_t>(dim));
    request.bindings.constants.push_back({input.name, random_tensor(type, 1, input.name)});
  }
  return {document, request_for(trial, std::move(request))};
}

Graph lower(std::string_view json, const Trial& trial) { return std::move(compile(json, trial).lowered()); }

TrialResult run(std::string_view json, const Trial& trial) {
  Compilation compilation = compile(json, trial);
  return run_compiled(compilation, inputs_for(compilation.graph(), trial), trial);
}

TrialResult run(const Kernel& kernel, const std::vector<Tensor>& inputs, const Trial& trial) {
  Graph graph;
  for (size_t i = 0; i < inputs.size(); ++i) graph.add_input(fmt::format("x{}", i), ValueType::of(inputs[i].type()));
  std::vector<ValueType> types;
  for (const Buffer& output : kernel.outputs) types.push_back({output.dtype, {output.size}});
  const KernelCall call{.kernel = std::make_shared<Kernel>(kernel), .sites = std::vector<Origin>(kernel.site_count)};
  for (Value* value : graph.add_node(call, graph.inputs(), types, {})->outputs) {
    graph.add_output(fmt::format("y{}", value->position), value);
  }
  Compilation compilation(std::move(graph), Compilation::Stage::Lowered, request_for(trial));
  return run_compiled(compilation, inputs, trial);
}

TrialResult check_against_ref(std::string_view json, const Trial& trial) {
  constexpr size_t kShownCharacters = 2000;
  Compilation reference = compile(json, trial);
  const Graph& graph = reference.for_reference();
  std::vector<Tensor> inputs = inputs_for(graph, trial);
  inputs.insert(inputs.end(), graph.initial_values().begin(), graph.initial_values().end());
  std::vector<Tensor> expected = evaluate(graph, inputs);
  expected.resize(graph.results().size());
  TrialResult result = run(json, trial);
  REQUIRE(result.outputs.size() == expected.size());
  for (size_t i = 0; i < expected.size(); ++i) {
    const Tolerance tolerance = trial.tolerance.value_or(default_tolerance(expected[i].dtype()));
    const std::optional<std::string> difference = find_difference(result.outputs[i], expected[i], tolerance);
    CHECK_MESSAGE(!difference, fmt::format("output '{}' on {} {}: {}\n{}", graph.outputs()[i].name, trial.device,
                                           trial.schedule, difference.value_or(""), json.substr(0, kShownCharacters)));
  }
  return result;
}

std::string launches(const Program& program, const std::vector<Instruction>& instructions) {
  return join(instructions, " ", [&](const Instruction& instruction) { return name_of(program, instruction); });
}

std::string compute_graph(const std::vector<std::string>& inputs, const std::vector<std::string>& statements,
                          const std::vector<std::string>& outputs) {
  std::vector<std::string> declarations, values, parameters;
  for (const std::string& input : inputs) {
    const std::string name = input.substr(0, input.find(':'));
    declarations.push_back(fmt::format(R"("{}": "{}")", name, input.substr(input.rfind(' ') + 1)));
    values.push_back(name);
    parameters.push_back(name.substr(name.rfind(' ') + 1));
  }
  return fmt::format(R"({{"inputs": {{{0}}},
    "ops": {{"test.Op": {{"inputs": {1}, "outputs": {2}, "compute": {3}}}}},
    "nodes": [{{"op": "test.Op", "inputs": {4}, "outputs": {2}}}], "outputs": {2}}})",
                     join(declarations, ", "), json_list(parameters), json_list(outputs), json_list(statements),
                     json_list(values));
}

std::string softmax(std::string_view type) {
  return compute_graph({fmt::format("x: {}", type)}, {"m[i] = max(j: x[i, j])", "e[i, j] = exp(x[i, j] - m[i])",
                                                      "s[i] = sum(j: e[i, j])", "y[i, j] = e[i, j] / s[i]"});
}

}  // namespace heddle::testing
