// Forces every GPU config on a kernel with ranged dims. Each config takes one of its graphs, and with
// HEDDLE_RANDOM_GRAPHS=8 it takes all of them in turn.
#include <map>
#include <set>

#include <doctest/doctest.h>

#include "codegen/selector/selector.h"
#include "compiler/eval/evaluator.h"
#include "tests/codegen/gpu_trials.h"
#include "tests/codegen/ptxas.h"
#include "tests/codegen/ranged.h"
#include "tests/codegen/seeds.h"

namespace heddle::testing {
namespace {

struct RangedGraph {
  std::string name, json;
  Ranges ranges;
  std::vector<Point> points;  // The first is odd, and must get the forced config.
  Names takers;               // Prefixes of the configs that must take it.
  Tolerance tolerance = {0, 0};
  Precision precision = Precision::F32;
};

// The inputs are named a, b and so on.
std::string op_graph(std::string_view op, const Names& types, std::string_view attributes) {
  std::string inputs, names;
  for (char name = 'a'; const std::string& type : types) {
    inputs += fmt::format(R"("{}": "{}",)", name, type);
    names += fmt::format(R"("{}",)", name++);
  }
  return fmt::format(R"({{"inputs": {{{}}}, "outputs": ["y"],
      "nodes": [{{"op": "{}", "inputs": [{}], "attrs": {{{}}}, "outputs": ["y"]}}]}})",
                     inputs, op, names, attributes);
}

// Each size has its own values, one for each step, and the range that they span.
RangedGraph ranged(std::string name, std::string json, const std::map<std::string, Shape>& sizes, Names takers,
                   Tolerance tolerance = {0, 0}, Precision precision = Precision::F32) {
  RangedGraph graph{std::move(name), std::move(json), {}, {}, std::move(takers), tolerance, precision};
  for (const auto& [size, values] : sizes) {
    graph.ranges[size] = {std::ranges::min(values), std::ranges::max(values)};
    graph.points.resize(values.size());
    for (size_t i = 0; i < values.size(); ++i) graph.points[i][size] = values[i];
  }
  return graph;
}

std::vector<RangedGraph> products() {
  const Names all = {"wgmma", "gather", "mma", "fma-32", "fma-64", "fma-128x64"};
  const Names small = {"mma-32", "mma-64", "mma-128x64", "fma-32", "fma-64", "fma-128x64", "plain"};
  const std::string batched = "y[p, i, j] = sum(k: a[p, i, k] * b[p, j, k])";
  const std::string padded = R"("pads": [1, 1, 1, 1])";
  return {
      ranged("rows",
             compute_graph({"a: f16[m,72]", "b: f16[40,72]", "bias: f16[40]", "skip: f16[m,40]"},
                           {"y[i, j] = max(sum(k: a[i, k] * b[j, k]) + bias[j], -2) + skip[i, j]"}),
             {{"m", {131, 400, 1, 33, 257}}}, all),
      ranged("batch, rows and columns", compute_graph({"a: bf16[p,m,16]", "b: bf16[p,n,16]"}, {batched}),
             {{"p", {2, 1, 3, 1}}, {"m", {133, 260, 5, 17}}, {"n", {21, 9, 270, 64}}}, all),
      ranged("depth", compute_graph({"a: f16[k,136]", "b: f16[k,24]"}, {"y[i, j] = sum(k: a[k, i] * b[k, j])"}),
             {{"k", {77, 600, 0, 1, 64}}}, {"wgmma", "mma"}),
      ranged("f32", compute_graph({"a: f32[p,m,36]", "b: f32[p,n,36]"}, {batched}),
             {{"p", {2, 1, 3}}, {"m", {133, 260, 5}}, {"n", {21, 9, 70}}}, {"wgmma", "mma", "fma"}, {0, 0},
             Precision::Tf32),
      ranged("unaligned", op_graph("MatMul", {"f16[m,k]", "f16[k,n]"}, ""),
             {{"m", {67, 140, 5}}, {"n", {35, 9, 70}}, {"k", {45, 3, 130}}}, small),
      ranged("split rows", op_graph("MatMul", {"f16[m,4096]", "f16[4096,8]"}, ""), {{"m", {9, 40, 1}}},
             {"wgmma-64", "mma-64"}),
      ranged("split depth", compute_graph({"a: f32[k,8]", "b: f32[k,8]"}, {"y[i, j] = sum(k: a[k, i] * b[k, j])"}),
             {{"k", {5001, 9000, 4100}}}, {"fma-32"}),
      ranged("few rows", op_graph("MatMul", {"f32[m,40]", "f32[40,72]"}, ""), {{"m", {3, 4, 1, 2}}}, {"column"}),
      ranged("codes",
             compute_graph({"a: f16[m,96]", "const w: u8[24,96]", "const s: f16[24,3]"},
                           {"y[i, j] = f32(sum(k: a[i, k] * f16(f32(w[j, k] - 1) * round(4 * s[j, k // 32]))))"}),
             {{"m", {35, 1, 40}}}, {"codes"}),
      ranged("convolved batch", op_graph("Conv", {"f16[p,16,7,5]", "f16[24,16,3,3]"}, padded), {{"p", {3, 8, 1}}},
             {"gather", "mma"}),
      ranged("convolved image",
             op_graph("Conv", {"f16[2,16,h,w]", "f16[24,16,3,3]"}, padded + R"(, "strides": [2, 2])"),
             {{"h", {13, 20, 1, 4}}, {"w", {11, 24, 1, 17}}}, {"gather-64", "gather-128x64", "gather-128x128", "mma"}),
  };
}

