// If, Loop and Scan on the evaluator and on every device. The expected values are worked out by hand.
#include <algorithm>
#include <tuple>

#include <doctest/doctest.h>

#include "compiler/eval/evaluator.h"
#include "compiler/frontend/json/reader.h"
#include "compiler/frontend/module.h"
#include "compiler/ir/printer.h"
#include "passes/rewrite/rules.h"
#include "runtime/program/inspect.h"
#include "runtime/session.h"
#include "runtime/support/text.h"
#include "tests/codegen/harness.h"

namespace heddle::testing {
namespace {

// Single quotes stand for double ones.
std::string node(const std::string& op, const std::string& inputs, const std::string& outputs,
                 const std::string& attributes = "") {
  return fmt::format("{{'op': '{}', 'inputs': [{}], 'outputs': [{}], 'attrs': {{{}}}}}", op, inputs, outputs,
                     attributes);
}

std::string graph(const std::string& name, const std::string& inputs, const std::vector<std::string>& nodes,
                  const std::string& outputs) {
  return fmt::format("'{}': {{'inputs': [{}], 'nodes': [{}], 'outputs': [{}]}}", name, inputs, join(nodes, ", "),
                     outputs);
}

std::string branches(const std::string& then_node, const std::string& else_node) {
  return graph("then_branch", "", {then_node}, "'r'") + ", " + graph("else_branch", "", {else_node}, "'r'");
}

// Its inputs are x = [1, 2], m = [[1, 2], [3, 4], [5, 6]], n = 3 and yes = true.
std::string file(const std::vector<std::string>& nodes, const std::string& outputs = "'y'",
                 const std::string& more = "") {
  std::string text = fmt::format(
      "{{{}'inputs': {{'x': 'f32[2]', 'm': 'f32[3,2]', 'n': 'i64[]', 'yes': 'bool[]'}}, 'nodes': [{}], 'outputs': "
      "[{}]}}",
      more, join(nodes, ", "), outputs);
  std::ranges::replace(text, '\'', '"');
  return text;
}

std::string spelled(const std::vector<Tensor>& tensors) {
  return join(tensors, "; ", [](const Tensor& tensor) {
    return to_string(tensor.shape()) +
           join(tensor.floats(), "", [](double value) { return fmt::format(" {}", value); });
  });
}

// What every device gives, or the error.
std::string results(const std::string& json) {
  const std::vector<Tensor> values = {Tensor::of_floats({1, 2}), Tensor::of_floats({1, 2, 3, 4, 5, 6}).reshaped({3, 2}),
                                      Tensor::of(Scalar::from_int(3)), Tensor::of(Scalar::from_bool(true))};
  const std::vector<NamedTensor> inputs = {{"x", values[0]}, {"m", values[1]}, {"n", values[2]}, {"yes", values[3]}};
  try {
    const std::string expected = spelled(evaluate(build_module(parse_document(json)).graph, values));
    for (const std::string device : {"cpu", "emu"}) {
      INFO(device);
      CHECK(spelled(run(json, {.device = device, .inputs = inputs}).outputs) == expected);
    }
    return expected;
  } catch (const Error& error) {
    return error.message;
  }
}

const std::string kAddOrSubtract = branches(node("Add", "'x', 'm'", "'r'"), node("Sub", "'m', 1", "'r'"));

TEST_CASE("control flow: an If runs one branch, which may read outer values") {
  CHECK(results(file({node("If", "'yes'", "'y'", kAddOrSubtract)})) == "[3,2] 2 4 4 6 6 8");
  CHECK(results(file({node("If", "'no'", "'y'", kAddOrSubtract), node("Not", "'yes'", "'no'")})) ==
        "[3,2] 0 1 2 3 4 5");
  const std::string safe = node("Gather", "'x', 0", "'r'"), unsafe = node("Gather", "'x', 'n'", "'r'");
  CHECK(results(file({node("If", "'yes'", "'y'", branches(safe, unsafe))})) == "[] 1");
  CHECK(results(file({node("If", "'yes'", "'y'", branches(unsafe, safe))})).starts_with("Gather 'r': "));
}

TEST_CASE("control flow: each straight stretch is replayed as a graph of its own") {
  const auto two_kernels = [](const std::string& from, const std::string& to) {
    return node("Softmax", from, "'" + to + "0'", "'axis': 0") + ", " +
           node("CumSum", "'" + to + "0', 0", "'" + to + "'");
  };
  const std::string body = graph("body", "'i', 'c', 'v'", {two_kernels("'v'", "w")}, "'c', 'w'");
  const std::string json =
      file({two_kernels("'m'", "a"), node("Loop", "'n', null, 'a'", "'b'", body),
            node("If", "'yes'", "'y'", branches(two_kernels("'b'", "r"), node("Neg", "'b'", "'r'")))});
  Session session(compile(json, {.device = "emu"}).program(), find_device("emu"));
  const Graph reference = build_module(parse_document(json)).graph;
  std::vector<int64_t> replayed, launches;
  for (const auto [trips, yes] : {std::pair(3, false), {3, true}, {3, true}, {1, false}, {3, true}}) {
    const std::vector<Tensor> inputs = {Tensor::of_floats({1, 2}),
                                        Tensor::of_floats({1, 2, 3, 4, 5, 9}).reshaped({3, 2}),
                                        Tensor::of(Scalar::from_int(trips)), Tensor::of(Scalar::from_bool(yes))};
    for (size_t i = 0; i < inputs.size(); ++i) session.set_input(session.program().inputs[i].name, inputs[i]);
    session.step();
    const std::vector<double> expected = evaluate(reference, inputs)[0].floats(), found = session.output(0).floats();
    for (size_t i = 0; i < expected.size(); ++i) CHECK(found[i] == doctest::Approx(expected[i]));
    replayed.push_back(session.tally().replayed_steps);
    launches.push_back(session.tally().launches);
  }
  // The second step is the first to take its branch.
  CHECK(replayed == std::vector<int64_t>{0, 0, 1, 2, 3});
  CHECK(launches[1] == launches[4]);
}

TEST_CASE("control flow: an If on a constant is inlined, and its other branch is not typed") {
  const std::string json =
      file({node("Size", "'x'", "'s'"), node("Equal", "'s', 2", "'c'"),
            node("If", "'c'", "'y'", branches(node("Neg", "'x'", "'r'"), node("Reshape", "'x', [7]", "'r'")))});
  CHECK(results(json) == "[2] -1 -2");
  CHECK(launches(run(json).program) == "pointwise_0");
}

TEST_CASE("control flow: a Loop ends by its count or its condition") {
  const auto doubling = [](const std::string& operands) {
    const std::vector nodes = {node("Mul", "'v', 2", "'w'"), node("ReduceMax", "'w'", "'top'"),
                               node("Less", "'top', 30", "'more'")};
    return results(
        file({node("Loop", operands + ", 'x'", "'y'", graph("body", "'i', 'c', 'v'", nodes, "'more', 'w'"))}));
  };
  CHECK(doubling("'n', 'yes'") == "[2] 8 16");
  CHECK(doubling("9, 'yes'") == "[2] 16 32");
  CHECK(doubling("null, true") == "[2] 16 32");
  CHECK(doubling("6, null") == "[2] 64 128");
  CHECK(doubling("0, true") == "[2] 1 2");
  CHECK(doubling("'n', false") == "[2] 1 2");
  CHECK(doubling("null, null") == "Loop 'y': it never ends: it has no trip count, and its condition stays true");
}

TEST_CASE("control flow: carried values change all at once, and scan outputs are stacked") {
  const std::string body =
      graph("body", "'i', 'c', 'a', 'b'", {node("Add", "'a', 'b'", "'sum'")}, "'c', 'sum', 'a', 'b', 'i'");
  CHECK(results(file({node("Loop", "4, true, 'x', [0.0, 0.0]", "'a', 'b', 'bs', 'is'", body)},
                     "'a', 'b', 'bs', 'is'")) == "[2] 5 10; [2] 3 6; [4,2] 0 0 1 2 1 2 2 4; [4] 0 1 2 3");
  const std::string swap = graph("body", "'i', 'c', 'a', 'b'", {}, "'c', 'b', 'a'");
  CHECK(results(file({node("Loop", "'n', null, 'x', [7.0, 8.0]", "'a', 'b'", swap)}, "'a', 'b'")) ==
        "[2] 7 8; [2] 1 2");
}

TEST_CASE("control flow: what a loop reads from outside lives to its end") {
  // The body's later temporaries could take the place of `t` if that ended at its last reader.
  const std::vector nodes = {node("MatMul", "'v', 't'", "'p'"), node("MatMul", "'p', 'p'", "'q'"),
                             node("MatMul", "'q', 'q'", "'u'"), node("MatMul", "'u', 'p'", "'w'")};
  CHECK(results(file({node("Mul", "'x', [[0, 0.5], [1, 0]]", "'t'"),
                      node("Loop", "'n', null, [[1.0, 0.0], [0.0, 1.0]]", "'y'",
                           graph("body", "'i', 'c', 'v'", nodes, "'c', 'w'"))})) == "[2,2] 0 1 1 0");
}

TEST_CASE("control flow: loops and branches nest") {
  const std::string inner = graph("body", "'j', 'c', 'v'", {node("Add", "'v', 'x'", "'w'")}, "'c', 'w'");
  const std::string choice = branches(node("Loop", "'i', null, 'v'", "'r'", inner), node("Neg", "'v'", "'r'"));
  const std::vector nodes = {node("Greater", "'i', 0", "'later'"), node("If", "'later'", "'w'", choice)};
  CHECK(results(file({node("Loop", "4, null, 'x'", "'y'", graph("body", "'i', 'c', 'v'", nodes, "'c', 'w'"))})) ==
        "[2] 5 10");
}

TEST_CASE("control flow: work on constants is done once, outside the step") {
  const std::vector nodes = {node("Expand", "3.0, [100]", "'k'"), node("ReduceSum", "'k'", "'s'"),
                             node("Add", "'v', 's'", "'w'")};
  const std::string body = graph("body", "'i', 'c', 'v'", nodes, "'c', 'w'");
  const std::string varying = file({node("Loop", "2, null, 'x'", "'y'", body)});
  CHECK(results(varying) == "[2] 601 602");
  CHECK(launches(run(varying).program) == "copy copy loop pointwise_0");
  const std::string constant = file({node("Loop", "2, null, [0.0]", "'z'", body), node("Add", "'x', 'z'", "'y'")});
  CHECK(results(constant) == "[2] 601 602");
  CHECK(run(constant).program.step.size() == 1);
}

TEST_CASE("control flow: a constant subscript that is out of range fails only in the branch that is taken") {
  const std::string bad =
      graph("then_branch", "",
            {node("Gather", "[1.0, 2.0], [0, 5]", "'g'"), node("Neg", "'g'", "'h'"), node("Add", "'x', 'h'", "'r'")},
            "'r'") +
      ", " + graph("else_branch", "", {node("Neg", "'x'", "'r'")}, "'r'");
  CHECK(results(file({node("Not", "'yes'", "'no'"), node("If", "'no'", "'y'", bad)})) == "[2] -1 -2");
  const Trial taken{.inputs = {{"yes", Tensor::of(Scalar::from_bool(true))}}};
  CHECK_THROWS_AS(run(file({node("If", "'yes'", "'y'", bad)}), taken), RunError);

  const std::string inner = graph("then_branch", "", {node("Add", "'x', 'g'", "'s'")}, "'s'") + ", " +
                            graph("else_branch", "", {node("Sub", "'x', 'g'", "'s'")}, "'s'");
  const std::string nested =
      graph("then_branch", "", {node("Gather", "[1.0, 2.0], [0, 5]", "'g'"), node("If", "'yes'", "'r'", inner)},
            "'r'") +
      ", " + graph("else_branch", "", {node("Neg", "'x'", "'r'")}, "'r'");
  CHECK(results(file({node("Not", "'yes'", "'no'"), node("If", "'no'", "'y'", nested)})) == "[2] -1 -2");
}

TEST_CASE("control flow: shapes stay static") {
  const auto loop = [](const std::string& operands, const std::vector<std::string>& nodes, const std::string& outputs) {
    return results(
        file({node("Loop", operands + ", 'x'", "null, 'y'", graph("body", "'i', 'c', 'v'", nodes, outputs))}));
  };
  const std::vector growing = {node("Concat", "'v', 'x'", "'w'", "'axis': 0"), node("ReduceSum", "'w'", "'s'")};
  CHECK(loop("3, true", growing, "'c', 'w', 's'") == "[3,1] 6 9 12");
  CHECK(loop("3, true", growing, "'yes', 'w', 's'") ==
        "Loop 'y': a carried value must keep its type, but 'w' starts as f32[2] and becomes f32[4]");
  CHECK(loop("null, true", {node("Less", "'i', 1", "'more'")}, "'more', 'v', 'i'") == "[2] 0 1");
  CHECK(loop("3, true", {}, "'yes', 'v', 'i'") == "[3] 0 1 2");
  CHECK(loop("'n', true", {}, "'c', 'v', 'i'") ==
        "Loop 'y': a length of 'y' depends on data; give the most that it may be with --bound y=N");
  CHECK(loop("3, true", {node("Range", "0, 'i', 1", "'r'"), node("Size", "'r'", "'s'")}, "'c', 'v', 's'") ==
        "[3] 0 1 2");
  CHECK(loop("0, true", {}, "'c', 'v', 'v'") == "[0,2]");
  CHECK(results(file({node("If", "'yes'", "'y'", branches(node("Neg", "'x'", "'r'"), node("Neg", "'m'", "'r'")))})) ==
        "If 'y': its branches give f32[2] and f32[3,2], so it needs the contents of the input 'yes' when compiling; "
        "fix them with --const yes=FILE");
}

TEST_CASE("control flow: a `while` over a counter stays one loop, and is counted when compiling") {
  const auto counting = [](const std::string& limit, const std::string& start, const std::string& step, int end) {
    const std::vector nodes = {node("Add", "'k', " + step, "'next'"),
                               node("Less", fmt::format("'next', {}", end), "'more'"), node("Add", "'v', 'x'", "'w'")};
    const std::string body = graph("body", "'i', 'c', 'k', 'v'", nodes, "'more', 'next', 'w', 'w'");
    return file({node("Loop", fmt::format("{}, true, {}, 'x'", limit, start), "null, null, 'y'", body)});
  };
  CHECK(results(counting("null", "0", "2", 5)) == "[3,2] 2 4 3 6 4 8");
  CHECK(results(counting("2", "0", "2", 5)) == "[2,2] 2 4 3 6");
  CHECK(results(counting("null", "9", "2", 5)) == "[1,2] 2 4");
  CHECK(results(counting("null", "'n'", "2", 5)) ==
        "Loop 'y': a length of 'y' depends on data; give the most that it may be with --bound y=N");
  const auto nodes_for = [&](int end) { return nested_nodes(lower(counting("null", "0", "1", end))).size(); };
  CHECK(nodes_for(5000) == nodes_for(20));
}

// The loop adds up its slices of `data`, from `start` to `end`, which `nodes` may compute from 'at', the list [i].
std::string summing_slices(const std::string& limit, const std::string& data, std::vector<std::string> nodes,
                           const std::string& bounds) {
  nodes.insert(nodes.end(), {node("Unsqueeze", "'i', [0]", "'at'"), node("Slice", data + ", " + bounds, "'part'"),
                             node("ReduceSum", "'part'", "'s'", "'keepdims': 0"), node("Mul", "'v', 10", "'t'"),
                             node("Add", "'t', 's'", "'w'")});
  return node("Loop", limit + ", null, 0.0", "'y'", graph("body", "'i', 'c', 'v'", nodes, "'c', 'w'"));
}

bool has_loop(const std::string& json) { return launches(run(json).program).find("loop") != std::string::npos; }

TEST_CASE("control flow: a Slice that moves with the iteration keeps its loop, unless it may be clamped") {
  const std::vector bounds = {node("Add", "'at', 1", "'next'"),
                              node("Mul", "'at', 2", "'twice'"),
                              node("Add", "'twice', 2", "'beyond'"),
                              node("Add", "'at', 3", "'third'"),
                              node("Sub", "-2, 'at'", "'back'"),
                              node("Sub", "-1, 'at'", "'behind'"),
                              node("Concat", "'at', [1]", "'corner'", "'axis': 0"),
                              node("Concat", "'next', [99]", "'far'", "'axis': 0")};
  const std::tuple<std::string, std::string, std::string, std::string, bool> cases[] = {
      {"3", "'m'", "'at', 'next'", "[] 381", true},
      {"2", "'m'", "'at', 'next', [-1]", "[] 102", true},
      {"3", "'flat'", "'twice', 'beyond'", "[] 381", true},
      {"4", "'flat'", "'at', 'third', [0], [2]", "[] 4690", true},
      {"3", "'flat'", "'back', 'behind'", "[] 543", true},
      {"3", "'m'", "'corner', 'far'", "[] 246", true},
      {"2", "[7.0, 8.0]", "'at', 'next'", "[] 78", true},
      // The last slices are short or empty, or each is longer than the one before.
      {"4", "'m'", "'at', 'next'", "[] 3810", false},
      {"2", "'m'", "'twice', 'beyond'", "[] 111", false},
      {"3", "'flat'", "[0], 'next'", "[] 136", false},
  };
  for (const auto& [limit, data, operands, expected, is_kept] : cases) {
    const std::string json =
        file({node("Reshape", "'m', [6]", "'flat'"), summing_slices(limit, data, bounds, operands)});
    INFO(limit, " slices of ", data, ": ", operands);
    CHECK(results(json) == expected);
    if (data[0] == '\'') CHECK(has_loop(json) == is_kept);
  }
  const std::string gradient =
      file({summing_slices("3", "'m'", bounds, "'at', 'next'"), node("heddle.Grad", "'y', ['m']", "['g']")}, "'g'");
  CHECK(spelled(check_against_ref(gradient).outputs) == "[3,2] 100 100 10 10 1 1");
  CHECK(has_loop(gradient));
}

TEST_CASE("control flow: a Slice may move with several loops, and from inside a branch") {
  const std::vector bounds = {node("Mul", "'row', 2", "'first'"), node("Add", "'first', 'at'", "'start'"),
                              node("Add", "'start', 1", "'end'")};
  const std::string sides = graph("then_branch", "", {summing_slices("2", "'flat'", bounds, "'start', 'end'")}, "'y'") +
                            ", " + graph("else_branch", "", {}, "'zero'");
  const std::string body = graph("body", "'row', 'go'", {node("If", "'yes'", "'r'", sides)}, "'go', 'r'");
  const std::string json = file({node("Reshape", "'m', [6]", "'flat'"), node("Identity", "0.0", "'zero'"),
                                 node("Loop", "3, null", "'rows'", body)},
                                "'rows'");
  CHECK(results(json) == "[3] 12 34 56");
  CHECK(std::ranges::count_if(run(json).program.step,
                              [](const Instruction& each) { return std::holds_alternative<Loop>(each.action); }) == 2);
}

TEST_CASE("control flow: a scatter inside an If changes a loop's buffer in place, unless the old one is still read") {
  const auto scatter = [](const std::string& from, const std::string& at, const std::string& to) {
    return node("ScatterND", from + ", " + at + ", 'x'", to, "'reduction': 'add'");
  };
  const auto filling = [](const std::string& sides, const std::string& summed) {
    const std::vector nodes = {node("Unsqueeze", "'i', [0]", "'at'"), node("Greater", "'i', 0", "'later'"),
                               node("If", "'later'", "'w'", sides), node("Add", "'u', 'w'", "'both'"),
                               node("Add", "'both', " + summed, "'sum'")};
    return file({node("Loop", "'n', null, 'm', 'zeros'", "'y', 'z'",
                      graph("body", "'i', 'c', 'v', 'u'", nodes, "'c', 'w', 'sum'")),
                 node("Sub", "'m', 'm'", "'zeros'")},
                "'y', 'z'");
  };
  const auto copies_in_branch = [](const std::string& json) {
    const std::vector<Instruction> step = run(json).program.step;
    const auto branch =
        std::ranges::find_if(step, [](const Instruction& each) { return std::holds_alternative<Branch>(each.action); });
    return std::count_if(branch + 1, branch + 1 + block_length(*branch),
                         [](const Instruction& each) { return std::holds_alternative<Copy>(each.action); });
  };
  const std::string once = graph("then_branch", "", {scatter("'v'", "'at'", "'r'")}, "'r'") + ", ";
  const std::string twice =
      graph("then_branch", "", {scatter("'v'", "'at'", "'q'"), scatter("'q'", "[0]", "'r'")}, "'r'") + ", ";
  const std::string kept = graph("else_branch", "", {}, "'v'");
  const std::tuple<std::string, std::string, bool> cases[] = {
      {filling(once + kept, "0"), "[3,2] 1 2 4 6 6 8; [3,2] 3 6 11 16 16 20", true},
      {filling(once + graph("else_branch", "", {node("Identity", "'v'", "'r'")}, "'r'"), "0"),
       "[3,2] 1 2 4 6 6 8; [3,2] 3 6 11 16 16 20", true},
      {filling(twice + kept, "0"), "[3,2] 3 6 4 6 6 8; [3,2] 6 12 11 16 16 20", true},
      {filling(once + kept, "'v'"), "[3,2] 1 2 4 6 6 8; [3,2] 6 12 21 30 31 38", false},
      {filling(once + graph("else_branch", "", {}, "'u'"), "0"), "[3,2] 0 0 1 2 1 2; [3,2] 0 0 2 4 1 2", false},
  };
  for (const auto& [json, expected, is_in_place] : cases) {
    CHECK(results(json) == expected);
    CHECK_MESSAGE((copies_in_branch(json) == 0) == is_in_place, launches(run(json).program));
  }
}

TEST_CASE("control flow: a recurrent op and its gradient are a kernel each for each direction, at any length") {
  const auto kernels = [](const std::string& op, int gates, int steps) {
    const std::string json = fmt::format(
        R"({{"inputs": {{"x": "f32[{},2,8]", "w": "f32[2,{},8]", "r": "f32[2,{},8]"}}, "outputs": ["gx", "gr"], "nodes": [
      {{"op": "{}", "inputs": ["x", "w", "r"], "attrs": {{"direction": "bidirectional"}}, "outputs": ["y"]}},
      {{"op": "ReduceMax", "inputs": ["y"], "attrs": {{"keepdims": 0}}, "outputs": ["loss"]}},
      {{"op": "heddle.Grad", "inputs": ["loss", ["x", "r"]], "outputs": [["gx", "gr"]]}}]}})",
        steps, 8 * gates, 8 * gates, op);
    const Graph lowered = lower(json);
    return std::ranges::count_if(lowered.nodes(), [](const Node* each) {
      const auto* call = each->as<KernelCall>();
      return call && std::holds_alternative<RecurrenceKernel>(call->kernel->form);
    });
  };
  for (const auto& [op, gates] : {std::pair{"RNN", 1}, {"GRU", 3}, {"LSTM", 4}}) {
    for (const int steps : {20, 20'000}) CHECK(kernels(op, gates, steps) == 4);
  }
}

TEST_CASE("control flow: a Scan has axes and directions") {
  const auto scan = [](const std::string& start, const std::string& attributes) {
    const std::string body = graph("body", "'s', 'row'", {node("Add", "'s', 'row'", "'t'")}, "'t', 't'");
    return results(
        file({node("Scan", start + ", 'm'", "'z', 'y'", body + ", 'num_scan_inputs': 1" + attributes)}, "'z', 'y'"));
  };
  CHECK(scan("'x'", "") == "[2] 10 14; [3,2] 2 4 5 8 10 14");
  CHECK(scan("'x'", ", 'scan_input_directions': [1]") == "[2] 10 14; [3,2] 6 8 9 12 10 14");
  CHECK(scan("'x'", ", 'scan_output_directions': [1], 'scan_output_axes': [-1]") == "[2] 10 14; [2,3] 10 5 2 14 8 4");
  CHECK(scan("[0.0, 0.0, 0.0]", ", 'scan_input_axes': [1]") == "[3] 3 7 11; [2,3] 1 3 5 3 7 11");
  CHECK(scan("'x'", ", 'scan_input_axes': [0, 0]") == "Scan 'z': scan_input_axes must have 1 item, found 2");
}

TEST_CASE("control flow: a body may hold it, and read the op's attributes") {
  const std::string body = graph("body", "'i', 'c', 'v'", {node("Mul", "'v', 'a', ", "'w'")}, "'c', 'w'");
  const std::string op = "'ops': {'Power': {'inputs': ['a'], 'attrs': {'k': 'i64'}, 'outputs': ['p'], 'body': [" +
                         node("Loop", "'$k - 1', null, 'a'", "'p'", body) + "]}}, ";
  CHECK(results(file({node("Power", "'x'", "'t'", "'k': 2"), node("Power", "'t'", "'y'", "'k': 2")}, "'y'", op)) ==
        "[2] 1 16");
}

TEST_CASE("control flow: mistakes are errors") {
  const auto error = [](const std::string& text) { return results(file({text})); };
  CHECK(error(node("If", "'yes'", "'y'")) == "If 'y': the graph attribute 'then_branch' is required");
  CHECK(error(node("If", "[true, true]", "'y'", kAddOrSubtract)) ==
        "If 'y': the condition must be one bool, found bool[2]");
  CHECK(error(node("If", "'yes'", "'y', 'z'", kAddOrSubtract)) == "If 'y': it has 1 output, and the node names 2");
  CHECK(error(node("If", "'yes'", "'y'", branches(node("Neg", "'y'", "'r'"), node("Neg", "'x'", "'r'")))) ==
        "the nodes form a cycle: 'y' -> 'y'");
  CHECK(error(node("Loop", "1, true", "'y'", graph("body", "'i'", {}, "'i'"))) == "body must have 2 inputs, found 1");
  CHECK(error(node("Loop", "1, true", "'y'", graph("bdy", "", {}, ""))) ==
        "unknown graph attribute 'bdy'; it takes body");
  CHECK(error(node("Neg", "'x'", "'y'", graph("body", "", {}, ""))) ==
        "the attribute 'body' is a graph, which Neg doesn't take");
}

TEST_CASE("control flow: rules run inside regions, which print") {
  const std::string rule = "'rules': [{'name': 'r', 'match': [" + node("Sub", "'a', 1", "'b'") + "], 'replace': [" +
                           node("Add", "'a', -1", "'b'") + "]}], ";
  const std::string choice = branches(node("Sub", "'x', 1", "'r'"), node("Neg", "'x'", "'r'"));
  Module module = build_module(parse_document(file({node("If", "'yes'", "'y'", choice)}, "'y'", rule)));
  CHECK(apply_rules(module, {.verify = true}).verified == 1);
  CHECK(to_string(module.graph) == R"(graph(%x: f32[2], %m: f32[3,2], %n: i64[], %yes: bool[]) {
  %y: f32[2] = branch(%yes, %x)
    graph(%condition: bool[], %x: f32[2]) {
      %0: f32[] = constant {-1.0}
      %r: f32[2] = Add(%x, %0)
      return %r
    }
    graph(%condition: bool[], %x: f32[2]) {
      %r: f32[2] = Neg(%x)
      return %r
    }
  return %y
}
)");
}

