#include <doctest/doctest.h>

#include "compiler/frontend/json/reader.h"
#include "tests/compiler/graph_text.h"
#include "tests/support/system.h"

namespace heddle::testing {
namespace {

// A graph with the constants a = [1, 2], h = f16 [3, 4] and s = 5. The first node's note is left off.
std::string graph(const std::string& ops, const std::string& nodes, const std::string& outputs = R"("y")") {
  const std::string text = outcome_of(
      fmt::format(R"({{"constants": {{"a": {}, "h": {}, "s": {}}}, "ops": {{{}}}, "nodes": [{}], "outputs": [{}]}})",
                  tensor("f32[2]", "[1, 2]"), tensor("f16[2]", "[3, 4]"), tensor("f32[]", "5"), ops, nodes, outputs));
  return text.substr(0, text.find(" | in t.Op 'y'"));
}

std::string op(const std::string& keys) { return R"("t.Op": {)" + keys + "}"; }

std::string call(const std::string& inputs, const std::string& attributes = "", const std::string& outputs = R"("y")") {
  return fmt::format(R"({{"op": "t.Op", "inputs": [{}], "attrs": {{{}}}, "outputs": [{}]}})", inputs, attributes,
                     outputs);
}

const std::string kCopy = R"("inputs": ["x"], "outputs": ["y"], "compute": ["y[...] = x[...]"])";

TEST_CASE("custom ops: absent is not rank 0, and a list may have any length") {
  const std::string count =
      op(R"~("inputs": ["xs*", "b?"], "outputs": ["y"], "compute": ["y[] = len(xs) * 10 + present(b)"])~");
  CHECK(graph(count, call(R"(["a", "h"], "s")")) == "i64[] 21");
  CHECK(graph(count, call(R"(["a"], null)")) == "i64[] 10");
  CHECK(graph(count, call("[]")) == "i64[] 0");
  CHECK(graph(op(kCopy), call(R"("a", "a")")) == "t.Op 'y': expected 1 input (x), found 2 @{op");
  CHECK(graph(op(kCopy), call(R"(["a"])")) == "t.Op 'y': the input 'x' takes one value, not a list @{op");
}

TEST_CASE("custom ops: attributes of every type, with defaults") {
  const std::string all =
      op(R"~("outputs": ["y"], "attrs": {"b": "bool", "i": "i32", "l": {"type": "i64", "default": 3},
      "f": "f32", "d": "f64", "t": "string", "is": "i32[]", "ls": "i64[]", "fs": "f32[]", "ts": "string[]"},
      "compute": ["y[] = b + i + l + f + d + (t in ts) + is[0] + len(ls) + fs[1]"])~");
  const std::string most =
      R"("b": true, "f": 0.5, "d": 0.25, "t": "u", "is": [10], "ls": [], "fs": ["nan", 100], "ts": ["u"])";
  CHECK(graph(all, call("", most + R"(, "i": 2)")) == "f64[] 117.75");
  CHECK(graph(all, call("", most + R"(, "i": 2, "l": 4)")) == "f64[] 118.75");
  CHECK(graph(all, call("", most)) == "t.Op 'y': the attribute 'i' is required @{op");
  CHECK(graph(all, call("", most + R"(, "i": 3000000000)")) ==
        "t.Op 'y': attribute 'i': expected i32, found 3000000000 @i");
  CHECK(graph(op(kCopy + R"(, "attrs": {"n": "int"})"), "") ==
        "expected one of bool, i32, i64, f32, f64, string, i32[], i64[], f32[], string[], found 'int' @int");
  CHECK(graph(op(kCopy + R"(, "attrs": {"n": {"type": "i64", "default": 0.5}})"), "") ==
        "expected i64, found 0.5 @0.5");
  CHECK(graph(op(kCopy + R"(, "attrs": {"x": "i64"})"), "") == "the op already has something named 'x' @x");
}

TEST_CASE("custom ops: a definition may be repeated, but not changed") {
  const TemporaryFolder folder;
  const auto with = [&](const std::string& keys) {
    Document document =
        parse_document(R"({"ops": {)" + op(kCopy) + R"(}, "nodes": [)" + call("7") + R"(], "outputs": ["y"]})");
    include_file(document, folder.write("more.json", R"({"ops": {)" + op(keys) + "}}"));
    return outcome([&] { return results_of(document); });
  };
  CHECK(with(R"("compute": ["y[...] = x[...]"], /* reordered */ "outputs": ["y"], "inputs": ["x"])") == "i64[] 7");
  CHECK(with(kCopy + R"(, "side_effect": true)") ==
        "'t.Op' is defined again, differently @t.Op | it is first defined here @t.Op");
  CHECK(graph(R"("Relu": {)" + kCopy + "}", "") == "'Relu' is already defined, as a built-in op @Relu");
  CHECK(graph(op(R"("outputs": ["y"])"), "") == "'t.Op' needs 'compute', 'body' or 'kernel' @t.Op");
}

TEST_CASE("custom ops: a false requirement is quoted") {
  const std::string even = op(kCopy + R"~(, "requires": ["rank(x) == 1", "dim(x, 0) % 2 == 0 and dtype(x) == f32"])~");
  CHECK(graph(even, call(R"("a")")) == "f32[2] 1.0 2.0");
  CHECK(graph(even, call(R"("s")")) == "t.Op requires rank(x) == 1 @==");
  CHECK(graph(even, call(R"("h")")) == "t.Op requires dim(x, 0) % 2 == 0 and dtype(x) == f32 @and");
  CHECK(graph(op(kCopy + R"(, "requires": ["rank(z) == 1"])"), "") == "unknown name 'z' @z");
}

TEST_CASE("custom ops: a compute's dtype is infer's, else its cast's, else the first float input's") {
  const auto typed = [](const std::string& value, const std::string& more = "") {
    return graph(op(R"("inputs": ["n", "x", "z"], "outputs": ["y"], "compute": ["y[i] = )" + value + "\"]" + more),
                 call(R"(1, "h", "a")"));
  };
  CHECK(typed("z[i] + n[]") == "f16[2] 2.0 3.0");
  CHECK(typed("f64(z[i])") == "f64[2] 1.0 2.0");
  CHECK(typed("f64(z[i])", R"~(, "infer": {"y": {"dtype": "dtype(n)"}})~") == "i64[2] 1 2");
  CHECK(typed("z[i] > n[]") == "bool[2] false true");
  CHECK(typed("z[i]", R"~(, "infer": {"y": {"shape": "shape(x)"}})~") == "f16[2] 1.0 2.0");
  CHECK(typed("z[i]", R"(, "infer": {"y": {"shape": [3]}})") ==
        "'infer' makes 'y' f16[3], but the definition makes it f16[2] @[3");
  CHECK(typed("z[i]", R"(, "infer": {"why": {}})") == "the op has no output 'why' @why");
  CHECK(typed("z[i]", R"(, "inplace": {"y": "z"})") == "f32[2] 1.0 2.0");
  CHECK(typed("z[i]", R"(, "inplace": {"y": "n"})") ==
        "'y' is in-place with 'n', so it must be i64[], but it is i64[2] @y");
}