// Each device rounds the weights and the result, and the values are at most 4.
std::vector<RangedGraph> attentions() {
  const Tolerance halves = {0x1p-9, 0x1p-8}, singles = {0x1p-16, 0x1p-14};
  const Names tensor_cores = {"attention-mma", "attention-wgmma"};
  const auto attention = [](std::string_view dtype, int key_heads, std::string_view keys, int causal) {
    const std::string cache = fmt::format("{}[p,{},{},32]", dtype, key_heads, keys);
    return op_graph("Attention", {fmt::format("{}[p,2,m,32]", dtype), cache, cache},
                    fmt::format(R"("is_causal": {})", causal));
  };
  const std::map<std::string, Shape> both = {{"p", {1, 2, 1, 1}}, {"m", {131, 20, 1, 3}}, {"n", {71, 1, 600, 129}}};
  const std::map<std::string, Shape> square = {{"p", {1, 1, 2, 2}}, {"m", {261, 70, 1, 17}}};
  return {
      ranged("queries and keys", attention("f16", 2, "n", 0), both, tensor_cores, halves),
      ranged("grouped heads", attention("f16", 1, "n", 0), both, {"attention-mma"}, halves),
      ranged("causal", attention("f16", 1, "m", 1), square, tensor_cores, halves),
      ranged("f32 queries and keys", attention("f32", 1, "n", 0), both, {"attention-fma", "plain"}, singles),
      ranged("f32 causal", attention("f32", 1, "m", 1), square, {"attention-fma"}, singles),
  };
}

std::vector<RangedGraph> streams() {
  const std::map<std::string, Shape> matrix = {{"m", {37, 3, 1, 70}}, {"n", {71, 600, 1, 16}}};
  const std::map<std::string, Shape> image = {{"p", {2, 1, 3}}, {"h", {7, 12, 1}}, {"w", {9, 14, 2}}};
  const std::string pads = R"("pads": [1, 1, 1, 1], "kernel_shape": [3, 3])";
  return {
      ranged("map", compute_graph({"x: f16[m,n]", "g: f16[n]", "s: f16[m]"}, {"y[i, j] = x[i, j] * g[j] + s[i]"}),
             matrix, {"vectors", "plain"}),
      ranged("turned", compute_graph({"x: f16[m,n]"}, {"y[j, i] = x[i, j]"}), matrix, {"transpose"}),
      ranged("turned batch", compute_graph({"x: f32[m,n,24]"}, {"y[p, j, i] = x[p, i, j]"}),
             {{"m", {3, 1, 5}}, {"n", {71, 140, 1}}}, {"transpose"}),
      ranged("softmax", softmax("f32[m,n]"), matrix, {"row", "plain"}, {0x1p-18, 0}),
      ranged("row sums", compute_graph({"x: f16[m,n,8]"}, {"y[i] = sum(j, k: x[i, j, k])"}),
             {{"m", {9, 3, 20}}, {"n", {35, 300, 0}}}, {"row"}),
      ranged("column sums", compute_graph({"x: f16[m,n]"}, {"y[j] = sum(i: x[i, j])"}), matrix, {"column"}),
      ranged("aligned column sums", compute_graph({"x: f32[p,m,40]"}, {"y[p, j] = sum(i: x[p, i, j])"}),
             {{"p", {3, 1, 7}}, {"m", {37, 300, 0}}}, {"column"}),
      ranged("depthwise", op_graph("Conv", {"f16[p,24,h,w]", "f16[24,1,3,3]"}, pads + R"(, "group": 24)"), image,
             {"window"}),
  };
}