TEST_CASE("control flow: a branch writes what it computes in place, and copies its other results") {
  for (const char* device : {"cpu", "emu"}) {
    const Program program = run(file({node("If", "'yes'", "'y'", kAddOrSubtract)}), {.device = device}).program;
    CHECK(std::ranges::none_of(program.step,
                               [](const Instruction& each) { return std::holds_alternative<Copy>(each.action); }));
  }
  // A result that is given twice and read again, one from outside, and a constant one.
  const std::string sides =
      graph("then_branch", "", {node("Neg", "'x'", "'a'"), node("CumSum", "'a', 0", "'b'")}, "'a', 'a', 'b'") + ", " +
      graph("else_branch", "",
            {node("Identity", "'x'", "'a'"), node("Neg", "[5.0, 6.0]", "'b'"), node("Exp", "[0.0, 0.0]", "'c'")},
            "'a', 'b', 'c'");
  CHECK(results(file({node("If", "'yes'", "'p', 'q', 'r'", sides)}, "'p', 'q', 'r'")) ==
        "[2] -1 -2; [2] -1 -2; [2] -1 -3");
  CHECK(results(file({node("Not", "'yes'", "'no'"), node("If", "'no'", "'p', 'q', 'r'", sides)}, "'p', 'q', 'r'")) ==
        "[2] 1 2; [2] -5 -6; [2] 1 1");
}

TEST_CASE("control flow: a program's blocks must nest") {
  const Program good = run(file({node("If", "'yes'", "'y'", kAddOrSubtract)})).program;
  const auto flaw = [&](auto change) {
    Program program = good;
    change(std::get<Branch>(program.step[0].action));
    return find_flaw(program).value_or("none");
  };
  CHECK(flaw([](Branch&) {}) == "none");
  CHECK(flaw([](Branch& branch) { ++branch.else_length; }) ==
        "instruction 0 of step: its block doesn't fit in the one around it");
  CHECK(flaw([](Branch& branch) { branch.then_length = -1; }) ==
        "instruction 0 of step: its block doesn't fit in the one around it");
  CHECK(flaw([](Branch& branch) { branch.condition.bytes = 0; }) ==
        "instruction 0 of step: its condition is not one byte");
}

}  // namespace
}  // namespace heddle::testing
