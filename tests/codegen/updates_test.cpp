// Variables' updates: what they cost, and that sharing memory never changes a result.
#include <algorithm>
#include <random>
#include <set>

#include <doctest/doctest.h>

#include "codegen/selector/selector.h"
#include "compiler/eval/reference.h"
#include "compiler/frontend/json/reader.h"
#include "compiler/frontend/module.h"
#include "runtime/support/text.h"
#include "runtime/tensor/random.h"
#include "tests/codegen/harness.h"
#include "tests/codegen/ptxas.h"
#include "tests/codegen/seeds.h"

namespace heddle::testing {
namespace {

// The last step's outputs, and then the variables. These start from different values, so that a mix-up shows.
std::vector<NamedTensor> after_steps(Stepper& stepper, const Trial& trial) {
  constexpr int kSteps = 3;
  Snapshot start = stepper.snapshot();
  for (auto& [name, tensor] : start.variables) tensor = random_tensor(tensor.type(), 2, name);
  stepper.restore(start);
  for (const Port& port : stepper.program().inputs)
    stepper.set_input(port.name, random_tensor(port.type, 1, port.name));
  for (const auto& [name, tensor] : trial.inputs) stepper.set_input(name, tensor);
  for (int step = 0; step < kSteps; ++step) stepper.queue_step();
  stepper.wait();
  std::vector<NamedTensor> results = stepper.outputs();
  for (const NamedTensor& variable : stepper.snapshot().variables) results.push_back(variable);
  return results;
}

Target target_for(std::string_view device) { return parse_target(device == "cpu" ? "cpu" : "sm_90a"); }

TrialResult check_steps(const std::string& json, const Trial& trial) {
  TrialResult result{.program = compile(json, trial).program()};
  Session session(result.program, find_device(trial.device, 1));
  const Module module = build_module(parse_document(json));
  const std::vector<NamedTensor> expected = after_steps(*make_reference(module.graph), trial);
  for (size_t i = 0; const auto& [name, tensor] : after_steps(session, trial)) {
    const auto difference = find_difference(tensor, expected[i++].tensor, default_tolerance(tensor.dtype()));
    CHECK_MESSAGE(!difference, fmt::format("{} on {}: {}\n{}", name, trial.device, difference.value_or(""), json));
  }
  result.counts = session.memory_counts();
  return result;
}

// The step's instructions, which are the same on both devices.
std::string checked_launches(const std::string& json) {
  const Program program = check_steps(json, {.device = "emu"}).program;
  check_with_ptxas(program);
  CHECK(launches(check_steps(json, {}).program) == launches(program));
  return launches(program);
}

std::string variable(std::string_view name, std::string_view type, std::string_view update) {
  return fmt::format(R"("{}": {{"type": "{}", "values": 0, "update": "{}"}})", name, type, update);
}

std::string node(std::string_view output, std::string_view op, std::string_view inputs, std::string_view attrs = "") {
  return fmt::format(R"({{"op": "{}", "inputs": [{}], "attrs": {{{}}}, "outputs": ["{}"]}})", op, inputs, attrs,
                     output);
}

std::string graph(std::string_view inputs, const std::vector<std::string>& variables,
                  const std::vector<std::string>& nodes, std::string_view outputs = "") {
  return fmt::format(R"({{"inputs": {{{}}}, "variables": {{{}}}, "nodes": [{}], "outputs": [{}]}})", inputs,
                     join(variables, ",\n"), join(nodes, ",\n"), outputs);
}

TEST_CASE("an update with several outputs is one kernel, and no copy") {
  CHECK(checked_launches(graph(R"("g": "f32[1003]")",
                               {variable("w", "f32[1003]", "w1"), variable("m", "f32[1003]", "m1")},
                               {node("m1", "Add", R"("m", "g")"), node("change", "Mul", R"("m1", "m")"),
                                node("w1", "Sub", R"("w", "change")")})) == "pointwise_0");
}

TEST_CASE("an update waits for the other readers") {
  CHECK(checked_launches(graph(R"("x": "f32[33,20]")", {variable("w", "f32[20,24]", "w1")},
                               {node("w1", "Mul", R"("w", 0.5)"), node("y", "MatMul", R"("x", "w")")}, R"("y")")) ==
        "contraction_0 pointwise_0");
}

TEST_CASE("a product's epilogue and a row's end update in place") {
  CHECK(checked_launches(graph(R"("x": "f32[33,20]", "z": "f32[20,27]")", {variable("w", "f32[33,27]", "w1")},
                               {node("y", "MatMul", R"("x", "z")"), node("w1", "Sub", R"("w", "y")")})) ==
        "contraction_0");
  CHECK(checked_launches(graph(R"("x": "f32[33,20]")", {variable("b", "f32[33,1]", "b1")},
                               {node("s", "ReduceSum", R"("x", [1])"), node("b1", "Sub", R"("b", "s")")})) == "row_0");
}

TEST_CASE("every schedule keeps updates in place right") {
  const auto updated_by = [](const std::string& inputs, const std::string& change, std::string_view type) {
    return graph(inputs, {variable("w", type, "w1"), variable("m", type, "m1")},
                 {change, node("m1", "Add", R"("m", "g")"), node("by", "Mul", R"("m1", "m")"),
                  node("w1", "Sub", R"("w", "by")")});
  };
  // Each config is tried on those that it changes.
  const std::string graphs[] = {
      updated_by(R"("x": "f16[70,40]", "z": "f16[40,72]")", node("g", "MatMul", R"("x", "z")"), "f16[70,72]"),
      updated_by(R"("x": "f32[3,300]", "z": "f32[300,72]")", node("g", "MatMul", R"("x", "z")"), "f32[3,72]"),
      updated_by(R"("x": "f32[37,70]")", node("g", "Softmax", R"("x")"), "f32[37,70]"),
      updated_by(R"("x": "f32[37,70]")", node("g", "ReduceSum", R"("x", [0])"), "f32[1,70]"),
      updated_by(R"("x": "f32[37,70]")", node("g", "Transpose", R"("x")"), "f32[70,37]")};
  for (const char* device : {"cpu", "emu"}) {
    const Target target = target_for(device);
    for (const std::string& json : graphs) {
      std::set<std::string> tried;
      for (const std::string& config : config_names(target)) {
        CAPTURE(config);
        if (!tried.insert(compile(json, {.device = device, .schedule = config}).text(CodeStage::Loops)).second)
          continue;
        CHECK(launches(check_steps(json, {.device = device, .schedule = config}).program).find("copy") ==
              std::string::npos);
      }
    }
  }
}

TEST_CASE("an update that reads other elements, or precedes a reader, is copied") {
  const std::vector<std::string> w = {variable("w", "i32[40,40]", "w1")};
  CHECK(checked_launches(graph("", w, {node("w1", "Transpose", R"("w")")})) == "pointwise_0 copy");
  CHECK(checked_launches(graph("", w, {node("w1", "MatMul", R"("w", "w")")})) == "contraction_0 copy");
  CHECK(checked_launches(graph("", w, {node("w1", "Neg", R"("w")"), node("y", "MatMul", R"("w1", "w")")}, R"("y")")) ==
        "pointwise_0 contraction_0 copy");
}

TEST_CASE("swaps, shared updates and outputs that are variables") {
  check_steps(graph(R"("x": "f32[5]")",
                    {variable("a", "f32[5]", "b"), variable("b", "f32[5]", "a"), variable("c", "f32[5]", "sum"),
                     variable("d", "f32[5]", "sum"), variable("same", "f32[5]", "same"),
                     variable("last", "f32[5]", "x"), variable("empty", "f32[0]", "empty")},
                    {node("sum", "Sum", R"("a", "c", "d")")}, R"("a", "c", "sum", "last", "empty")"),
              {});
  CHECK(checked_launches(graph("", {variable("a", "f32[64]", "a1"), variable("b", "f32[64]", "b1")},
                               {node("s", "Add", R"("a", "b")"), node("a1", "Mul", R"("s", "b")"),
                                node("b1", "Sub", R"("s", "a")")})) == "pointwise_0 copy");
}

TEST_CASE("a cache's update writes one row") {
  constexpr int64_t kRowBytes = 2 * 32 * 4, kPositionsBytes = 2 * 32 * 8;
  const std::vector<std::vector<std::string>> updates = {
      {node("next", "TensorScatter", R"("cache", "row", "at")")},
      {node("places", "Expand", R"("at", [1, 2, 1, 32])"),
       node("next", "ScatterElements", R"("cache", "places", "row")", R"("axis": 2)")},
      {node("third", "Mul", R"("at", [0, 0, 1])"), node("places", "Add", R"("third", [[[[0, 0, 0]], [[0, 1, 0]]]])"),
       node("next", "ScatterND", R"("cache", "places", "row")")},
      {node("all", "Range", "0, 500, 1"), node("column", "Unsqueeze", R"("all", [1])"),
       node("is_here", "Equal", R"("column", "at")"), node("next", "Where", R"("is_here", "row", "cache")")},
  };
  for (const std::vector<std::string>& nodes : updates) {
    const std::string json =
        graph(R"("row": "f32[1,2,1,32]", "at": "i64[1]")", {variable("cache", "f32[1,2,500,32]", "next")}, nodes);
    CAPTURE(json);
    const std::vector<NamedTensor> at = {{"at", Tensor::of_ints({321})}};
    const TrialResult result = check_steps(json, {.device = "emu", .inputs = at});
    CHECK(result.counts->global_bytes_written <= kRowBytes + kPositionsBytes);
    CHECK(result.counts->global_bytes_read <= 2 * (kRowBytes + kPositionsBytes));
    CHECK(launches(result.program).find("copy") == std::string::npos);
    CHECK(launches(check_steps(json, {.inputs = at}).program).find("copy") == std::string::npos);
  }
}

TEST_CASE("a Where on a position outside the cache changes nothing") {
  for (const int64_t at : {-1, 100}) {
    check_steps(
        graph(R"("row": "f32[8]", "at": "i64[]")", {variable("cache", "f32[100,8]", "next")},
              {node("all", "Range", "0, 100, 1"), node("is_here", "Equal", R"("at", "all")"),
               node("mask", "Unsqueeze", R"("is_here", [1])"), node("next", "Where", R"("mask", "row", "cache")")}),
        {.inputs = {{"at", Tensor::of(Scalar::from_int(at))}}});
  }
}

// Integers, so that any difference is a fault.
std::string random_graph(std::mt19937& random) {
  std::vector<std::string> names = {"x", "v0", "v1", "v2"}, nodes, variables;
  const auto pick = [&] { return names[random() % names.size()]; };
  for (size_t count = 2 + random() % 5; count > 0; --count) {
    const std::string name = fmt::format("n{}", count), a = '"' + pick() + '"', b = '"' + pick() + '"';
    const std::string choices[] = {node(name, "Add", a + ", 3"),
                                   node(name, "Sub", a + ", " + b),
                                   node(name, "Mul", a + ", " + b),
                                   node(name, "MatMul", a + ", " + b),
                                   node(name, "Transpose", a),
                                   node(name, "CumSum", a + ", 1"),
                                   node(name, "ScatterElements", a + R"(, "at", )" + b, R"("reduction": "add")"),
                                   node(name, "ScatterElements", a + R"(, "at", "x")")};
    nodes.push_back(choices[random() % std::size(choices)]);
    names.push_back(name);
  }
  for (size_t i = 1; i <= 3; ++i) variables.push_back(variable(names[i], "i32[9,9]", pick()));
  std::ranges::shuffle(nodes, random);
  return graph(R"("x": "i32[9,9]", "at": "i64[9,9]")", variables, nodes, '"' + pick() + '"');
}

TEST_CASE("random graphs with variables match the evaluator") {
  for (const int64_t seed : seeds(24)) {
    std::mt19937 random(seed);
    check_steps(random_graph(random), {.device = seed % 2 == 0 ? "emu" : "cpu"});
  }
}

}  // namespace
}  // namespace heddle::testing
