// Users' kernels, plugins and formulas on operands with ranged dims.
#include "tests/codegen/ranged.h"

#include <doctest/doctest.h>

#include "tests/support/paths.h"
#include "tests/support/system.h"

namespace heddle::testing {
namespace {

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

// The type of the output in a step at these sizes, or the error of compiling or running.
std::string outcome(const std::string& json, const Ranges& ranges, const Point& point, const Trial& trial) {
  try {
    Session session(compile(json, trial, request_with(ranges)).program(), find_device(trial.device, 1));
    for (const auto& [name, tensor] : coarse_inputs(json, point, 1)) session.set_input(name, tensor);
    session.step();
    return to_string(session.outputs().at(0).tensor.type());
  } catch (const Error& error) {
    return error.message;
  }
}

// It reverses and scales x. Its block, its shared memory, its work buffer and its factor all follow the length.
std::string reverse(const std::string& factor = "f64(size(x))", const std::string& more = "") {
  return fmt::format(R"~({{"inputs": {{"x": "f32[n]"}}, "outputs": ["y"],
      "ops": {{"t.Op": {{"inputs": ["x"], "outputs": ["y"], {}
        "compute": ["y[i < size(x)] = x[size(x) - 1 - i] * select(size(x) > 4, -size(x), size(x))"],
        "kernel": {{"ptx": "{}", "entry": "reverse", "grid": [1], "block": ["size(x)"], "shared": "4 * size(x)",
                    "args": [["bool(size(x) > 4)", ["{}", "x"], "scratch(4 * size(x))"], "y"]}}}}}},
      "nodes": [{{"op": "t.Op", "inputs": ["x"], "outputs": ["y"]}}]}})~",
                     more, source_path("testdata/ptx/user_kernels.ptx"), factor);
}

const Trial kEmulator{.device = "emu"};

TEST_CASE("ranged kernel ops: the block, shared bytes, scratch and numbers follow the sizes") {
  CHECK(launches(compile(reverse(), kEmulator, request_with({{"n", {1, 64}}})).program()) == "reverse");
  CHECK(difference_at(reverse(), {{"n", {1, 64}}}, {{{"n", 7}}, {{"n", 1}}, {{"n", 64}}, {{"n", 7}}}, kEmulator) == "");
}

TEST_CASE("ranged kernel ops: the examples from nvcc and Triton") {
  std::string text = replaced(read_text(source_path("examples/kernels/graph.json")), "3,500", "m,n");
  for (const std::string name : {"average.ptx", "gate.ptx"})
    text = replaced(text, name, source_path("examples/kernels/" + name));
  CHECK(difference_over_range(text, {{"m", {0, 3}}, {"n", {1, 500}}}, kEmulator) == "");
}

// The kernel takes no length, so a spare block would leave its buffer.
TEST_CASE("ranged kernel ops: a replayed step has exactly the live grid") {
  const TemporaryFolder folder;
  const std::string ptx = folder.write("blocks.ptx", R"(.version 7.0
    .target sm_80
    .address_size 64
    .visible .entry blocks(.param .u64 y) {
      .reg .u32 %i, %n; .reg .u64 %at;
      ld.param.u64 %at, [y]; cvta.to.global.u64 %at, %at;
      mov.u32 %i, %ctaid.x; mov.u32 %n, %nctaid.x; mad.wide.u32 %at, %i, 4, %at;
      st.global.u32 [%at], %n;
      ret;
    })");
  const std::string json = fmt::format(R"~({{"inputs": {{"x": "f32[n]"}}, "outputs": ["y"],
      "ops": {{"t.Op": {{"inputs": ["x"], "outputs": ["y"], "compute": ["y[i < size(x)] = i32(size(x))"],
        "kernel": {{"ptx": "{}", "entry": "blocks", "grid": ["size(x)"], "block": [1], "args": ["y"]}}}}}},
      "nodes": [{{"op": "t.Op", "inputs": ["x"], "outputs": ["y"]}}]}})~",
                                       ptx);
  std::vector<Point> points;
  for (const int64_t n : {41, 41, 41, 40, 40, 0, 42, 41}) points.push_back({{"n", n}});
  CHECK(difference_at(json, {{"n", {0, 100}}}, points, kEmulator) == "");
}

