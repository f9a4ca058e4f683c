#include <doctest/doctest.h>

#include "compiler/frontend/json/reader.h"
#include "runtime/support/files.h"
#include "runtime/tensor/npy.h"
#include "runtime/tensor/safetensors.h"
#include "tests/compiler/graph_text.h"
#include "tests/support/system.h"

namespace heddle::testing {
namespace {

std::string constant(const std::string& json) {
  return outcome_of(R"({"constants": {"c": )" + json + R"(}, "outputs": ["c"]})");
}

// With the constants a = [1, 2] and h = f16 [4].
std::string nodes(const std::string& list, const std::string& more = "") {
  return outcome_of(
      R"({"constants": {"a": {"type": "f32[2]", "values": [1, 2]}, "h": {"type": "f16[1]", "values": 4}},)" + more +
      R"("nodes": [)" + list + R"(], "outputs": ["y"]})");
}

std::string node(const std::string& op, const std::string& inputs, const std::string& attributes = "") {
  return nodes(R"({"op": ")" + op + R"(", "inputs": [)" + inputs + R"(], "attrs": {)" + attributes +
               R"(}, "outputs": ["y"]})");
}

Document document_in(const TemporaryFolder& folder, const std::vector<std::string>& includes = {}) {
  return read_document(read_file(folder / "g.json"), folder / "g.json", includes);
}

std::string from_file(const TemporaryFolder& folder, const std::vector<std::string>& includes = {}) {
  std::string text = outcome([&] { return results_of(document_in(folder, includes)); });
  for (size_t at = 0; (at = text.find(folder.path())) != std::string::npos;)
    text.replace(at, folder.path().size(), "DIR");
  return text;
}

TEST_CASE("a variable has an update of its own type, and its contents are never known when compiling") {
  const auto with = [](const std::string& variable, const std::string& node = R"("op": "Shape", "inputs": ["w"])") {
    return outcome_of(R"({"variables": {"w": {"type": "i64[2]", "values": 1)" + variable + R"(}}, "nodes": [{)" + node +
                      R"(, "outputs": ["y"]}], "outputs": ["y"]})");
  };
  CHECK(with("") == "a variable needs the key 'update' @{type");
  CHECK(with(R"(, "update": "y")") == "the update of the variable 'w': expected i64[2], found i64[1] @y");
  CHECK(with(R"(, "update": "nothing")") == "nothing defines 'nothing' @nothing");
  CHECK(with(R"(, "update": "w")", R"("op": "ConstantOfShape", "inputs": ["w"])") ==
        "ConstantOfShape 'y' (i64[2]): a length of 'y' depends on data; give the most that it may be with --bound y=N "
        "@{op");
}

TEST_CASE("a graph file's version, opset and keys are checked") {
  CHECK(outcome_of(R"({"heddle": 1, "opset": 29, "name": "n", "doc": "d", "$schema": "s"})").empty());
  CHECK(parse_document("{}").opset == 24);
  CHECK(outcome_of(R"({"heddle": 2, "novelty": 0})") ==
        "the file is in format version 2, and this Heddle reads version 1 @2");
  CHECK(outcome_of(R"({"opset": 30})") == "expected an opset from 1 to 29, found 30 @30");
  CHECK(outcome_of(R"({"ouputs": []})") == "unknown key 'ouputs' in a graph file; did you mean 'outputs'? @ouputs");
  CHECK(outcome_of("[]") == "expected a graph file, which is an object, found a list @[");
  CHECK(outcome_of(R"({"nodes": {}})") == "expected a list of nodes, found an object @{");
  CHECK(nodes(R"({"op": "Neg", "input": ["a"], "outputs": ["y"]})") ==
        "unknown key 'input' in a node; did you mean 'inputs'? @input");
  CHECK(nodes(R"({"inputs": ["a"], "outputs": ["y"]})") == "a node needs the key 'op' @{inputs");
}

TEST_CASE("a file's opset chooses the spelling of its ops") {
  const std::string old = R"({"op": "Unsqueeze", "inputs": ["a"], "attrs": {"axes": [0]}, "outputs": ["y"]})";
  CHECK(nodes(old, R"("opset": 11,)") == "f32[1,2] 1.0 2.0");
  CHECK(nodes(old) == "Unsqueeze 'y': unknown attribute 'axes'; it takes none @axes");
}

TEST_CASE("types take NumPy's names, spaces and zero dims") {
  CHECK(constant(tensor(" Float32 [ 1, 2 ]", "3")) == "f32[1,2] 3.0 3.0");
  CHECK(constant(tensor("BF16[]", "3")) == "bf16[] 3.0");
  CHECK(constant(tensor("int8[2,0,3]", "[[], []]")) == "i8[2,0,3]");
  CHECK(constant(tensor("f32", "0")) == "expected a type such as \"f32[2,3]\", found 'f32' @f32");
  CHECK(constant(tensor("f8[1]", "0")) ==
        "unknown dtype 'f8'; the dtypes are bool, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64, "
        "i4, u4, i2, u2, f8e4m3, f8e5m2, f8e4m3fnuz, f8e5m2fnuz, f8e8m0, f4e2m1, f6e2m3, f6e3m2 @f8");
  CHECK(constant(tensor("f32[-1]", "0")) ==
        "expected a dim, which is a name or a whole number from 0, found '-1' @f32");
  CHECK(constant(tensor("f32[2,]", "0")) == "expected a dim, which is a name or a whole number from 0, found '' @f32");
  CHECK(constant(tensor("f32[99999999999999999999]", "0")) == "the dim 99999999999999999999 is too large @f32");
  CHECK(constant(tensor("f32[n]", "0")) == "a constant's dims must be numbers, found 'n' @f32");
}

TEST_CASE("a constant's values are nested, flat, or one number") {
  CHECK(constant(tensor("i32[2,2]", "[[1, 2], [3, 4]]")) == "i32[2,2] 1 2 3 4");
  CHECK(constant(tensor("i32[2,2]", "[1, 2, 3, 4.0]")) == "i32[2,2] 1 2 3 4");
  CHECK(constant(tensor("i16[5]", "-7")) == "i16[5] -7 -7 -7 -7 -7");
  CHECK(constant(tensor("f32[2]", "-0.0")) == "f32[2] -0.0 -0.0");
  CHECK(constant(tensor("f32[4]", R"([NaN, "nan", "inf", -Infinity])")) == "f32[4] nan nan inf -inf");
  CHECK(constant(tensor("u64[1]", "[18446744073709551615]")) == "u64[1] 18446744073709551615");
  CHECK(constant(tensor("f32[2,2]", "[1, 2, 3]")) == "expected 4 values for f32[2,2], found 3 @[1");
  CHECK(constant(tensor("f32[1,2]", "[[1], [2]]")) == "expected values nested as [1,2], found [2,1] @[");
  CHECK(constant(tensor("u8[1]", "[256]")) == "256 does not fit in u8 @[256");
  CHECK(constant(tensor("f32[1]", R"(["x"])")) == "expected a number, found 'x' @x");
  CHECK(constant(tensor("f32[100000,100000]", "1")) ==
        "f32[100000,100000] has over 268435456 elements; keep it in a file or make it with ConstantOfShape @{type");
}

TEST_CASE("constants come from files that are relative to the graph") {
  const TemporaryFolder folder;
  folder.write("wé ights/keep", "");
  write_npy(folder / "wé ights/a.npy", Tensor::of_ints({1, 2}));
  write_safetensors(folder / "w.safetensors", {{"bias", Tensor::of_floats({3})}, {"gain", Tensor::of_floats({4})}});
  const auto read = [&](const std::string& json) {
    folder.write("g.json", R"({"constants": {"bias": )" + json + R"(}, "outputs": ["bias"]})");
    return from_file(folder);
  };
  CHECK(read(R"({"file": "wé ights/a.npy"})") == "i64[2] 1 2");
  CHECK(read(R"({"file": "w.safetensors"})") == "f32[1] 3.0");
  CHECK(read(R"({"file": "w.safetensors", "key": "gain", "type": "f32[1]"})") == "f32[1] 4.0");
  CHECK(read(R"({"file": "w.safetensors", "type": "f32[2]"})") == "expected f32[2], but the file holds f32[1] @f32");
  CHECK(read(R"({"file": "w.safetensors", "key": "gian"})") ==
        "'DIR/w.safetensors' has no tensor 'gian'; did you mean 'gain'? @gian");
  CHECK(read(R"({"file": "w.bin"})") == "expected a .npy or .safetensors file, found 'w.bin' @w.bin");
  CHECK(read(R"({"file": "gone.npy"})") == "cannot read 'DIR/gone.npy': No such file or directory @gone.npy");
}

TEST_CASE("nodes may come in any order, and each value is defined once") {
  const std::string last = R"({"op": "Neg", "inputs": ["b $?"], "outputs": ["y"]})";
  const std::string first = R"({"op": "Add", "inputs": ["a", "a"], "outputs": ["b $?"], "name": "n", "doc": "d"})";
  CHECK(nodes(last + "," + first) == "f32[2] -2.0 -4.0");
  CHECK(nodes(last + "," + first + "," + last) == "'y' is defined twice @{op | it is first defined here @{op");
  CHECK(nodes(R"({"op": "Neg", "inputs": ["h"], "outputs": ["a"]})") ==
        "'a' is defined twice: it is also an input, a constant or a variable @{op");
  CHECK(nodes(R"({"op": "Neg", "inputs": ["b $"], "outputs": ["y"]},)" + first) ==
        "nothing defines 'b $'; did you mean 'b $?'? @b");
  CHECK(nodes(first) == "nothing defines 'y' @y");
  CHECK(outcome_of(R"({"inputs": {"x": "f32[1]"}, "outputs": ["x", "x"]})") == "the output 'x' is listed twice @x");
}

TEST_CASE("a cycle is named by its values") {
  CHECK(
      nodes(R"({"op": "Neg", "inputs": ["r"], "outputs": ["y"]}, {"op": "Add", "inputs": ["a", "r"], "outputs": ["p"]},
                 {"op": "Neg", "inputs": ["p"], "outputs": ["q"]}, {"op": "Neg", "inputs": ["q"], "outputs": ["r"]})") ==
      "the nodes form a cycle: 'r' -> 'p' -> 'q' -> 'r' @{op");
  CHECK(node("Neg", R"("y")") == "the nodes form a cycle: 'y' -> 'y' @{op");
}

TEST_CASE("a long chain that is written backwards needs no stack") {
  std::string list;
  for (int i = 20'000; i > 0; --i)
    list += fmt::format(R"({{"op": "Neg", "inputs": ["{}"], "outputs": ["{}"]}},)", i - 1, i);
  const Module module =
      build_module(parse_document(R"({"inputs": {"0": "f32[3]"}, "nodes": [)" + list + R"(], "outputs": ["20000"]})"));
  CHECK(module.graph.nodes().size() == 20'000);
}

TEST_CASE("every unknown op is reported at once") {
  CHECK(
      nodes(
          R"({"op": "Sofmax", "outputs": ["y"]}, {"op": "Sofmax", "outputs": ["z"]}, {"op": "a.Qq", "outputs": ["w"]})") ==
      "2 unsupported ops: 'Sofmax' (2 nodes; did you mean 'Softmax'?), 'a.Qq' (1 node); a file given to --include can "
      "define them @{op");
}

TEST_CASE("an operand may be absent, numbers, a typed constant or a list") {
  CHECK(node("Clip", R"("a", null, 1.5)") == "f32[2] 1.0 1.5");
  CHECK(node("Clip", R"("a", "", 1.5)") == "f32[2] 1.0 1.5");
  CHECK(node("Clip", R"("a", 1.5)") == "f32[2] 1.5 2.0");
  CHECK(node("Mul", R"(0.5, "h")") == "f16[1] 2.0");
  CHECK(node("Reshape", R"("a", [2, -1])") == "f32[2,1] 1.0 2.0");
  CHECK(node("Reshape", R"("h", [])") == "f16[] 4.0");
  CHECK(node("Where", R"([true, false], "a", 0)") == "f32[2] 1.0 0.0");
  CHECK(node("Add", "1, 2") == "i64[] 3");
  CHECK(node("Sqrt", "4") == "f32[] 2.0");
  CHECK(node("Neg", tensor("i8[1]", "3")) == "i8[1] -3");
  CHECK(node("Concat", R"(["a", [7]], "a")", R"("axis": 0)") == "f32[5] 1.0 2.0 7.0 1.0 2.0");
  CHECK(node("Mul", R"("h", 1e6)") == "Mul 'y': 1000000.0 does not fit in f16 @{op");
  CHECK(node("Reshape", R"("a", [1.5])") == "Reshape 'y': 1.5 does not fit in i64 @{op");
}

TEST_CASE("attributes may be dtypes, tensors and special floats") {
  CHECK(node("Cast", R"("a")", R"("to": "f16")") == "f16[2] 1.0 2.0");
  CHECK(node("ConstantOfShape", "[2]", R"("value": )" + tensor("u8[1]", "[9]")) == "u8[2] 9 9");
  CHECK(node("LeakyRelu", "-1.0", R"("alpha": "inf")") == "f32[] -inf");
  CHECK(node("LeakyRelu", "-1.0", R"("alpha": "$1")") ==
        "LeakyRelu 'y': attribute 'alpha': expected f32, found '$1' @alpha");
}

TEST_CASE("named dims are bound by inputs or by hand") {
  const std::string graph = R"({"inputs": {"x": "i64[n]", "z": "i64[n]", "w": "f32[m,1]"}, "outputs": ["z", "w"]})";
  const Tensor two = Tensor::of_ints({5, 6}), one = Tensor::of_ints({5});
  CHECK(outcome_of(graph, {.dims = {{"m", {1, 1}}}, .inputs = {{"x", two}}}) == "i64[2] 0 0; f32[1,1] 0.0");
  CHECK(outcome_of(graph, {.dims = {{"m", {0, 0}}}, .constants = {{"z", two}}}) == "i64[2] 5 6; f32[0,1]");
  CHECK(outcome_of(graph, {.inputs = {{"x", two}}}) ==
        "the dim 'm' of input 'w' has no value; give it one with --dim m=N, or a range with --dim m=LOW..HIGH @w");
  CHECK(outcome_of(graph, {.inputs = {{"x", two}, {"z", one}}}) ==
        "input 'z': expected i64[n], found i64[1]; 'n' is 2 from input 'x' @z");
  CHECK(outcome_of(graph, {.dims = {{"n", {3, 3}}}, .inputs = {{"x", two}}}) ==
        "input 'x': expected i64[n], found i64[2]; 'n' is 3 from --dim @x");
  CHECK(outcome_of(graph, {.inputs = {{"w", two}}}) == "input 'w': expected f32[m,1], found i64[2] @w");
  CHECK(outcome_of(graph, {.dims = {{"batch", {3, 3}}}}) == "the graph has no dim named 'batch'");
  CHECK(outcome_of(graph, {.inputs = {{"other", two}}}) == "the graph has no input named 'other'");
}

TEST_CASE("a scope takes each setting from its nearest ancestor that has it") {
  const Scopes scopes = parse_document(R"({"scopes": {"": {"precision": "tf32"}, "a": {"exclude_rules": ["r"]},
      "a/b": {"precision": "f16"}, "a/c": {"exclude_rules": []}}})")
                            .scopes;
  CHECK(scopes.resolve("a/b/deep") == ScopeSettings{Precision::F16, {{"r"}}});
  CHECK(scopes.resolve("a/bb") == ScopeSettings{Precision::Tf32, {{"r"}}});
  CHECK_FALSE(scopes.resolve("a/c").excludes("r"));
  CHECK(scopes.resolve("other") == ScopeSettings{Precision::Tf32});
}

TEST_CASE("includes add ops and rules, each file once") {
  const TemporaryFolder folder;
  const std::string rule = R"("rules": [{"name": "r", "match": [], "replace": []}])";
  folder.write("lib/base.json", R"({"ops": {"a.One": {"outputs": ["y"], "compute": ["y[] = 1"]}}, )" + rule + "}");
  folder.write("lib/left.json", R"({"include": ["base.json"], "constants": {"unread": {"file": "gone.npy"}}})");
  folder.write("right.json", R"({"include": ["./lib/../lib/base.json"]})");
  const auto graph = [&](const std::string& includes) {
    folder.write("g.json", R"({"include": [)" + includes +
                               R"(], "nodes": [{"op": "a.One", "outputs": ["y"]}], "outputs": ["y"]})");
  };
  graph(R"("lib/left.json", "right.json")");
  CHECK(from_file(folder, {folder / "lib/base.json"}) == "i64[] 1");
  CHECK(document_in(folder).rules.size() == 1);
  graph("");
  CHECK(from_file(folder, {folder / "right.json"}) == "i64[] 1");
  CHECK(from_file(folder, {folder / "right.json", folder.write("again.json", "{" + rule + "}")}) ==
        "there is already a rule named 'r' @{name | it is defined here @{name");
  folder.write("loop.json", R"({"include": ["g.json"]})");
  graph(R"("loop.json")");
  CHECK(from_file(folder) ==
        "files include each other in a cycle: 'DIR/g.json' -> 'DIR/loop.json' -> 'DIR/g.json' @g.json | the file is "
        "named here @loop.json");
}

}  // namespace
}  // namespace heddle::testing
