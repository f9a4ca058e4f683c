#include <doctest/doctest.h>

#include "runtime/session.h"
#include "tests/codegen/custom/running.h"
#include "tests/codegen/harness.h"
#include "tests/support/paths.h"
#include "tests/support/system.h"

namespace heddle::testing {
namespace {

Run probe(const std::string& nodes, const std::string& device, const std::string& outputs = R"("y")") {
  return run_graph(fmt::format(R"({{"inputs": {{"x": "f32[2]"}}, "nodes": [{}], "outputs": [{}]}})", nodes, outputs),
                   device, {build_path("probe_plugin.so")});
}

Run example(const std::string& device) {
  const std::string plugin = build_path("example_plugin.so");
  return run_graph(read_text(source_path("examples/plugin/graph.json")), device, {plugin, plugin});
}

TEST_CASE("plugins: the example runs on every device, by PTX where it has that") {
  for (const char* device : {"ref", "cpu", "emu"}) CHECK(example(device).results == "f32[2,2] 4.5 3.5 8.5 7.5");
  CHECK(launches(example("emu").program) == "pointwise_0 example.Largest pointwise_1 shift");
  CHECK(launches(example("cpu").program) == "pointwise_0 example.Largest pointwise_1 example.Shift");
}

TEST_CASE("plugins: lists, optional operands and in-place outputs") {
  const std::string nodes =
      R"({"op": "probe.ShiftAll", "inputs": [["x", [5.0], "x"], 0.5], "attrs": {"by": 1}, "outputs": [["p", "q", "r"]]},
      {"op": "probe.ShiftAll", "inputs": [["r"]], "attrs": {"by": 1}, "outputs": ["y"]})";
  for (const char* device : {"ref", "cpu", "emu"}) {
    CHECK(probe(nodes, device, R"("x", "p", "q", "y")").results ==
          "f32[2] 1.0 2.0; f32[2] 2.5 3.5; f32[1] 6.5; f32[2] 3.5 4.5");
  }
}

TEST_CASE("plugins: side effects run in file order") {
  const std::string nodes = R"({"op": "Neg", "inputs": ["last"], "outputs": ["y"]},
      {"op": "probe.Count", "inputs": ["late"], "attrs": {"first": true}, "outputs": []}, {"op": "probe.Count", "outputs": ["unused"]},
      {"op": "probe.Count", "outputs": ["last"]}, {"op": "Neg", "inputs": ["x"], "outputs": ["late"]})";
  for (const char* device : {"ref", "cpu", "emu"}) CHECK(probe(nodes, device).results == "i32[] -3");
}

TEST_CASE("plugins: a callback's faults are errors") {
  const auto fault = [](const std::string& name, const std::string& device = "cpu") {
    return probe(R"({"op": "probe.Faulty", "attrs": {"fault": ")" + name + R"("}, "outputs": ["y"]})", device).results;
  };
  const std::string node = "probe.Faulty 'y': ";
  CHECK(fault("no shape") == node + "the plugin gave 0 shapes; expected 1, one for each output that is not in-place");
  CHECK(fault("two shapes") == node + "the plugin gave 2 shapes; expected 1, one for each output that is not in-place");
  CHECK(fault("rank") == node + "the plugin gave a shape that is NULL or has over 32 dims");
  CHECK(fault("negative") == node + "the shape [-1] has a negative dim");
  CHECK(fault("dtype") == node + "the plugin gave the unknown dtype 25");
  CHECK(fault("refuses") == node + "not\\x0athese");
  CHECK(fault("no luck") == "when running: " + node + "the plugin failed: no luck");
  CHECK(fault("no luck", "ref") == "when running: the plugin failed: no luck");
}

TEST_CASE("plugins: one that is missing, of another version, or no plugin at all is refused") {
  const auto load = [](const std::string& path) { return run_graph("{}", "ref", {path}).results; };
  const TemporaryFolder folder;
  CHECK(load(folder / "gone.so") == "cannot read '" + (folder / "gone.so") + "': No such file or directory");
  CHECK(load(folder.write("text.so", "text")) ==
        "cannot load the plugin: " + (folder / "text.so") + ": file too short");
  CHECK(load(build_path("future_plugin.so")) ==
        "the plugin has version 2, and this Heddle loads version 1; build it again with this plugin.h");
  const std::string original = build_path("probe_plugin.so");
  CHECK(load(original).empty());
  CHECK(load(folder.write("copy.so", read_text(original))) ==
        "'probe.ShiftAll' is already defined by '" + original + "'");
}

TEST_CASE("plugins: a graph file loads none, and a program needs the one that it was compiled with") {
  Program program = example("cpu").program;
  CHECK(run_graph(R"({"nodes": [{"op": "example.Shift", "outputs": []}], "outputs": []})", "cpu").results ==
        "unknown op 'example.Shift'");
  HostCall& call = std::get<HostCall>(program.step[1].action);
  ++call.definition;
  const std::string changed =
      "'" + build_path("example_plugin.so") +
      "' defines 'example.Largest' differently from when the program was compiled; compile it again";
  CHECK_THROWS_WITH_AS(Session(program, find_device("cpu")), changed.c_str(), InputError);
  call.op = "other.Op";
  CHECK_THROWS_WITH_AS(Session(program, find_device("cpu")),
                       "the program calls the host function of 'other.Op'; load its plugin with --plugin", InputError);
}

}  // namespace
}  // namespace heddle::testing