TEST_CASE("custom ops: an in-place output is absent if its input is") {
  const std::string signature = R"("inputs": ["w", "v?"], "outputs": ["y", "u?"], "inplace": {"u": "v"}, )";
  for (
      const std::string& definition : {
          op(signature + R"~("compute": ["u[i] = -v[i]", "y[i] = -w[i]"])~"),
          op(signature +
             R"("body": [{"op": "Neg", "inputs": ["v"], "outputs": ["u"]}, {"op": "Neg", "inputs": ["w"], "outputs": ["y"]}])"),
      }) {
    CHECK(graph(definition, call(R"("a", "h")", "", R"("y", "u")"), R"("u")") == "f16[2] -3.0 -4.0");
    CHECK(graph(definition, call(R"("a", "h")", "", R"("y", null)")) == "f32[2] -1.0 -2.0");
    CHECK(graph(definition, call(R"("a")", "", R"("y", "u")")) == "f32[2] -1.0 -2.0");
    CHECK(graph(definition, call(R"("a")", "", R"("y", "u")"), R"("u")") == "'u' is absent @u");
  }
}

TEST_CASE("custom ops: a list output must be in-place") {
  const std::string split = R"("inputs": ["xs*"], "outputs": ["ys*"],
      "body": [{"op": "Concat", "inputs": ["xs"], "attrs": {"axis": 0}, "outputs": ["all"]},
               {"op": "Split", "inputs": ["all"], "attrs": {"num_outputs": 2}, "outputs": ["ys"]}])";
  CHECK(graph(op(split), "") == "the list output 'ys' must be in-place @ys*");
  CHECK(graph(op(R"("inputs": ["x"], "outputs": ["ys*"], "inplace": {"ys": "x"}, "body": [])"), "") ==
        "'ys' is in-place with 'x', so both must be lists or neither @ys*");
}

