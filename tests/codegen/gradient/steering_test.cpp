// What a gradient is taken of and with respect to, where it stops, and whose it is. Each input holds 1, 2, 3 and so on.
#include <doctest/doctest.h>

#include "runtime/support/text.h"
#include "tests/codegen/custom/running.h"
#include "tests/codegen/gradient/derivatives.h"

namespace heddle::testing {
namespace {

std::string node(const std::string& op, const std::string& inputs, const std::string& outputs,
                 const std::string& attributes = "") {
  return fmt::format("{{'op': '{}', 'inputs': [{}], 'attrs': {{{}}}, 'outputs': [{}]}},", op, inputs, attributes,
                     outputs);
}

// Its output is g.
Run run_on(const std::string& device, const std::string& nodes, const std::string& members = "") {
  return run_graph(
      double_quoted(fmt::format("{{'inputs': {{'x': 'f32[3]'}}, {} 'nodes': [{}], 'outputs': ['g']}}", members, nodes)),
      device);
}

std::string gradient_of(const std::string& nodes, const std::string& members = "", const std::string& x = "'x'") {
  const std::string all = nodes + node("heddle.Grad", "'y', [" + x + "]", "'g'");
  const std::string results = run_on("ref", all, members).results;
  CHECK(run_on("cpu", all, members).results == results);
  return results;
}

const std::string kSquare = node("Mul", "'x', 'x'", "'y'");

TEST_CASE("gradient: where it stops") {
  CHECK(gradient_of(node("heddle.StopGradient", "'x'", "'s'") + node("Mul", "'x', 's'", "'y'")) ==
        "f32[3] 1.0 2.0 3.0");
  CHECK(gradient_of(node("Cast", "'x'", "'n'", "'to': 'i32'") + node("CastLike", "'n', 'x'", "'y'")) ==
        "f32[3] 0.0 0.0 0.0");
  CHECK(gradient_of(node("Cast", "'x'", "'h'", "'to': 'f16'") + node("Mul", "'h', 'h'", "'y'")) ==
        "f32[3] 2.0 4.0 6.0");
  CHECK(gradient_of(node("Shape", "'x'", "'n'") + kSquare, "", "'x', 'n'") ==
        "heddle.Grad 'g' (f32[3], f32[3], i64[1]): expected 2 outputs, one for each x, found 1");
  CHECK(gradient_of(node("Shape", "'x'", "'n'") + kSquare, "", "'n'") ==
        "heddle.Grad 'g' (f32[3], i64[1]): only floats have gradients, and x number 1 is i64[1]");
}

TEST_CASE("gradient: an x stays apart from what equals it") {
  const std::string twins =
      "'constants': {'a': {'type': 'f32[3]', 'values': 1}, 'b': {'type': 'f32[3]', 'values': 1}},";
  CHECK(gradient_of(node("Neg", "'a'", "'n'") + node("Mul", "'n', 'x'", "'m'") + node("Add", "'m', 'b'", "'y'"), twins,
                    "'a'") == "f32[3] -1.0 -2.0 -3.0");
  CHECK(gradient_of(node("Neg", "'x'", "'a'") + node("Neg", "'x'", "'b'") + node("Mul", "'a', 'b'", "'y'"), "",
                    "'a'") == "f32[3] -1.0 -2.0 -3.0");
  CHECK(gradient_of(node("Identity", "'x'", "'a'") + node("Mul", "'a', 'x'", "'y'"), "", "'a'") ==
        "f32[3] 1.0 2.0 3.0");
  CHECK(gradient_of(node("Resize", "'x', null, 's'", "'y'"), "'constants': {'s': {'type': 'f32[1]', 'values': 2}},",
                    "'s'") ==
        "Resize 'y' (f32[3], f32[1]): a length of 'y' depends on data; give the most that it may be with --bound y=N");
}

TEST_CASE("gradient: the side that a select does not choose gives no NaN") {
  const std::string shifted = node("Sub", "'x', 2", "'s'") + node("Greater", "'s', 0", "'c'");
  CHECK(gradient_of(shifted + node("Log", "'s'", "'l'") + node("Mul", "'l', 3", "'m'") +
                    node("Where", "'c', 'm', 's'", "'y'")) == "f32[3] 1.0 1.0 3.0");
  CHECK(gradient_of(shifted + node("Sqrt", "'s'", "'r'") + node("Unsqueeze", "'r', [0]", "'u'") +
                    node("Where", "'c', 'u', 0", "'y'")) == "f32[3] 0.0 0.0 0.5");
}

TEST_CASE("gradient: a zero stays zero at an infinite or NaN derivative") {
  // Each row is one element, and the first is -inf. Only the other two count.
  const std::string rows =
      node("Sub", "'x', 1", "'s'") + node("Log", "'s'", "'l'") + node("Unsqueeze", "'l', [1]", "'u'");
  const std::string counted = node("Where", "[[false], [true], [true]], 'r', 0", "'y'");
  CHECK(gradient_of(rows + node("ReduceLogSumExp", "'u', [1]", "'r'") + counted) == "f32[3] 0.0 1.0 0.5");
  CHECK(gradient_of(rows + node("ReduceSumSquare", "'u', [1]", "'r'") + counted) ==
        gradient_of(rows + node("Mul", "'u', 'u'", "'r'") + counted));
  CHECK(gradient_of(rows + node("Softmax", "'u'", "'r'") + counted) == "f32[3] 0.0 0.0 0.0");
  CHECK(gradient_of(rows + node("Concat", "'u', 'u'", "'c'", "'axis': 1") + node("ReduceProd", "'c', [1]", "'r'") +
                    counted) == gradient_of(rows + node("Mul", "'u', 'u'", "'r'") + counted));
  CHECK(gradient_of(node("Sub", "'x', 2", "'s'") + node("Relu", "'s'", "'r'") + node("Sqrt", "'r'", "'q'") +
                    node("Mul", "'q', [0, 0, 1]", "'y'")) == "f32[3] 0.0 0.0 0.5");
}

TEST_CASE("gradient: a row that a select leaves out of a product adds nothing to the other operand's") {
  const std::string rows = node("Div", "[[0, 0, 0], [1, 2, 3], [10, 20, 30.0]], [[0], [1], [1]]", "'a'");  // NaN first.
  CHECK(gradient_of(rows + node("Unsqueeze", "'x', [1]", "'c'") + node("Concat", "'c', 'c'", "'w'", "'axis': 1") +
                    node("MatMul", "'a', 'w'", "'p'") + node("Neg", "'p'", "'n'") +
                    node("Where", "[[false], [true], [true]], 'n', 0", "'y'")) == "f32[3] -22.0 -44.0 -66.0");
}

TEST_CASE("gradient: one that is zero still has a derivative") {
  // The first gradient of (x * x - 4) ** 2 is 4 x (x * x - 4), and the second 12 x * x - 16.
  CHECK(gradient_of(node("Mul", "'x', 'x'", "'s'") + node("Sub", "'s', 4", "'d'") + node("Mul", "'d', 'd'", "'l'") +
                    node("heddle.Grad", "'l', ['x']", "'y'")) == "f32[3] -4.0 32.0 92.0");
}

TEST_CASE("gradient: ties and kinks are PyTorch's") {
  const std::string s = node("Sub", "'x', 2", "'s'"),
                    level = node("Min", "'x', 2.5", "'m'") + node("Floor", "'m'", "'f'") +
                            node("Sub", "'f', 'x'", "'d'") + node("heddle.StopGradient", "'d'", "'e'") +
                            node("Add", "'x', 'e'", "'t'");  // 1, 2, 2
  CHECK(gradient_of(s + node("Relu", "'s'", "'y'")) == "f32[3] 0.0 0.0 1.0");
  CHECK(gradient_of(s + node("Abs", "'s'", "'y'")) == "f32[3] -1.0 0.0 1.0");
  CHECK(gradient_of(node("Sub", "'x', [1, 2, 3]", "'z'") + node("ReduceL2", "'z'", "'y'")) == "f32[3] 0.0 0.0 0.0");
  CHECK(gradient_of(node("Max", "'x', [2, 2, 2]", "'y'")) == "f32[3] 0.0 0.5 1.0");
  CHECK(gradient_of(level + node("ReduceMax", "'t'", "'y'")) == "f32[3] 0.0 0.5 0.5");
  CHECK(gradient_of(level + node("Reshape", "'t', [1, 1, 3]", "'r'") +
                    node("MaxPool", "'r'", "'y'", "'kernel_shape': [2]")) == "f32[3] 0.0 2.0 0.0");
  CHECK(gradient_of(level + node("Reshape", "'t', [1, 1, 3]", "'r'") +
                    node("MaxPool", "'r'", "'y'", "'kernel_shape': [3]")) == "f32[3] 0.0 1.0 0.0");
  CHECK(gradient_of(s + node("ReduceProd", "'s'", "'y'")) == "f32[3] 0.0 -1.0 -0.0");
  CHECK(gradient_of(s + node("CumProd", "'s', 0", "'y'"), "'opset': 26,") == "f32[3] 1.0 -2.0 -0.0");
  CHECK(gradient_of(s + node("Mul", "'s', 1000", "'b'") + node("Softplus", "'b'", "'y'")) == "f32[3] 0.0 500.0 1000.0");
  CHECK(gradient_of(s + node("Mul", "'s', 1000", "'b'") + node("heddle.SwiGlu", "'b', [1, 1, 1.0]", "'y'")) ==
        "f32[3] 0.0 500.0 1000.0");
  CHECK(gradient_of(node("Mul", "'x', 1000", "'b'") + node("ReduceLogSumExp", "'b'", "'y'")) ==
        "f32[3] 0.0 0.0 1000.0");
}

// Its own gradient is not the true one, so that a test can tell which was used.
const std::string kOwn =
    "'t.Own': {'inputs': ['x', 'b?'], 'attrs': {'k': {'type': 'f32', 'default': 10}}, 'outputs': ['y'], "
    "'compute': ['y[i] = x[i] * x[i]'], 'grad': [" +
    node("Mul", "'y.grad', 'y'", "'t'") + node("Mul", "'t', '$k'", "'x.grad'") + "]},";

std::string rule_for_square(const std::string& replacement) {
  return "'rules': [{'name': 'r', 'match': [" + kSquare + "], 'replace': [" + replacement + "]}],";
}

TEST_CASE("gradient: an op's own wins") {
  const std::string ops = "'ops': {" + kOwn + "'t.Outer': {'inputs': ['x'], 'outputs': ['y'], 'body': [" +
                          node("t.Own", "'x'", "'y'", "'k': 2") + "]}},";
  CHECK(gradient_of(node("t.Own", "'x'", "'y'"), ops) == "f32[3] 10.0 40.0 90.0");
  CHECK(gradient_of(node("t.Outer", "'x'", "'y'"), ops) == "f32[3] 2.0 8.0 18.0");
  CHECK(gradient_of(node("t.Own", "'x'", "'a'") + node("heddle.Grad", "'a', ['x']", "'y'"), ops) ==
        "f32[3] 100.0 400.0 900.0");
  CHECK(run_on("cpu", kSquare + node("heddle.Grad", "'y', ['x']", "'g'"),
               ops + rule_for_square(node("t.Own", "'x'", "'y'")))
            .results == "f32[3] 10.0 40.0 90.0");
  CHECK(gradient_of(node("t.Own", "'x', 'x'", "'y'"), ops) ==
        "t.Own 'y' has no gradient for its input 'b'; define 'b.grad' in the op's 'grad', or pass that input through "
        "heddle.StopGradient");
}

TEST_CASE("gradient: an op's own, and a stop, outlive a rule that replaces them by plain arithmetic") {
  const auto rule = [](const std::string& match, const std::string& replacement) {
    return "'rules': [{'name': 'r', 'match': [" + match + "], 'replace': [" + replacement + "]}],";
  };
  const std::string own = node("t.Own", "'x'", "'y'"), outer = node("t.Outer", "'x'", "'y'");
  const std::string ops = "'ops': {" + kOwn + "'t.Outer': {'inputs': ['x'], 'outputs': ['y'], 'body': [" + own + "]}},";
  CHECK(gradient_of(own, ops + rule(own, kSquare)) == "f32[3] 10.0 40.0 90.0");
  CHECK(gradient_of(outer, ops + rule(outer, kSquare)) == "f32[3] 10.0 40.0 90.0");

  const std::string stop = node("heddle.StopGradient", "'x'", "'s'"), half = stop + node("Mul", "'x', 's'", "'y'");
  CHECK(gradient_of(half, rule(half, kSquare)) == "f32[3] 1.0 2.0 3.0");
  CHECK(gradient_of(half, rule(stop, node("Identity", "'x'", "'s'"))) == "f32[3] 1.0 2.0 3.0");
}

TEST_CASE("gradient: an op's own is checked") {
  const auto with_grad = [](const std::string& nodes) {
    return gradient_of(node("t.Op", "'x'", "'y'"),
                       "'ops': {'t.Op': {'inputs': ['x'], 'outputs': ['y'], 'compute': ['y[i] = 3 * x[i]'], 'grad': [" +
                           nodes + "]}},");
  };
  CHECK(with_grad(node("t.Op", "'y.grad'", "'x.grad'")) == "f32[3] 3.0 3.0 3.0");
  CHECK(with_grad(node("Mul", "'x', 'x'", "'s'") + node("heddle.Grad", "'s', ['x']", "'x.grad'")) ==
        "f32[3] 2.0 4.0 6.0");
  CHECK(with_grad(node("ReduceSum", "'y.grad'", "'x.grad'")) ==
        "the gradient of t.Op 'y': expected 'x.grad' to be f32[3], found f32[1]");
  CHECK(with_grad(node("Identty", "'y.grad'", "'x.grad'")) == "unknown op 'Identty'; did you mean 'Identity'?");
  CHECK(with_grad(node("Neg", "'x'", "'y.grad'")) == "'y.grad' is already defined");
}

TEST_CASE("gradient: inside a body") {
  const std::string ops = "'ops': {'t.Slope': {'inputs': ['x'], 'outputs': ['y'], 'body': [" +
                          node("Pow", "'x', 3", "'c'") + node("heddle.Grad", "'c', ['x']", "'y'") + "]}},";
  CHECK(gradient_of(node("t.Slope", "'x'", "'y'"), ops) == "f32[3] 6.0 12.0 18.0");
  CHECK(gradient_of(node("t.Slope", "[1, 2, 3.0]", "'s'") + node("Mul", "'s', 'x'", "'y'"), ops) ==
        "f32[3] 3.0 12.0 27.0");
}

// A kernel that reverses x.
std::string reversing_op(const std::string& more = "") {
  return "'ops': {'t.Reverse': {'inputs': ['x'], 'outputs': ['y'], " + more +
         R"~('kernel': {'ptx': 'user_kernels.ptx', 'entry': 'reverse',
    'grid': ['1'], 'block': ['size(x)'], 'shared': '4 * size(x)', 'args': [['bool(false)', ['f64(1)', 'x'], 'scratch(4 * size(x))'], 'y']}}},)~";
}

