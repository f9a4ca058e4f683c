#include <doctest/doctest.h>

#include "tests/codegen/custom/running.h"
#include "tests/codegen/harness.h"
#include "tests/support/paths.h"
#include "tests/support/system.h"

namespace heddle::testing {
namespace {

const std::string kShiftAll = R"~("t.ShiftAll": {"inputs": ["xs*", "bias?"], "attrs": {"by": "f32"}, "outputs": ["ys*"],
    "inplace": {"ys": "xs"}, "kernel": {"ptx": "user_kernels.ptx", "entry": "shift_all", "grid": ["len(xs)"],
                                        "block": ["size(xs[0])"], "args": ["xs", "bias", "f16(by)"]}})~";

std::string graph(const std::string& ops, const std::string& nodes, const std::string& outputs = R"("y")") {
  return fmt::format(R"({{"inputs": {{"x": "f32[3]"}}, "ops": {{{}}}, "nodes": [{}], "outputs": [{}]}})", ops, nodes,
                     outputs);
}

std::string shift(const std::string& inputs, const std::string& outputs) {
  return fmt::format(R"({{"op": "t.ShiftAll", "inputs": [{}], "attrs": {{"by": 10}}, "outputs": [{}]}},)", inputs,
                     outputs);
}

std::string unary(const std::string& op, const std::string& input, const std::string& output) {
  return fmt::format(R"({{"op": "{}", "inputs": ["{}"], "outputs": ["{}"]}},)", op, input, output);
}

// A graph that reverses x, with parts of its op changed.
struct Reverse {
  std::string signature = R"("inputs": ["x"], "outputs": ["y"])";
  std::string ptx = "user_kernels.ptx", entry = "reverse", grid = "1", block = R"~("size(x)")~";
  std::string arguments = R"~([["bool(true)", ["f64(2)", "x"], "scratch(4 * size(x))"], "y"])~";

  Run on(const std::string& device = "emu") const {
    const std::string op =
        fmt::format(R"~("t.Op": {{{}, "kernel": {{"ptx": "{}", "entry": "{}", "grid": [{}], "block": [{}],
        "shared": "4 * size(x)", "args": {}}}}})~",
                    signature, ptx, entry, grid, block, arguments);
    return run_graph(graph(op, unary("t.Op", "x", "y")), device);
  }
};

TEST_CASE("kernel: the examples from nvcc and Triton agree with their compute") {
  std::string text = read_text(source_path("examples/kernels/graph.json"));
  for (const std::string name : {"average.ptx", "gate.ptx"}) {
    text.replace(text.find(name), name.size(), source_path("examples/kernels/" + name));
  }
  const Program program = check_against_ref(text, {.device = "emu"}).program;
  CHECK(launches(program) == "average average gate");
  CHECK(program.kernels.size() == 2);
  CHECK(launches(check_against_ref(text, {.device = "cpu"}).program) == "pointwise_0");
}

TEST_CASE("kernel: structs, scratch and shared memory") {
  const Run run = Reverse().on();
  CHECK(run.results == "f32[3] -6.0 -4.0 -2.0");
  CHECK(run.program.arena_bytes == 256);
}

TEST_CASE("kernel: an in-place operand is copied only if it is still needed or is the caller's") {
  const auto check = [](const std::string& nodes, const std::string& results, const std::string& instructions) {
    const Run run = run_graph(graph(kShiftAll, nodes), "emu");
    CHECK(run.results == results);
    CHECK(launches(run.program) == instructions);
  };
  const std::string make = unary("Neg", "x", "m"), use = unary("Abs", "s", "y");
  const std::string add = R"({"op": "Add", "inputs": ["m", "s"], "outputs": ["y"]})";
  check(make + shift(R"(["m"])", R"("s")") + use, "f32[3] 9.0 8.0 7.0", "pointwise_0 shift_all pointwise_1");
  check(make + shift(R"(["m"])", R"("s")") + add, "f32[3] 8.0 6.0 4.0", "pointwise_0 copy shift_all pointwise_1");
  check(make + shift(R"(["m"])", R"("t")") + shift(R"(["t"])", R"("y")"), "f32[3] 19.0 18.0 17.0",
        "pointwise_0 shift_all shift_all");
  check(shift(R"(["x"])", R"("s")") + use, "f32[3] 11.0 12.0 13.0", "copy shift_all pointwise_0");
  check(make + shift(R"(["m", "m"])", R"("t", "s")") + use, "f32[3] 9.0 8.0 7.0",
        "pointwise_0 copy copy shift_all pointwise_1");
  check(make + shift(R"(["m"])", R"("t")") + shift(R"(["t"], 100.0)", R"("s")") + use, "f32[3] 119.0 118.0 117.0",
        "pointwise_0 shift_all shift_all pointwise_1");
}