std::vector<RangedGraph> recurrences_and_chains() {
  const auto scan = [](int state) {
    return compute_graph(
        {"u: i32[p,m,n]", fmt::format("enter: i32[p,m,{}]", state)},
        {"h[b, t, d, s] = (select(t > 0, 3 * h[b, t - 1, d, s], 1) + u[b, t, d] * enter[b, t, s]) % 101",
         "y[b, t, d] = sum(s: h[b, t, d, s])"});
  };
  const std::map<std::string, Shape> lanes = {{"p", {2, 1, 3}}, {"m", {9, 20, 1}}, {"n", {21, 1, 40}}};
  const auto gradient = [](std::string_view dtype) {
    return fmt::format(
        R"({{"inputs": {{"q": "{0}[p,2,m,32]", "k": "{0}[p,1,m,32]", "v": "{0}[p,1,m,32]"}}, "outputs": ["dk"],
        "nodes": [{{"op": "Attention", "inputs": ["q", "k", "v"], "attrs": {{"is_causal": 1, "scale": 0.02}}, "outputs": ["y"]}},
                  {{"op": "heddle.Grad", "inputs": ["y", ["k"]], "outputs": ["dk"]}}]}})",
        dtype);
  };
  const std::map<std::string, Shape> square = {{"p", {1, 2, 2}}, {"m", {133, 1, 17}}};
  return {
      ranged("scan", scan(16), lanes, {"steps-1", "steps-4", "steps-block"}),
      ranged("wide scan", scan(64), lanes, {"steps-32"}),
      ranged("gradient", gradient("f16"), square, {"chain-mma"}, {0x1p-8, 0x1p-6}),
      ranged("f32 gradient", gradient("f32"), square, {"chain-fma"}, {0x1p-16, 0x1p-13}),
  };
}

struct Step {
  std::vector<NamedTensor> inputs;
  Tensor expected;
};

const std::vector<Step>& steps_of(const RangedGraph& graph) {
  static std::map<std::string, std::vector<Step>> known;
  std::vector<Step>& steps = known[graph.name];
  while (steps.size() < graph.points.size()) {
    const Point& point = graph.points[steps.size()];
    Ranges fixed;
    for (const auto& [name, value] : point) fixed[name] = {value, value};
    Step& step = steps.emplace_back(coarse_inputs(graph.json, point, steps.size()));
    std::vector<Tensor> tensors;
    for (const NamedTensor& input : step.inputs) tensors.push_back(input.tensor);
    step.expected = evaluate(compile(graph.json, {}, request_with(fixed)).for_reference(), tensors).at(0);
  }
  return steps;
}

void check_step(Session& session, const RangedGraph& graph, size_t number) {
  CAPTURE(number);
  const Step& step = steps_of(graph)[number];
  for (const auto& [name, tensor] : step.inputs) session.set_input(name, tensor);
  session.step();
  CHECK(find_difference(session.outputs().at(0).tensor, step.expected, graph.tolerance).value_or("") == "");
}