TEST_CASE("ranged kernel ops: tensor maps have the live extents and strides") {
  const TemporaryFolder folder;
  std::string ptx = read_text(source_path("testdata/ptx/triton_wgmma_f16.ptx"));
  ptx.replace(ptx.find(".version"), 12, ".version 8.7");
  const auto described = [](std::string_view name, int columns) {
    return fmt::format(
        R"~("tensor_map({0}, [64, {1}], 128)", "i32(dim({0}, 0))", "i32(dim({0}, 1))", "i64(dim({0}, 1))", "i64(1)")~",
        name, columns);
  };
  const std::string json =
      fmt::format(R"~({{"inputs": {{"a": "f16[m,k]", "b": "f16[k,16]"}}, "outputs": ["c"],
      "ops": {{"t.Tiled": {{"inputs": ["a", "b"], "outputs": ["c"], "compute": ["c[i, j] = f32(sum(k: a[i, k] * b[k, j]))"],
        "kernel": {{"ptx": "{}", "entry": "tiled", "block": [128], "shared": 73752, "grid": ["ceildiv(dim(c, 0), 64)"],
                    "args": [{}, {}, {}, "i32(dim(a, 1))", "u64(0)", "u64(0)"]}}}}}},
      "nodes": [{{"op": "t.Tiled", "inputs": ["a", "b"], "outputs": ["c"]}}]}})~",
                  folder.write("tiled.ptx", ptx), described("a", 64), described("b", 64), described("c", 32));
  const Ranges ranges = {{"m", {0, 100}}, {"k", {1, 100}}};
  CHECK(difference_at(json, ranges, {{{"m", 70}, {"k", 72}}, {{"m", 0}, {"k", 3}}, {{"m", 3}, {"k", 8}}}, kEmulator) ==
        "");
  CHECK(outcome(json, ranges, {{"m", 3}, {"k", 9}}, kEmulator) ==
        "t.Tiled 'c': expected a tensor map's row length to be a multiple of 16 bytes, found k*2, where k is 9 and m "
        "is 3");
}

TEST_CASE("ranged kernel ops: what can't hold at every size is checked at each") {
  const auto at = [](const std::string& json, int64_t n) {
    return outcome(json, {{"n", {0, 200}}}, {{"n", n}}, kEmulator);
  };
  CHECK(at(reverse(), 64) == "f32[64]");
  CHECK(at(reverse(), 65) == "t.Op 'y': 'reverse' takes at most 64 threads a block, found [n,1,1], where n is 65");
  CHECK(at(reverse(), 0) == "t.Op 'y': expected a block size from 1 to 1024, found n, where n is 0");
  const std::string even = reverse("f64(2)", R"~("requires": ["size(x) % 2 == 0"],)~");
  CHECK(at(even, 4) == "f32[4]");
  CHECK(at(even, 5) == "t.Op 'y': t.Op requires size(x) % 2 == 0, where n is 5");
  CHECK(at(replaced(reverse(), "bool(size(x) > 4)", "u8(8 * size(x))"), 40) ==
        "t.Op 'y': 320 does not fit in u8, where n is 40");
  CHECK(at(reverse("f64(1 / size(x))"), 4) ==
        "a kernel's argument may depend on sizes only as an integer, and this is f64(1.0) / f64(n); fix it with --dim "
        "n=N");
}

TEST_CASE("ranged compute: an argmax of nothing is no error at sizes where no point chooses it") {
  const std::string json =
      compute_graph({"x: f32[m]", "w: f32[n]"}, {"y[i] = w[i] + select(i % 2, argmax(k: x[k]), 0)"});
  const Ranges ranges = {{"m", {0, 3}}, {"n", {1, 3}}};
  CHECK(outcome(json, ranges, {{"m", 0}, {"n", 1}}, {}) == "f32[1]");
  CHECK(outcome(json, ranges, {{"m", 0}, {"n", 2}}, {}).starts_with("test.Op 'y': argmax of nothing has no value"));
}

