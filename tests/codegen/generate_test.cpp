#include "codegen/generate.h"

#include <doctest/doctest.h>

#include "runtime/support/text.h"
#include "tests/codegen/harness.h"
#include "tests/support/paths.h"
#include "tests/support/system.h"

namespace heddle::testing {
namespace {

constexpr std::string_view kChain = R"({"inputs": {"x": "f32[100]"}, "outputs": ["d"], "nodes": [
  {"op": "Tanh", "inputs": ["x"], "outputs": ["a"]}, {"op": "Exp", "inputs": ["a"], "outputs": ["b"]},
  {"op": "Tanh", "inputs": ["b"], "outputs": ["c"]}, {"op": "Exp", "inputs": ["c"], "outputs": ["d"]}]})";

TEST_CASE("kernels that differ only in their lengths and starts are compiled once") {
  std::vector<std::string> nodes, outputs;
  for (int i = 0; i < 40; ++i) {
    nodes.push_back(fmt::format(R"({{"op": "Slice", "inputs": ["x", [{0}], [{1}]], "outputs": ["s{0}"]}},
                                   {{"op": "Exp", "inputs": ["s{0}"], "outputs": ["y{0}"]}})",
                                i, 3 * i + 2));
    outputs.push_back(fmt::format(R"("y{}")", i));
  }
  const std::string graph = fmt::format(R"({{"inputs": {{"x": "f32[120]"}}, "nodes": [{}], "outputs": [{}]}})",
                                        join(nodes, ", "), join(outputs, ", "));
  for (const char* device : {"cpu", "emu"})
    CHECK(check_against_ref(graph, {.device = device}).program.kernels.size() <= 2);
}

TEST_CASE("equal kernels compile once, and temporaries share the arena") {
  CHECK(describe_plan(check_against_ref(kChain, {.target = parse_target("cpu:sse2"), .fuse = false}).program) ==
        R"(target cpu
input 'x': f32[100]
output 'd': f32[100]
prepared: 0 bytes
arena: 1024 bytes, of which at most 1024 are live at once

step:
  # Tanh 'a'
  arena[0:400] = pointwise_0<1 task>(input 'x')
  # Exp 'b'
  arena[512:912] = pointwise_1<1 task>(arena[0:400])
  # Tanh 'c'
  arena[0:400] = pointwise_0<1 task>(arena[512:912])
  # Exp 'd'
  output 'd' = pointwise_1<1 task>(arena[0:400])
)");
}

TEST_CASE("an output may be an input, a constant, a prepared value, another output, or empty") {
  const std::string_view graph = R"({
    "inputs": {"x": "f32[3]", "const w": "f32[300,300]", "none": "f32[0,2]"},
    "nodes": [{"op": "Exp", "inputs": ["x"], "outputs": ["y"]}, {"op": "Identity", "inputs": ["y"], "outputs": ["z"]},
              {"op": "Exp", "inputs": ["const w"], "outputs": ["e"]}, {"op": "Tanh", "inputs": ["e"], "outputs": ["t"]},
              {"op": "Exp", "inputs": ["none"], "outputs": ["nothing"]}],
    "outputs": ["x", "const w", "t", "y", "z", "none", "nothing"]})";
  for (const char* device : {"cpu", "emu"}) {
    const Program program = check_against_ref(graph, {.device = device, .fuse = false}).program;
    CHECK(launches(program, program.prepare) == "pointwise_1 pointwise_2");
    CHECK(launches(program) == "pointwise_0 copy copy copy copy");
    CHECK(program.prepared_bytes == 360192);  // For `t` alone.
  }
}

TEST_CASE("an index out of range blames the launch that met it") {
  const std::string_view graph = R"({"inputs": {"x": "f32[5]", "i": "i64[3]", "j": "i64[3]"}, "nodes": [
{"op": "Gather", "inputs": ["x", "i"], "outputs": ["a"]},
{"op": "Gather", "inputs": ["x", "j"], "outputs": ["b"]}], "outputs": ["a", "b"]})";
  for (const char* device : {"cpu", "emu"}) {
    CHECK(check_against_ref(graph, {.device = device, .fuse = false}).program.kernels.size() == 1);
    CHECK_THROWS_WITH_AS(run(graph, {.device = device, .fuse = false, .inputs = {{"j", Tensor::of_ints({0, 5, 1})}}}),
                         "graph.json:3:1: Gather 'b': an index is out of range", RunError);
  }
}