TEST_CASE("kernel: on constants it runs once, and leaves the constant alone") {
  const Run run = run_graph(graph(kShiftAll,
                                  unary("Neg", "m", "y") + shift(R"(["m"])", R"("s")") +
                                      R"({"op": "Identity", "inputs": [[1.0, 2.0]], "outputs": ["m"]})",
                                  R"("m", "s")"),
                            "emu");
  CHECK(run.results == "f32[2] 1.0 2.0; f32[2] 11.0 12.0");
  CHECK(launches(run.program, run.program.prepare) == "copy shift_all");
}

TEST_CASE("kernel: side effects are never removed or merged, and run in file order") {
  const std::string count = R"("t.Count": {"inputs": ["after?"], "outputs": ["y?"], "side_effect": true,
      "infer": {"y": {"shape": [], "dtype": "i32"}},
      "kernel": {"ptx": "user_kernels.ptx", "entry": "count", "grid": [1], "block": [1], "args": ["y"]}})";
  // One kernel could make both e and y, but it would have to run before the first count and after the last.
  const std::string nodes = R"({"op": "Mul", "inputs": ["e", "real"], "outputs": ["y"]},
      {"op": "Cast", "inputs": ["last"], "attrs": {"to": "f32"}, "outputs": ["real"]},
      {"op": "t.Count", "inputs": ["e"], "outputs": ["first"]}, {"op": "t.Count", "outputs": []},
      {"op": "t.Count", "outputs": ["unused"]}, {"op": "t.Count", "outputs": ["last"]},
      {"op": "Softmax", "inputs": ["zero"], "outputs": ["e"]}, {"op": "Sub", "inputs": ["x", "x"], "outputs": ["zero"]})";
  CHECK(run_graph(graph(count, nodes, R"("first", "last")"), "emu").results == "i32[] 1; i32[] 4");
  CHECK(run_graph(graph(count, nodes, R"("first", "y")"), "emu").results ==
        "i32[] 1; f32[3] 1.3333334 1.3333334 1.3333334");
}

TEST_CASE("kernel: where the target can't run the PTX, compute serves, or that is an error") {
  const TemporaryFolder folder;
  std::string ptx = read_text(source_path("testdata/ptx/user_kernels.ptx"));
  Reverse hopper{.ptx = folder.write("hopper.ptx", ptx.replace(ptx.find("sm_80"), 5, "sm_90a"))};
  const std::string advice = " can't run; give it a 'compute' or a 'body' as well";
  CHECK(hopper.on("emu:sm_80").results == "t.Op has only PTX for sm_90a, which sm_80" + advice);
  CHECK(hopper.on("cpu").results == "t.Op has only PTX for sm_90a, which cpu" + advice);
  CHECK(hopper.on("ref").results == "t.Op has only PTX for sm_90a, which the evaluator" + advice);
  hopper.signature += R"(, "compute": ["y[i] = x[i]"])";
  for (const char* device : {"emu:sm_80", "cpu", "ref"}) CHECK(hopper.on(device).results == "f32[3] 1.0 2.0 3.0");
  CHECK(hopper.on("emu:sm_90a").results == "f32[3] -6.0 -4.0 -2.0");
}

TEST_CASE("kernel: an empty grid launches nothing") {
  const std::string empty = R"("inputs": ["x"], "outputs": ["y"], "infer": {"y": {"shape": [0]}})";
  CHECK(Reverse{.signature = empty, .grid = R"~("size(y)")~"}.on().results == "f32[0]");
  CHECK(Reverse{.signature = empty, .grid = ""}.on().results == "f32[0]");
}

TEST_CASE("kernel: what infer leaves out is copied from a sole input") {
  const auto with = [](const std::string& signature) { return Reverse{.signature = signature}.on().results; };
  CHECK(with(R"~("inputs": ["x"], "outputs": ["y"], "infer": {"y": {"shape": "[1] + shape(x)"}})~") ==
        "f32[1,3] -6.0 -4.0 -2.0");
  CHECK(with(R"("inputs": ["x", "z?"], "outputs": ["y"])") ==
        "nothing gives the shape of the output 'y'; state it in 'infer'");
  CHECK(with(R"("inputs": ["x", "z?"], "outputs": ["y"], "infer": {"y": {"shape": [3]}})") ==
        "nothing gives the dtype of the output 'y'; state it in 'infer'");
  CHECK(with(R"("inputs": ["x"], "outputs": ["y"], "inplace": {"y": "x"}, "infer": {"y": {"dtype": "i32"}})") ==
        "'y' is in-place with 'x', so it must be f32[3], but it is i32[3]");
}