TEST_CASE("ranged compute: a subscript that wraps around an empty axis fails the step") {
  const Ranges ranges = {{"m", {0, 3}}, {"n", {1, 9}}};
  const auto at = [&](const std::string& formula, int64_t m) {
    return outcome(compute_graph({"x: f32[m]", "w: f32[n]"}, {formula}), ranges, {{"m", m}, {"n", 5}}, {});
  };
  for (const char* formula : {"y[i] = w[i] + x[i % size(x)]", "y[i] = w[i] + x[size(w) % size(x)]"}) {
    CHECK(at(formula, 2) == "f32[5]");
    CHECK(at(formula, 0).find("test.Op 'y'") != std::string::npos);
  }
  CHECK(at("y[i] = w[i] + w[i % size(x) % size(w)]", 0) == "f32[5]");
  CHECK(at("y[i < size(x) * size(w)] = x[i % size(x)] * w[i // size(x)]", 0) == "f32[0]");
}

TEST_CASE("ranged compute: a reduction's subscripts don't matter in a step where its tensor is empty") {
  const std::string json = compute_graph({"x: f32[m]", "w: f32[n]"}, {"y[i] = w[i] + sum(k < 2: x[k])"});
  const Ranges ranges = {{"m", {0, 3}}, {"n", {0, 3}}};
  CHECK(outcome(json, ranges, {{"m", 0}, {"n", 0}}, {}) == "f32[0]");
  CHECK(outcome(json, ranges, {{"m", 1}, {"n", 1}}, {}).find("the subscript k reaches 1") != std::string::npos);
}

TEST_CASE("ranged plugins: callbacks give ranged types, and host functions see live shapes") {
  const std::string json = replaced(read_text(source_path("examples/plugin/graph.json")), "2,4", "m,n");
  for (const char* device : {"cpu", "emu"}) {
    const Trial trial{.device = device, .plugins = {build_path("example_plugin.so")}};
    CHECK(difference_over_range(json, {{"m", {0, 300}}, {"n", {2, 9}}}, trial) == "");
  }
  const Trial trial{.plugins = {build_path("example_plugin.so")}};
  CHECK(outcome(json, {{"m", {1, 3}}, {"n", {1, 9}}}, {{"m", 3}, {"n", 2}}, trial) == "f32[3,2]");
  CHECK(outcome(json, {{"m", {1, 3}}, {"n", {1, 9}}}, {{"m", 3}, {"n", 1}}, trial) ==
        "example.Largest 'top': k must be from 1 to the length of a row, where n is 1");
  CHECK(outcome(json, {{"m", {1, 1000}}, {"n", {1, 1000}}}, {}, trial) ==
        "example.Largest 'top' (f32[m,n]): the plugin's callbacks would have to be asked at over 262144 sizes; fix it "
        "with --dim m=N --dim n=N");
}

TEST_CASE("ranged plugins: a shape that follows no formula, or gaps in the range, need a fixed dim") {
  const auto with_rule = [](std::string_view rule) {
    const std::string json = fmt::format(R"({{"inputs": {{"x": "f32[m,n]"}}, "outputs": ["y"],
        "nodes": [{{"op": "probe.Zeros", "inputs": ["x"], "attrs": {{"rule": "{}"}}, "outputs": ["y"]}}]}})",
                                         rule);
    return outcome(json, {{"m", {1, 3}}, {"n", {1, 40}}}, {{"m", 3}, {"n", 5}},
                   {.plugins = {build_path("probe_plugin.so")}});
  };
  CHECK(with_rule("linear") == "f32[31]");
  CHECK(with_rule("one exception") ==
        "probe.Zeros 'y' (f32[m,n]): the plugin's callbacks give a dim that is not a multiple of an operand's dims "
        "plus a number; fix it with --dim m=N --dim n=N");
  CHECK(with_rule("one refusal") ==
        "probe.Zeros 'y' (f32[m,n]): the plugin's callbacks refuse some sizes within the range (not 37); fix it with "
        "--dim m=N --dim n=N");
}

}  // namespace
}  // namespace heddle::testing