TEST_CASE("custom ops: a body is a function, whose $ expressions see its operands, attributes and own values") {
  const std::string tile = op(R"~("inputs": ["xs*", "top?"], "attrs": {"k": "i64"}, "outputs": ["y"], "body": [
      {"op": "Reshape", "inputs": ["low", ["$size(all) // k", -1]], "outputs": ["y"]},
      {"op": "Concat", "inputs": [["xs", "$$odd"]], "attrs": {"axis": "$rank(xs[0]) - 1"}, "outputs": ["all"]},
      {"op": "Mul", "inputs": ["$xs[0]", "$k"], "outputs": ["$odd"]},
      {"op": "Clip", "inputs": ["all", null, "top"], "outputs": ["low"]}])~");
  CHECK(graph(tile, call(R"(["a", "a"], "s")", R"("k": 3)")) == "f32[2,3] 1.0 2.0 1.0 2.0 3.0 5.0");
  CHECK(graph(tile, call(R"(["a"])", R"("k": 4)")) == "f32[1,4] 1.0 2.0 4.0 8.0");
  CHECK(graph(tile, call(R"(["a", "h"])", R"("k": 4)")) ==
        "Concat 'all': the dtypes differ: 'inputs' is f32[2] and 'inputs' is f16[2] @{op");
}

TEST_CASE("custom ops: a body is checked, and its types must agree with infer") {
  const auto body = [](const std::string& node, const std::string& more = "") {
    return graph(op(R"("inputs": ["x"], "outputs": ["y"], "body": [)" + node + "]" + more), call(R"("a")"));
  };
  const std::string neg = R"({"op": "Neg", "inputs": ["x"], "outputs": ["y"]})";
  CHECK(body(neg, R"(, "infer": {"y": {"dtype": "f16"}})") ==
        "'infer' makes 'y' f16[2], but the definition makes it f32[2] @f16");
  CHECK(body("") == "no node of the body defines the output 'y' @y");
  CHECK(body(R"({"op": "Neg", "inputs": ["a"], "outputs": ["y"]})") == "nothing defines 'a' @a");
  CHECK(body(neg + R"(, {"op": "Neg", "inputs": ["y"], "outputs": ["x"]})") == "'x' is already defined @{op");
  CHECK(body(neg, R"(, "compute": ["y[] = 1"])") == "an op has 'compute' or 'body', not both @[{op");
}

TEST_CASE("custom ops: a body's statements, requirements and choices read what is above them") {
  const std::string steps = op(R"~("inputs": ["x", "b?"], "attrs": {"n": "i64"}, "outputs": ["y", "z?"], "body": [
      {"when": "n < 0", "then": [{"op": "Neg", "inputs": ["x"], "outputs": ["x"]}, "n = -n"]},
      "twice = 2 * n", {"requires": ["twice < 10"]}, "s[i] = x[i] * twice",
      {"when": "present(b)", "then": ["top[] = b[] + 1"], "else": [{"op": "Add", "inputs": ["s", 1], "outputs": ["s"]}]},
      {"op": "Clip", "inputs": ["s", null, "top"], "outputs": ["y"]}, "z[] = b[]"])~");
  CHECK(graph(steps, call(R"("a")", R"("n": 2)")) == "f32[2] 5.0 9.0");
  CHECK(graph(steps, call(R"("a")", R"("n": -2)")) == "f32[2] -3.0 -7.0");
  CHECK(graph(steps, call(R"("a", "s")", R"("n": 2)")) == "f32[2] 4.0 6.0");
  CHECK(graph(steps, call(R"("a", "s")", R"("n": 2)", R"("y", "z")"), R"("z")") == "f32[] 5.0");
  CHECK(graph(steps, call(R"("a")", R"("n": 5)")) == "t.Op requires twice < 10 @<");
  CHECK(graph(steps, call(R"("a")", R"("n": 2)", R"("y", "z")")) ==
        "'b' is absent; write select(present(b), ...) around its use @b");
}

TEST_CASE("custom ops: the steps of a body are checked") {
  const auto body = [](const std::string& steps) {
    return graph(op(R"("inputs": ["x"], "outputs": ["y"], "body": [)" + steps + "]"), call(R"("a")"));
  };
  CHECK(body(R"("y[i] = x[i]", "y[i] = 1")") == "'y' is already defined @y");
  CHECK(body(R"("y[i] = x[i] * late", "late = 2")") == "unknown name 'late' @late");
  CHECK(body(R"({"when": "false", "then": ["y[i] = x[i]"]})") == "'y' is absent @y");
  CHECK(body(R"({"when": "true", "then": ["mine = 1"], "else": ["y[] = mine"]})") == "unknown name 'mine' @mine");
  CHECK(body(R"({"when": "true"})") == "a choice needs the key 'then' @{when");
  CHECK(body(R"("s[i] = x[i] * x[i]", {"op": "heddle.Grad", "inputs": ["s", ["x"]], "outputs": [["y"]]})") ==
        "a body that has heddle.Grad can have only nodes @{op");
}