// The configs of the kernels that a step runs at the session's sizes.
std::set<std::string> configs_run(Session& session, const std::string& loops) {
  std::set<std::string> configs;
  const std::vector<Span> spans = session.profile_step();
  for (size_t i = 0; i < spans.size(); ++i) {
    const auto* launch = std::get_if<Launch>(&session.program().step[i].action);
    if (!launch || !spans[i].ran) continue;
    const size_t begin = loops.find('(', loops.find("kernel " + session.program().kernels[launch->kernel].entry + " "));
    configs.insert(loops.substr(begin + 1, loops.find(')', begin) - begin - 1));
  }
  return configs;
}

void check_config(const std::string& config, const RangedGraph& graph, const std::string& device) {
  INFO(config, " on ", device, ": ", graph.name);
  const Trial trial{.device = device, .precision = graph.precision, .schedule = config};
  Program program = compile(graph.json, trial, request_with(graph.ranges)).program();
  check_with_ptxas(program);
  // One launch alone is never recorded.
  if (program.step.size() == 1) program.step.push_back(program.step[0]);
  Session session(program, find_device(device, 1));
  for (size_t number = 0; number < graph.points.size(); ++number) check_step(session, graph, number);
  check_step(session, graph, 0);
  CHECK(session.tally().replayed_steps > 0);
  const std::string loops = compile(graph.json, trial, request_with(graph.ranges)).text(CodeStage::Loops);
  CHECK(configs_run(session, loops).contains(config));

  // A replayed step may have any number of spare blocks.
  for (Instruction& instruction : program.step) {
    if (auto* launch = std::get_if<Launch>(&instruction.action)) launch->live.grid = {};
  }
  Session roomy(program, find_device(device, 1));
  check_step(roomy, graph, 0);
}

TEST_CASE("every GPU config takes ranged dims") {
  std::vector<RangedGraph> graphs;
  for (const auto& family : {products(), attentions(), streams(), recurrences_and_chains()})
    graphs.insert(graphs.end(), family.begin(), family.end());
  const Names configs = config_names(parse_target("sm_90a"));
  for (const int64_t turn : seeds(1)) {
    for (size_t i = 0; i < configs.size(); ++i) {
      const std::string& config = configs[i];
      std::vector<const RangedGraph*> own;
      for (const RangedGraph& graph : graphs) {
        if (std::ranges::any_of(graph.takers, [&](const std::string& prefix) { return config.starts_with(prefix); }))
          own.push_back(&graph);
      }
      REQUIRE_MESSAGE(!own.empty(), config);
      if (turn >= std::ssize(own)) continue;
      const bool needs_hopper = config.find("wgmma") != std::string::npos || config.starts_with("gather");
      CHECK_NOTHROW(check_config(config, *own[(i + turn) % own.size()], needs_hopper ? "emu" : kEmulators[i % 2]));
    }
  }
}

// The buffer has room there, and an earlier step has filled it.
TEST_CASE("the emulator reports a read past a live length") {
  const std::string json = compute_graph({"x: f32[n]", "w: f32[m]"}, {"s[] = sum(i: x[i])", "y[j] = w[j] + s[]"});
  Program program = compile(json, {.device = "emu"}, request_with({{"n", {2, 9}}, {"m", {2, 9}}})).program();
  // The kernels are told that `n` is what `m` is.
  const auto is_size = [&](Live live, std::string_view name) {
    return program.sizes[program.formulas[live.formula].value].name == name;
  };
  const Live m = *std::ranges::find_if(program.size_block, [&](Live live) { return is_size(live, "m"); });
  std::ranges::fill(program.size_block, m);
  Session session(program, find_device("emu", 1));
  const auto step_at = [&](const Point& point) {
    for (const auto& [name, tensor] : coarse_inputs(json, point, 1)) session.set_input(name, tensor);
    try {
      session.step();
      session.outputs();
      return std::string();
    } catch (const RunError& error) {
      return error.message;
    }
  };
  CHECK(step_at({{"n", 9}, {"m", 9}}) == "");
  const std::string report = step_at({{"n", 5}, {"m", 6}});
  CHECK_MESSAGE(report.find("read of 4 bytes at offset 20") != std::string::npos, report);
}

}  // namespace
}  // namespace heddle::testing