TEST_CASE("gradient: of a user's kernel") {
  const std::string rest = node("Mul", "'r', [1, 10, 100]", "'y'") + node("heddle.Grad", "'y', ['x']", "'g'");
  const std::string direct = node("t.Reverse", "'x'", "'r'") + rest;
  CHECK(run_on("emu", direct, reversing_op()).results ==
        "t.Reverse 'r': the op 't.Reverse' has no gradient; give it 'grad' nodes, or a 'compute' or 'body' to derive "
        "one from, or pass its inputs through heddle.StopGradient");
  CHECK(
      run_on("emu", node("heddle.StopGradient", "'x'", "'s'") + node("t.Reverse", "'s'", "'r'") + rest, reversing_op())
          .results == "f32[3] 0.0 0.0 0.0");
  CHECK(run_on("emu", direct, reversing_op("'compute': ['y[i < size(x)] = x[size(x) - 1 - i]'],")).results ==
        "f32[3] 100.0 10.0 1.0");
  CHECK(run_on("emu", direct, reversing_op("'grad': [" + node("t.Reverse", "'y.grad'", "'x.grad'") + "],")).results ==
        "f32[3] 100.0 10.0 1.0");
}

TEST_CASE("gradient: nodes that become a kernel keep theirs") {
  const std::string reversed = node("Slice", "'x', [-1], [-9], [0], [-1]", "'r'");
  const Run run = run_on("emu",
                         reversed + node("Mul", "'r', 'r'", "'s'") + node("Mul", "'s', [1, 10, 100]", "'y'") +
                             node("heddle.Grad", "'y', ['x']", "'g'"),
                         reversing_op() + "'rules': [{'name': 'r', 'match': [" + reversed + "], 'replace': [" +
                             node("t.Reverse", "'x'", "'r'") + "]}],");
  CHECK(run.results == "f32[3] 200.0 40.0 6.0");
  CHECK(run.program.kernels.size() == 2);
}

}  // namespace
}  // namespace heddle::testing