TEST_CASE("custom ops: an expression can ask what is known and what is fixed") {
  const auto holds = [](const std::string& condition) {
    const std::string text = fmt::format(
        R"({{"inputs": {{"x": "f32[n]", "w": "f32[2]"}}, "dims": {{"n": "1..4"}}, "ops": {{{}}}, "outputs": ["y"],
            "nodes": [{{"op": "Shape", "inputs": ["x"], "outputs": ["length"]}}, {}]}})",
        op(R"("inputs": ["x", "w", "length", "c"], "outputs": ["y"], "compute": ["y[i < 1 + ()" + condition +
           R"~()] = 0"])~"),
        call(R"("x", "w", "length", 7)"));
    return build_module(parse_document(text)).graph.results()[0].value->shape()[0] == 2;
  };
  CHECK(holds("is_known(c) and is_known(length) and not is_known(w)"));
  CHECK(holds("is_fixed(w) and is_fixed(shape(w)) and is_fixed(dim(x, 0) < 5)"));
  CHECK_FALSE(holds("is_fixed(x) or is_fixed(shape(x)) or is_fixed(scalar(length)) or is_fixed(dim(x, 0) < 4)"));
}

TEST_CASE("custom ops: a user's definition hides the bundled library's") {
  for (const std::string name : {"heddle.Gelu", "com.microsoft.Gelu"}) {
    const std::string node = R"({"op": ")" + name + R"(", "inputs": ["a"], "outputs": ["y"]})";
    CHECK(graph('"' + name + R"(": {)" + kCopy + "}", node) == "f32[2] 1.0 2.0");
    CHECK(graph("", node).starts_with("f32[2] 0.8413"));
  }
}

std::string calling(const std::string& name, const std::string& callee) {
  return fmt::format(
      R"("{0}": {{"inputs": ["x"], "outputs": ["y"], "body": [{{"op": "{1}", "inputs": ["x"], "outputs": ["t"]}},
      {{"op": "{1}", "inputs": ["t"], "outputs": ["y"]}}]}},)",
      name, callee);
}

TEST_CASE("custom ops: bodies nest in any order, but not without end") {
  CHECK(graph(calling("t.Op", "t.B") + calling("t.B", "Sqrt"), call("65536.0")) == "f32[] 2.0");
  CHECK(graph(calling("t.Op", "t.B") + calling("t.B", "t.Op"), "") ==
        "a body can't be recursive: 't.Op' -> 't.B' -> 't.Op' @{op");
  const auto chain = [](int depth) {
    std::string ops = calling("t.Op", "0");
    for (int i = 0; i < depth; ++i) ops += calling(std::to_string(i), i + 1 < depth ? std::to_string(i + 1) : "Neg");
    const std::string text = graph(ops, call(R"("a")"));
    return text.substr(0, text.find(" | "));
  };
  CHECK(chain(5000) == "ops nest more than 64 deep @{op");
  CHECK(chain(50) == "34 'y' (f32[2]): one node expands to more than 200000 nodes @{op");
}

TEST_CASE("custom ops: side effects pass through bodies, and keep their file order") {
  const std::string ops = R"("t.Log": {"side_effect": true, )" + kCopy + "}," + calling("t.Op", "t.Log");
  const std::string nodes = R"({"op": "t.Op", "inputs": ["late"], "outputs": ["first"]},
      {"op": "t.Log", "inputs": [1], "outputs": ["second"]}, {"op": "Neg", "inputs": [1], "outputs": ["late"]})";
  Module module =
      build_module(parse_document(R"({"ops": {)" + ops + R"(}, "nodes": [)" + nodes + R"(], "outputs": []})"));
  remove_dead_nodes(module.graph);
  std::string order;
  for (const Node* node : module.graph.nodes()) order += node->has_side_effect() ? node->origin.label + ";" : "";
  CHECK(order == "t.Op 'first';t.Log 'second';");
  CHECK(
      graph(
          ops,
          R"({"op": "t.Log", "inputs": ["z"], "outputs": ["y"]}, {"op": "t.Log", "inputs": [1], "outputs": ["z"]})") ==
      "side effects run in file order, but t.Log 'y' depends on the later t.Log 'z' @{op");
}

}  // namespace
}  // namespace heddle::testing