TEST_CASE("kernel: sizes and arguments are checked against the entry") {
  const auto passing = [](const std::string& arguments) { return Reverse{.arguments = arguments}.on().results; };
  const std::string first = R"~(["bool(true)", ["f64(2)", "x"], "x"])~";
  CHECK(passing(R"(["y"])") == "'reverse' takes 2 arguments (.b8[32], .u64), found 1");
  CHECK(passing(R"(["x", "y"])") == "argument 1 of 'reverse' is an address, but the parameter is .b8[32]");
  CHECK(passing(R"([["x", "x"], "y"])") ==
        "argument 1 of 'reverse' is a struct of 16 bytes, but the parameter is .b8[32]");
  CHECK(passing("[" + first + R"~(, "f64(1)"])~") == "argument 2 of 'reverse' is f64, but the parameter is .u64");
  CHECK(passing("[" + first + R"~(, "i32(1)"])~") == "argument 2 of 'reverse' is i32, but the parameter is .u64");
  CHECK(passing("[" + first + R"~(, "i32(1 << 40)"])~") == "1099511627776 does not fit in i32");
  CHECK(passing("[" + first + R"~(, "size(x)"])~") ==
        "expected a tensor, or a cast such as i32(...) that says how to pass a number; found the number 3");
  CHECK(passing("[" + first + R"~(, "scratch(-1)"])~") == "expected a number of bytes, found -1");
  CHECK(passing("[" + first + R"~(, "tensor_map(x, [4], 0)"])~") ==
        "argument 2 of 'reverse' is a tensor map, but the parameter is .u64");
  CHECK(passing("[" + first + R"(, "x"])") == "the output 'y' is not among the kernel's arguments");
  CHECK(passing("[" + first + R"(, "why"])") == "unknown name 'why'");
  CHECK(Reverse{.entry = "revers"}.on().results ==
        "the PTX has no entry 'revers'; it has 'shift_all', 'reverse', 'count'");
  CHECK(Reverse{.block = "16, 8"}.on().results == "'reverse' takes at most 64 threads a block, found [16,8,1]");
  CHECK(Reverse{.grid = "1, 70000"}.on().results == "expected a grid size from 0 to 65535, found 70000");
  CHECK(Reverse{.ptx = "triton_softmax.ptx", .entry = "softmax", .arguments = "[1, 2, 3, 4, 5]"}.on().results ==
        "'softmax' needs the block [128,1,1], found [3,1,1]");
}

// Triton passes a descriptor as its map, its shape and its strides.
std::string tiled_product(const std::string& type_of_a, const std::string& map_of_a,
                          const std::string& ptx = "triton_wgmma_f16.ptx") {
  const auto described = [](const std::string& map, std::string_view name) {
    return fmt::format(R"~("{0}", "i32(dim({1}, 0))", "i32(dim({1}, 1))", "i64(dim({1}, 1))", "i64(1)")~", map, name);
  };
  return fmt::format(
      R"~({{"inputs": {{"a": "{}", "b": "f16[72,136]"}}, "outputs": ["c"],
        "ops": {{"t.Tiled": {{"inputs": ["a", "b"], "outputs": ["c"],
          "compute": ["c[i, j] = f32(sum(k < dim(a, 1): a[i, k] * b[k, j]))"],
          "kernel": {{"ptx": "{}", "entry": "tiled", "block": [128], "shared": 73752,
                     "grid": ["ceildiv(dim(c, 0), 64)", "ceildiv(dim(c, 1), 128)"],
                     "args": [{}, {}, {}, "i32(dim(a, 1))", "u64(0)", "u64(0)"]}}}}}},
        "nodes": [{{"op": "t.Tiled", "inputs": ["a", "b"], "outputs": ["c"]}}]}})~",
      type_of_a, ptx, described(map_of_a, "a"), described("tensor_map(b, [64, 64], 128)", "b"),
      described("tensor_map(c, [64, 32], 128)", "c"));
}

