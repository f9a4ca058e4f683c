// What replacements do, the order that rules go in, and the clean-ups between them.
#include <random>

#include <doctest/doctest.h>

#include "compiler/eval/evaluator.h"
#include "tests/passes/rewrite/harness.h"

namespace heddle::testing {
namespace {

TEST_CASE("a replacement computes operands and attributes") {
  const RuleText rule{"p = Flatten(a) {axis: 0}",
                      "t = Transpose(a) {perm: '$[1, 0]'}; p = Reshape(t, '$[1] + [size(a)]')"};
  CHECK(rewritten({"y = Flatten(x) {axis: 0}", {rule}}) == "t = Transpose(x) {perm: [1, 0]}; y = Reshape(t, [1, 6])");
}

TEST_CASE("a result may be a list, or absent") {
  const RuleText list{"n = Neg(a); parts* = Split(n, sizes)", "parts = Split(a, sizes)"};
  CHECK(rewritten({.nodes = "n = Neg(x); u, y = Split(n, [1, 1])", .rules = {list}, .outputs = "u, y"}) ==
        "u, y = Split(x, [1, 1])");
  const RuleText optional{"n = Neg(a); p, mask? = Dropout(n)", "p, mask = Dropout(a)"};
  CHECK(rewritten({"n = Neg(x); y = Dropout(n)", {optional}}) == "y = Dropout(x)");
  CHECK(rewritten({.nodes = "n = Neg(x); y, m = Dropout(n)", .rules = {optional}, .outputs = "y, m"}) ==
        "y, m = Dropout(x)");
}

TEST_CASE("a replacement of another type is an error that points to the rule and to the node") {
  Module module = module_of({"y = Relu(x)", {{"p = Relu(a)", "p = Transpose(a)"}}});
  try {
    apply_rules(module);
    FAIL("it was accepted");
  } catch (const InputError& error) {
    CHECK(error.message == "rule 'r' changes the type of 'p': expected f32[2,3], found f32[3,2]");
    CHECK(error.location.offset == module.rules[0]->replace[0].location.offset);
    REQUIRE(error.notes.size() == 1);
    CHECK(error.notes[0].message == "rule 'r' matched at Relu 'y'");
  }
}

TEST_CASE("new nodes inherit the place of the node that they replace") {
  Module module = module_of({"n = Neg(x); y = Abs(n)", {{"n = Neg(a); p = Abs(n)", "t = Mul(a, a); p = Sqrt(t)"}}});
  const uint32_t offset = module.graph.outputs()[0].value->producer->origin.location.offset;
  apply_rules(module);
  for (const Node* node : module.graph.nodes()) CHECK(node->origin.location.offset == offset);
  CHECK(module.graph.nodes().back()->origin.label == "Sqrt 'y'");
}

TEST_CASE("the highest benefit goes first, then file order") {
  const std::string nodes = "n = Neg(x); y = Abs(n)";
  const RuleText one{.match = "p = Abs(a)", .replace = "p = Sin(a)"};
  const RuleText other{.match = "p = Abs(a)", .replace = "p = Tan(a)", .name = "other"};
  const RuleText two{.match = "n = Neg(a); p = Abs(n)", .replace = "p = Cos(a)", .name = "two"};
  RuleText favoured = one;
  favoured.extra = "benefit: 3";
  CHECK(rewritten({nodes, {one, other}}) == "n = Neg(x); y = Sin(n)");
  CHECK(rewritten({nodes, {other, one}}) == "n = Neg(x); y = Tan(n)");
  CHECK(rewritten({nodes, {one, two}}) == "y = Cos(x)");
  CHECK(rewritten({nodes, {two, favoured}}) == "n = Neg(x); y = Sin(n)");
  CHECK(explained({nodes, {one, two}}) ==
        "did not fire at Abs 'y': the rule 'two', of benefit 2 against 1, took Abs 'y' first");
}

TEST_CASE("a rule can be disabled") {
  const Scene scene{"y = Abs(x)", {{"p = Abs(a)", "p = Sin(a)"}}};
  CHECK(rewritten(scene, {.disabled = {"r"}}) == "y = Abs(x)");
  CHECK(explained(scene, {.disabled = {"r"}}) == "did not fire at Abs 'y': it matches, but it is disabled");
  CHECK(rewritten(scene, {.disabled = {"nothing"}}) == "error: there is no rule named 'nothing'");
}

TEST_CASE("a rule is tried again when a rewrite removes what stopped it") {
  const RuleText log_exp{"e = Exp(a); p = Log(e)", "p = Identity(a)"};
  const auto after = [&](const std::string& nodes, const std::string& match, const std::string& replace) {
    return rewritten({nodes, {log_exp, {.match = match, .replace = replace, .name = "late", .extra = "benefit: 0"}}});
  };
  CHECK(after("e = Exp(x); a = Abs(e); y = Log(a)", "p = Abs(a)", "p = Identity(a)") == "y is x");
  CHECK(after("e = Exp(x); y = Sin(e)", "p = Sin(a)", "p = Log(a)") == "y is x");
  CHECK(after("e = Exp(x); l = Log(e); y = Sub(l, e)", "p = Sub(a, b)", "p = Neg(a)") == "y = Neg(x)");
}

TEST_CASE("small constants are folded before and between rewrites, and weights never") {
  CHECK(rewritten({"s = Shape(w); n = Mul(s, [1, 1]); y = Reshape(x, n)"}) == "y = Reshape(x, [2, 3])");
  CHECK(rewritten({"z = Sub(x, x); y = Cos(z)", {{"p = Sub(a, a)", "p = Expand(0.0, '$shape(a)')"}}}) ==
        "y is [1.0, 1.0, 1.0, 1.0, 1.0, 1.0]");
  CHECK(rewritten({.nodes = "y = Neg(k)", .extra = "constants: {k: {type: 'f32[65]', values: 1}}"}) == "y = Neg(k)");
  CHECK(rewritten({"y = Expand(1.0, [65])"}) == "y = Expand(1.0, [65])");
  CHECK(rewritten({"y = DequantizeLinear({type: 'i8[2]', values: 3}, 0.5)"}) == "y = DequantizeLinear([3, 3], 0.5)");
}

TEST_CASE("dead nodes go and duplicates merge, but not across scopes of different settings") {
  CHECK(rewritten({"d = Exp(x); a = Add(x, 1); b = Add(1, x); y = Sub(a, b)"}) == "a = Add(x, 1.0); y = Sub(a, a)");
  CHECK(rewritten({"a = Sub(x, w); b = Sub(w, x); y = Mul(a, b)"}) == "a = Sub(x, w); b = Sub(w, x); y = Mul(a, b)");
  const std::string scoped = "a = Exp(x) @s; b = Exp(x); y = Sub(a, b)";
  CHECK(rewritten({scoped}) == "a = Exp(x) @s; y = Sub(a, a)");
  CHECK(rewritten({.nodes = scoped, .extra = "scopes: {s: {precision: f16}}"}) == scoped);
  CHECK(rewritten({.nodes = scoped, .extra = "scopes: {'': {recompute: true}}"}) == scoped);
  CHECK(rewritten({"a = Abs(x); b = Sin(x); y = Sub(a, b)", {{"p = Abs(a)", "p = Sin(a)"}}}) ==
        "a = Sin(x); y = Sub(a, a)");
}

TEST_CASE("a node with a side effect is never removed, merged or replaced") {
  const std::string op = "ops: {Note: {inputs: [v], outputs: [r], side_effect: true, compute: ['r[...] = v[...]']}}";
  const Scene scene{.nodes = "a = Note(x); y = Note(x)", .rules = {{"p = Note(a)", "p = Identity(a)"}}, .extra = op};
  CHECK(rewritten(scene) == "a = Note(x); y = Note(x)");
  CHECK(explained(scene) ==
        "did not fire at Note 'a': it has a side effect\ndid not fire at Note 'y': it has a side effect");
}

TEST_CASE("rules don't look inside a body") {
  const std::string op = "ops: {F: {inputs: [v], outputs: [r], body: [{op: Abs, inputs: [v], outputs: [r]}]}}";
  Module module = module_of({.nodes = "y = F(x)", .rules = {{"p = Abs(a)", "p = Sin(a)"}}, .extra = op});
  CHECK(apply_rules(module).counts[0].fired == 0);
}

TEST_CASE("rules that never settle are an error that names them") {
  const RuleText innocent{.match = "p = Cos(a)", .replace = "p = Tan(a)", .name = "innocent", .extra = "benefit: 9"};
  const auto outcome = [&](const RuleText& first, const RuleText& second) {
    return rewritten({"c = Cos(x); s = Sin(c); y = Sum(s)", {innocent, first, second}});
  };
  const RuleText back{.match = "p = Abs(a)", .replace = "p = Sin(a)", .name = "back"};
  const std::string alone = "error: the rule 'r' never settles: it keeps matching what it makes";
  CHECK(outcome({"p = Sin(a)", "p = Abs(a)"}, back) ==
        "error: the rules 'r', 'back' never settle: they keep matching what they make");
  CHECK(outcome({"p = Sin(a)", "p = Sin(a)"}, back) == alone);
  CHECK(outcome({"p = Sin(a)", "n = Neg(a); s = Sin(n); p = Neg(s)"}, back) == alone);
  CHECK(outcome({"p = Sin(a)", "n = Sin(a); p = Sin(n)"}, back) == alone);
  CHECK(outcome({"p = Sum(xs*)", "p = Sum(xs, xs)"}, back) == alone);
}

TEST_CASE("a rule may unroll a node a thousand times") {
  Module module = module_of(
      {"y = Pow(x, 1000)", {{"p = Pow(a, n)", "q = Pow(a, '$scalar(n) - 1'); p = Mul(q, a)", {"scalar(n) > 1"}}}});
  CHECK(apply_rules(module).counts[0].fired == 999);
}

TEST_CASE("the users of a much-used value are paired in file order") {
  Scene scene{.rules = {{"p = Div(a, b); q = Div(a, c)", "p = Sub(a, b); q = Add(a, c)"}}, .outputs = ""};
  std::string expected;
  for (int i = 0; i < 41; ++i) {
    scene.nodes += fmt::format("{}v{} = Div(x, {})", i > 0 ? "; " : "", i, i);
    scene.outputs += fmt::format("v{}, ", i);
    expected += fmt::format("{}v{} = {}(x, {}.0)", i > 0 ? "; " : "", i,
                            i == 40      ? "Div"
                            : i % 2 == 0 ? "Sub"
                                         : "Add",
                            i);
  }
  CHECK(rewritten(scene) == expected);
}

TEST_CASE("on random graphs, right rules keep the values and leave no match behind") {
  const std::vector<RuleText> rules = {
      {"n = Neg(a); p = Neg(n)", "p = Identity(a)", {}, "neg-neg"},
      {"n = Neg(a); p = Abs(n)", "p = Abs(a)", {}, "abs-neg"},
      {"n = Neg(b); p = Add(a, n)", "p = Sub(a, b)", {}, "add-neg"},
      {"n = Neg(b); p = Sub(a, n)", "p = Add(a, b)", {}, "sub-neg"},
      {"p = Max(a, a)", "p = Identity(a)", {}, "max-self"},
      {"p = Sub(a, a)", "p = Expand(0, '$shape(a)')", {}, "sub-self"},
      {"p = Add(a, b); q = Add(a, c)",
       "s = Concat(b, c) {axis: 0}; t = Tile(a, [2]); u = Sum(s, t); p, q = Split(u, [3, 3])",
       {},
       "pair"},
  };
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  std::vector<int64_t> fired(rules.size());
  for (int trial = 0; trial < 150; ++trial) {
    Scene scene{.nodes = "v0 = Neg(x); v1 = Abs(w)",
                .rules = rules,
                .inputs = "x: 'i64[3]', w: 'i64[3]'",
                .outputs = "v27, v28, v29"};
    for (int i = 2; i < 30; ++i) {
      const auto operand = [&] { return fmt::format("v{}", i - 1 - random() % std::min(i, 4)); };
      const size_t op = random() % 7;
      const std::string first = operand(), rest = op < 3 ? "" : ", " + operand();
      scene.nodes += fmt::format("; v{} = {}({}{})", i, std::array{"Neg", "Neg", "Abs", "Add", "Add", "Sub", "Max"}[op],
                                 first, rest);
    }
    INFO(scene.nodes);
    Module module = module_of(scene);
    const std::vector inputs = {Tensor::of_ints({3, -7, 11}), Tensor::of_ints({-2, 5, 13})};
    const std::vector<Tensor> expected = evaluate(module.graph, inputs);
    const RuleReport report = apply_rules(module);
    for (size_t i = 0; i < rules.size(); ++i) fired[i] += report.counts[i].fired;
    CHECK(evaluate(module.graph, inputs) == expected);
    // A fresh engine looks at every node, so it finds whatever the agenda failed to revisit.
    const std::string settled = listing(module.graph);
    apply_rules(module);
    CHECK(listing(module.graph) == settled);
  }
  for (const int64_t count : fired) CHECK(count > 10);
}

}  // namespace
}  // namespace heddle::testing
