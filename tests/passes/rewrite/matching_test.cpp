// What a pattern matches, each beside what it nearly matches and the reason that is given.
#include <doctest/doctest.h>

#include "tests/passes/rewrite/harness.h"

namespace heddle::testing {
namespace {

TEST_CASE("a name binds any value, the same wherever it is repeated") {
  const RuleText rule{"p = Mul(a, a)", "p = Pow(a, 2)"};
  CHECK(rewritten({"n = Neg(x); y = Mul(n, n)", {rule}}) == "n = Neg(x); y = Pow(n, 2)");
  CHECK(explained({"y = Mul(x, w)", {rule}}) ==
        "did not fire at Mul 'y': its 'B' is 'w', where the pattern has 'a', which is 'x' (0 of 1 nodes match)");
}

TEST_CASE("a pattern is a graph, in any order") {
  const RuleText rule{"p = Log(e); s = Exp(a); e = Add(s, 1)", "p = Softplus(a)"};
  CHECK(explained({"a = Exp(x); b = Add(a, 1); y = Log(b)", {rule}}) ==
        "fired at Log 'y', replacing Log 'y', Exp 'a', Add 'b'");
  CHECK(explained({"a = Tanh(x); b = Add(a, 1); y = Log(b)", {rule}}) ==
        "did not fire at Add 'b': 'a' comes from Tanh, where the pattern has Exp (2 of 3 nodes match)");
  CHECK(
      explained({"a = Exp(x); b = Add(a, 1); y = Sqrt(b)", {rule}}) ==
      "did not fire at Add 'b': the pattern needs 'b' to be used by Log, but it goes to Sqrt 'y' (2 of 3 nodes match)");
  CHECK(explained({"y = Neg(x)", {rule}}) == "did not fire: once constants are folded, the graph has none of its ops");
}

TEST_CASE("b? binds an operand that may be absent") {
  const RuleText rule{"p = Clip(a, low?, high?)", "p = Clip(a, high, low)", {"present(low) and not present(high)"}};
  CHECK(rewritten({"y = Clip(x, 1)", {rule}, "x: 'f32[2]'"}) == "y = Clip(x, 1.0)");
  CHECK(explained({"y = Clip(x, 1)", {rule}}).starts_with("fired at Clip 'y'"));
  CHECK(explained({"y = Clip(x)", {{"p = Clip(a, low)", "p = Max(a, low)"}}}) ==
        "did not fire at Clip 'y': it has no 'min'; 'low?' would allow that (0 of 1 nodes match)");
  CHECK(explained({"y = Clip(x, 0, 6)", {{"p = Clip(a, low)", "p = Max(a, low)"}}}) ==
        "did not fire at Clip 'y': its operand 'max' is f32[]{6.0}, where the pattern has none");
}

TEST_CASE("xs* binds the remaining variadic operands") {
  const RuleText rule{"p = Sum(a, b, rest*)", "s = Add(a, b); p = Sum(s, rest)"};
  CHECK(rewritten({"y = Sum(x, w, x)", {rule}}) == "s = Add(x, w); s = Add(s, x); y = Sum(s)");
  CHECK(
      explained({"y = Sum(x)", {rule}}) ==
      "did not fire at Sum 'y': its list 'data_0' has 1 value, where the pattern has at least 2 (0 of 1 nodes match)");
  CHECK(rewritten({"y = Sum(x, w, x)", {{"p = Sum(a, b)", "p = Add(a, b)"}}}) == "y = Sum(x, w, x)");
}

TEST_CASE("commutative ops match in either order, and nothing is reassociated") {
  const RuleText rule{"n = Neg(b); p = Add(a, n)", "p = Sub(a, b)"};
  CHECK(rewritten({"m = Neg(w); y = Add(x, m)", {rule}}) == "y = Sub(x, w)");
  CHECK(rewritten({"m = Neg(w); y = Add(m, x)", {rule}}) == "y = Sub(x, w)");
  CHECK(rewritten({"y = Max(0, x)", {{"p = Max(a, 0)", "p = Relu(a)"}}}) == "y = Relu(x)");
  CHECK(rewritten({"y = Sub(0, x)", {{"p = Sub(a, 0)", "p = Identity(a)"}}}) == "y = Sub(0.0, x)");
  const RuleText twice{"s = Add(a, a); p = Add(s, b)", "p = Sum(a, a, b)"};
  CHECK(rewritten({"s = Add(x, w); y = Add(x, s)", {twice}}) == "s = Add(x, w); y = Add(x, s)");
}

TEST_CASE("an order that fails where doesn't hide one that passes") {
  const RuleText rule{"p = Mul(a, c)", "p = Div(a, '$1 / scalar(c)')", {"is_const(c)"}};
  CHECK(rewritten({"y = Mul(4, x)", {rule}}) == "y = Div(x, 0.25)");
  CHECK(explained({"y = Mul(w, x)", {rule}}) == "did not fire at Mul 'y': the condition \"is_const(c)\" is false");
}

TEST_CASE("pattern nodes bind distinct nodes, and the earliest win in pattern order") {
  const RuleText rule{"p = Mul(a, b); q = Mul(a, c)", "p = Div(a, b); q = Sub(a, c)"};
  CHECK(rewritten({"y = Mul(x, w)", {rule}}) == "y = Mul(x, w)");
  CHECK(rewritten({.nodes = "u = Mul(x, 1); v = Mul(x, 2); y = Mul(x, 3)", .rules = {rule}, .outputs = "y, v, u"}) ==
        "u = Div(x, 1.0); v = Sub(x, 2.0); y = Mul(x, 3.0)");
  // The search binds the pattern's third node before its second, and the second still decides.
  const RuleText apart{"p = Neg(a); q = Abs(m); m = Add(a, b)", "p = Sin(a); m = Sub(a, b); q = Cos(m)"};
  CHECK(rewritten({.nodes = "y = Neg(x); e = Add(x, 1); f = Add(x, 2); u = Abs(f); v = Abs(e)",
                   .rules = {apart},
                   .outputs = "y, u, v"}) == "y = Sin(x); f = Sub(x, 2.0); u = Cos(f); e = Add(x, 1.0); v = Abs(e)");
}

TEST_CASE("a literal matches a constant to the rounding of its dtype") {
  const RuleText rule{"p = Mul(a, 0.1)", "p = Neg(a)"};
  CHECK(rewritten({"y = Mul(x, 0.1)", {rule}, "x: 'f16[2]'"}) == "y = Neg(x)");
  CHECK(rewritten({"y = Mul(x, 0.09999)", {rule}, "x: 'f16[2]'"}) == "y = Neg(x)");
  CHECK(explained({"y = Mul(x, 0.09999)", {rule}}) ==
        "did not fire at Mul 'y': its operand 'B' is f32[]{0.09999}, where the pattern has 0.1");
  CHECK(rewritten({"y = Mul(x, 0)", {rule}, "x: 'i32[2]'"}) == "y = Mul(x, 0)");
  CHECK(rewritten({"y = Mul(x, 1)", {{"p = Mul(a, 257)", "p = Neg(a)"}}, "x: 'u8[2]'"}) == "y = Mul(x, 1)");
  CHECK(explained({"y = Mul(x, w)", {rule}}) ==
        "did not fire at Mul 'y': 'w' is not a constant, where the pattern has one (0 of 1 nodes match)");
  const RuleText list{"p = Mul(a, [1, 2])", "p = Neg(a)"};
  CHECK(rewritten({"y = Mul(x, [1, 2])", {list}, "x: 'f32[2,2]'"}) == "y = Neg(x)");
  CHECK(rewritten({"y = Mul(x, [[1], [2]])", {list}, "x: 'f32[2,2]'"}) == "y = Mul(x, [1.0, 2.0])");
}

TEST_CASE("a number matches one element that doesn't change the result's shape") {
  const RuleText rule{"p = Mul(a, -1)", "p = Neg(a)"};
  CHECK(rewritten({"y = Mul(x, [[-1]])", {rule}}) == "y = Neg(x)");
  CHECK(explained({"y = Mul(x, [[[-1]]])", {rule}}) ==
        "did not fire at Mul 'y': its operand 'B' is f32[1,1,1], which gives the result another shape than -1 would");
  CHECK(rewritten({"y = Mul(x, [-1, -1, -1])", {rule}}) == "y = Mul(x, [-1.0, -1.0, -1.0])");
  CHECK(rewritten({"y = Gather(x, [0])", {{"p = Gather(a, 0)", "p = Neg(a)"}}}) == "y = Gather(x, [0])");
}

TEST_CASE("axes are compared after negative ones are resolved") {
  const RuleText operand{"p = ReduceSum(a, [-1])", "p = ReduceMax(a, [-1])"};
  CHECK(rewritten({"y = ReduceSum(x, [1])", {operand}}) == "y = ReduceMax(x, [-1])");
  CHECK(explained({"y = ReduceSum(x, [0])", {operand}}) ==
        "did not fire at ReduceSum 'y': its operand 'axes' is i64[1]{0}, where the pattern has [-1]");
  const RuleText attribute{"p = Softmax(a) {axis: -2}", "p = Neg(a)"};
  CHECK(rewritten({"y = Softmax(x) {axis: 0}", {attribute}}) == "y = Neg(x)");
  CHECK(explained({"y = Softmax(x) {axis: 1}", {attribute}}) ==
        "did not fire at Softmax 'y': its attribute 'axis' is 1, where the pattern has -2");
}

TEST_CASE("$name binds an attribute, equal wherever it is repeated") {
  const RuleText rule{"e = Elu(a) {alpha: $k}; p = LeakyRelu(e) {alpha: $k}", "p = Celu(a) {alpha: '$2 * k'}"};
  CHECK(rewritten({"e = Elu(x) {alpha: 2}; y = LeakyRelu(e) {alpha: 2}", {rule}}) == "y = Celu(x) {alpha: 4.0}");
  CHECK(explained({"e = Elu(x) {alpha: 2}; y = LeakyRelu(e) {alpha: 3}", {rule}}) ==
        "did not fire at LeakyRelu 'y': its attribute 'alpha' is 3.0, and $k is already 2.0");
  const RuleText axis{"s = Softmax(a) {axis: $n}; p = Hardmax(s) {axis: $n}", "p = Hardmax(a) {axis: $n}"};
  CHECK(rewritten({"s = Softmax(x) {axis: 0}; y = Hardmax(s) {axis: -2}", {axis}}) == "y = Hardmax(x) {axis: 0}");
}

TEST_CASE("an attribute that is not mentioned is at its default or has no effect") {
  const RuleText rule{"p = Gemm(a, b)", "p = MatMul(a, b)"};
  const std::string square = "x: 'f32[2,2]', w: 'f32[2,2]'";
  CHECK(rewritten({"y = Gemm(x, w) {alpha: 1}", {rule}, square}) == "y = MatMul(x, w)");
  CHECK(rewritten({"y = Gemm(x, w) {beta: 3}", {rule}, square}) == "y = MatMul(x, w)");
  CHECK(explained({"y = Gemm(x, w) {transB: 1}", {rule}, square}) ==
        "did not fire at Gemm 'y': its attribute 'transB' is 1, which is not the default, and the pattern doesn't "
        "mention it");
}

TEST_CASE("a pattern of an older opset matches") {
  const auto old = [](const std::string& nodes, const RuleText& rule, const std::string& inputs = "x: 'f32[2,3]'") {
    return rewritten({.nodes = nodes, .rules = {rule}, .inputs = inputs, .extra = "opset: 10"});
  };
  CHECK(old("y = ReduceSum(x) {axes: [1]}", {"p = ReduceSum(a) {axes: [-1]}", "p = ReduceMax(a) {axes: [1]}"}) ==
        "y = ReduceMax(x, [1])");
  CHECK(old("y = ReduceSum(x) {axes: [0]}", {"p = ReduceSum(a) {axes: $n}", "p = ReduceMax(a) {axes: $n}"}) ==
        "y = ReduceMax(x, [0])");
  CHECK(old("y = Clip(x) {min: 0.5}", {"p = Clip(a) {min: 0.5}", "p = Neg(a)"}, "x: 'f16[2]'") == "y = Neg(x)");
  CHECK(old("y = Softmax(x)", {"p = Softmax(a)", "p = Neg(a)"}) == "y = Neg(x)");
  CHECK(old("y = Softmax(x) {axis: 2}", {"p = Softmax(a)", "p = Neg(a)"}, "x: 'f32[2,3,4]'") ==
        "y = Softmax(x) {axis: 2}");
}

TEST_CASE("where is checked in order, and a condition that can't be evaluated is false") {
  const RuleText rule{"p = Add(a, c)", "p = Sub(a, c)", {"rank(a) == 2 and dim(a, 1) > 2", "scalar(c) == 0"}};
  CHECK(rewritten({"y = Add(x, 0)", {rule}}) == "y = Sub(x, 0.0)");
  CHECK(explained({"y = Add(x, w)", {rule}}) ==
        "did not fire at Add 'y': the condition \"scalar(c) == 0\" can't be evaluated: expected a tensor of one "
        "element, found f32[2,3]");
  CHECK(explained({"y = Add(x, x)", {rule}, "x: 'f32[2,2]'"}) ==
        "did not fire at Add 'y': the condition \"dim(a, 1) > 2\" is false: it is 2 > 2");
  CHECK(explained({"y = Add(x, w)", {rule}, "x: 'f32[2,3]', w: 'f32[]'"}) ==
        "did not fire at Add 'y': the condition \"scalar(c) == 0\" can't be evaluated: 'w' is not a constant");
}

TEST_CASE("a value that is not a result may not escape") {
  const RuleText rule{"e = Exp(a); p = Log(e)", "p = Identity(a)"};
  CHECK(rewritten({"e = Exp(x); y = Log(e)", {rule}}) == "y is x");
  CHECK(explained({"e = Exp(x); l = Log(e); y = Add(l, e)", {rule}}) ==
        "did not fire at Exp 'e': 'e' is also used by Add 'y', outside the match");
  CHECK(explained({.nodes = "e = Exp(x); y = Log(e)", .rules = {rule}, .outputs = "y, e"}) ==
        "did not fire at Exp 'e': 'e' is an output of the graph");
  const RuleText first{"p = Dropout(a)", "p = Identity(a)"};
  CHECK(rewritten({"y, mask = Dropout(x)", {first}}) == "y is x");
  CHECK(rewritten({.nodes = "y, mask = Dropout(x)", .rules = {first}, .outputs = "y, mask"}) == "y, mask = Dropout(x)");
}

TEST_CASE("a match that would make a cycle is refused") {
  const std::string chained = "u = Sub(x, w); t = Tanh(u); y = Div(x, t)";
  const RuleText joined{"p = Sub(a, b); q = Div(a, c)", "s = Concat(b, c) {axis: 0}; p, q = Split(s, [2, 2])"};
  CHECK(explained({chained, {joined}}) ==
        "did not fire at Div 'y': it would make a cycle: the replacement of 'u' reads a value that depends on 'u'");
  CHECK(rewritten({chained, {{"p = Sub(a, b); q = Div(a, c)", "p = Add(a, b); q = Mul(a, c)"}}}) ==
        "u = Add(x, w); t = Tanh(u); y = Mul(x, t)");
}

TEST_CASE("scopes may differ in name but not in a setting, and may exclude a rule") {
  const RuleText rule{"n = Neg(a); p = Abs(n)", "p = Abs(a)"};
  const std::string scopes = "scopes: {low: {precision: f16}, off: {exclude_rules: [r]}}";
  const auto scene = [&](const std::string& nodes) { return Scene{.nodes = nodes, .rules = {rule}, .extra = scopes}; };
  CHECK(rewritten(scene("n = Neg(x) @low/a; y = Abs(n) @low/b")) == "y = Abs(x) @low/b");
  CHECK(explained(scene("n = Neg(x) @low; y = Abs(n)")) ==
        "did not fire at Abs 'y': its scope differs in a setting from that of Neg 'n' in 'low'");
  CHECK(explained(scene("n = Neg(x) @off/a; y = Abs(n) @off/a")) ==
        "did not fire at Neg 'n' in 'off/a': its scope excludes the rule");
}

TEST_CASE("a rule that could never work is an error even if nothing matches") {
  const auto error = [](const RuleText& rule) { return rewritten({"y = Tan(x)", {rule}}).substr(17); };
  CHECK(error({"p = Neg(a); q = Neg(b)", "p = Abs(a)"}) == "match must be connected, and this node is apart");
  CHECK(error({"p = Nig(a)", "p = Abs(a)"}) == "unknown op 'Nig'; did you mean 'Neg'?");
  CHECK(error({"p = Neg(a, b)", "p = Abs(a)"}) == "Neg: it takes at most 1 input, found 2");
  CHECK(error({"p = Add(a)", "p = Abs(a)"}) == "Add: the input 'B' is not optional");
  CHECK(error({"p = Neg(a*)", "p = Abs(a)"}) == "Neg: the input 'X' is one value, not a list");
  CHECK(error({"p = Elu(a) {alfa: 1}", "p = Abs(a)"}).starts_with("unknown attribute 'alfa'"));
  CHECK(error({"p = Elu(a) {alpha: $a}", "p = Abs(a)"}) == "Elu: 'a' names both a value and an attribute");
  CHECK(error({"p = Elu(a) {alpha: '$k + 1'}", "p = Abs(a)"}) ==
        "an attribute in match is a constant or \"$name\"; test it in where");
  CHECK(error({"p = Cast(a)", "p = Abs(a)"}) ==
        "Cast: the attribute 'to' has no default; give a value, or \"$name\" for any");
  CHECK(error({"p = Neg(gain)", "p = Abs(gain)", {"rank(gian) == 1"}}) == "unknown name 'gian'; did you mean 'gain'?");
  CHECK(error({"p = Neg(a)", "q = Abs(a)"}) == "replace must define a name that match defines");
  CHECK(error({"p = Neg(gain)", "p = Abs(gains)"}) == "nothing defines 'gains'; did you mean 'gain'?");
  CHECK(error({"p = Neg(a)", "a = Abs(1); p = Abs(a)"}) == "replace can't define 'a', which match only reads");
}

}  // namespace
}  // namespace heddle::testing