TEST_CASE("kernel: Triton's product takes tensor maps") {
  // Triton states its own ptxas's version, which may be newer than the toolkit's.
  const TemporaryFolder folder;
  std::string ptx = read_text(source_path("testdata/ptx/triton_wgmma_f16.ptx"));
  ptx.replace(ptx.find(".version"), 12, ".version 8.7");
  const std::string graph = tiled_product("f16[70,72]", "tensor_map(a, [64, 64], 128)", folder.write("tiled.ptx", ptx));
  CHECK(launches(check_against_ref(graph, {.device = "emu"}).program) == "tiled");
  CHECK(run_graph(tiled_product("f16[0,72]", "tensor_map(a, [64, 64], 128)"), "emu").results == "f32[0,136]");
}

TEST_CASE("kernel: a tensor map that the driver would refuse is refused where it is written") {
  const auto with = [](const std::string& arguments, const std::string& type = "f16[70,72]") {
    return run_graph(tiled_product(type, "tensor_map(" + arguments + ")"), "emu").results;
  };
  const std::string expected = "expected a tensor map's ";
  CHECK(with("1, [64, 64], 128") == "expected a tensor, found the number 1");
  CHECK(with("a, [64], 128") == "expected a box with a size for each axis of f16[70,72], found [64]");
  CHECK(with("a, [257, 64], 128") == expected + "box sizes to be from 1 to 256, found 257");
  CHECK(with("a, [64, 4], 0") == expected + "innermost box size to be a multiple of 16 bytes, found 8");
  CHECK(with("a, [64, 64], 16") == expected + "swizzle to be 0, 32, 64 or 128 bytes, found 16");
  CHECK(with("a, [64, 64], 64") == expected + "innermost box size to fit its swizzle of 64 bytes, found 128 bytes");
  CHECK(with("a, [64, 64], 128", "f16[70,68]") == expected + "row length to be a multiple of 16 bytes, found 136");
}

TEST_CASE("a rule instantiates an op of each kind, with list, optional and in-place operands") {
  const std::string signature =
      R"("inputs": ["x", "more*", "bias?"], "attrs": {"by": "f32"}, "outputs": ["y"], "inplace": {"y": "x"})";
  const std::string ops = kShiftAll + R"(, "t.Compute": {)" + signature + R"~(,
      "compute": ["y[i] = x[i] + sum(n < len(more): more[n][i]) + (len(more) + 1) * (by + select(present(bias), bias[], 0))"]},
      "t.Body": {"inputs": ["xs*", "bias?"], "attrs": {"by": "f32"}, "outputs": ["ys*"], "inplace": {"ys": "xs"},
                 "body": [{"op": "t.ShiftAll", "inputs": ["xs", "bias"], "attrs": {"by": "$by"}, "outputs": ["ys"]}]})~";
  const auto by_list = [](const std::string& op) {
    return R"({"op": ")" + op + R"(", "inputs": ["xs", "b"], "attrs": {"by": 10}, "outputs": ["ys*"]},
              {"op": "Sum", "inputs": ["ys"], "outputs": ["y"]})";
  };
  const std::string by_compute =
      R"({"op": "t.Compute", "inputs": ["$xs[0]", "$xs[1:]", "b"], "attrs": {"by": 10}, "outputs": ["y"]})";
  for (const std::string& replacement :
       {by_compute, by_list("t.Body"), by_list("t.ShiftAll"), by_list("probe.ShiftAll")}) {
    CAPTURE(replacement);
    const std::string text = fmt::format(R"({{"inputs": {{"x": "f32[2]", "s": "f32[]"}}, "ops": {{{}}},
        "rules": [{{"name": "r", "replace": [{}], "match": [{{"op": "Max", "inputs": ["xs*"], "outputs": ["m"]}},
                                                            {{"op": "Clip", "inputs": ["m", "b?"], "outputs": ["y"]}}]}}],
        "nodes": [{{"op": "Neg", "inputs": ["x"], "outputs": ["n"]}},
                  {{"op": "Max", "inputs": ["x", "n", "x"], "outputs": ["p"]}}, {{"op": "Clip", "inputs": ["p", "s"], "outputs": ["three"]}},
                  {{"op": "Max", "inputs": ["n"], "outputs": ["q"]}}, {{"op": "Clip", "inputs": ["q"], "outputs": ["one"]}}],
        "outputs": ["three", "one"]}})",
                                         ops, replacement);
    CHECK(run_graph(text, "emu", {build_path("probe_plugin.so")}).results == "f32[2] 34.0 35.0; f32[2] 9.0 8.0");
  }
}

}  // namespace
}  // namespace heddle::testing