TEST_CASE("code is the same with any threads, with or without the cache, and whatever a cached kernel's number") {
  const std::string_view exp_alone =
      R"({"inputs": {"x": "f32[100]"}, "outputs": ["y"], "nodes": [{"op": "Exp", "inputs": ["x"], "outputs": ["y"]}]})";
  const TemporaryFolder cache;
  for (const char* name : {"cpu:avx2", "cpu:sse2", "sm_80"}) {
    Trial trial{.target = parse_target(name), .fuse = false};
    const Program cold = compile(kChain, trial).program();

    trial.threads = 4;
    std::vector<std::string> events;
    const CompileRequest cached{
        .cache_folder = cache.path(),
        .on_timing = [&](std::string_view what, double) { events.emplace_back(what); },
        .on_progress = [&](int done, int total) { events.push_back(fmt::format("{}/{}", done, total)); }};
    Compilation first = compile(exp_alone, trial, cached), second = compile(kChain, trial, cached);
    first.lowered();
    second.lowered();
    events.clear();
    first.program();
    const Program warm = second.program();
    CHECK(join(events, ", ") ==
          "1/1, pointwise_0, memory plan, 1/2, 2/2, pointwise_0, pointwise_1 (cached), memory plan");
    CHECK(describe_plan(warm) == describe_plan(cold));
    for (size_t i = 0; i < cold.kernels.size(); ++i) CHECK(warm.kernels[i].code == cold.kernels[i].code);
  }
}

TEST_CASE("the PTX of any number of kernels is one file that ptxas takes") {
  // Both kernels need the same tables and functions of libdevice.
  const std::string_view sines = R"({"inputs": {"x": "f64[9]", "z": "f64[70,300]"}, "outputs": ["a", "c"], "nodes": [
    {"op": "Sin", "inputs": ["x"], "outputs": ["a"]}, {"op": "Sin", "inputs": ["z"], "outputs": ["b"]},
    {"op": "Softmax", "inputs": ["b"], "outputs": ["c"]}]})";
  const Trial trial{.target = parse_target("sm_90a"), .fuse = false};
  for (const std::string_view graph : {sines, std::string_view(R"({"inputs": {"x": "f32[]"}, "outputs": ["x"]})")}) {
    const TemporaryFolder folder;
    Compilation compilation = compile(graph, trial);
    const std::string ptx = compilation.text(CodeStage::Assembly);
    for (const KernelImage& kernel : compilation.program().kernels) {
      CHECK(ptx.find(".entry " + kernel.entry + "(") != std::string::npos);
    }
    const Outcome outcome = run_process({ptxas_path(), "-arch=sm_90a", folder.write("a.ptx", ptx), "-o", folder / "a"});
    CHECK_MESSAGE(outcome.status == 0, outcome.err);
  }
}

TEST_CASE("unknown names of schedules, targets and precisions are refused") {
  CHECK_THROWS_WITH_AS(
      run(kChain, {.schedule = "fast"}),
      "unknown schedule 'fast' for cpu; expected one of map, map-transposing, map-unrolled, row-along, "
      "row-across, row-window, tile, tile-copying, lines, attention, streaming, codes, steps-across, steps-along, "
      "chain",
      InputError);
  CHECK_THROWS_WITH_AS(parse_target("cpu:avx"),
                       "unknown target 'cpu:avx'; expected sm_75 or later, cpu, or one of cpu:avx512bf16, "
                       "cpu:avx512vnni, cpu:avx512, cpu:avxvnni, cpu:avx2, cpu:sse2",
                       InputError);
  CHECK_THROWS_WITH_AS(parse_precision("f8"), "expected the precision f32, tf32, f16 or bf16, found 'f8'", InputError);
}

TEST_CASE("an output that is a contiguous piece of another buffer is copied, and has no kernel") {
  for (const char* dtype : {"f32", "f16", "u8", "i64"}) {
    const std::string graph = fmt::format(R"({{"inputs": {{"x": "{}[9,5]"}}, "outputs": ["a", "b", "c", "d"], "nodes": [
      {{"op": "Slice", "inputs": ["x", [0], [2]], "outputs": ["a"]}},
      {{"op": "Slice", "inputs": ["x", [3], [9]], "outputs": ["b"]}},
      {{"op": "Slice", "inputs": ["x", [7, 1], [8, 4]], "outputs": ["c"]}},
      {{"op": "Slice", "inputs": ["x", [1], [5], [1]], "outputs": ["d"]}}]}})",
                                          dtype);
    for (const char* device : {"cpu", "emu"}) {
      const Trial trial{.device = device, .tolerance = Tolerance{0, 0}};
      CHECK(launches(check_against_ref(graph, trial).program) == "copy copy copy pointwise_0");
    }
  }
}

}  // namespace
}  // namespace heddle::testing
