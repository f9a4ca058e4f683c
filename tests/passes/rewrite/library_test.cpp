// The bundled ops and rules. Each rewrite is checked against the built-in ops that it replaces.
#include <doctest/doctest.h>

#include "compiler/eval/evaluator.h"
#include "passes/rewrite/builtin_rules.h"
#include "runtime/tensor/compare.h"
#include "runtime/tensor/random.h"
#include "tests/passes/rewrite/harness.h"

namespace heddle::testing {
namespace {

// The listing after a rewrite that must keep the values.
template <class Rewrite>
std::string checked_listing(Module module, Rewrite rewrite) {
  std::vector<Tensor> inputs;
  for (const Value* input : module.graph.inputs()) inputs.push_back(random_tensor(input->type.fixed(), 1, input->name));
  const Tensor expected = evaluate(module.graph, inputs)[0];
  rewrite(module);
  CHECK(find_difference(evaluate(module.graph, inputs)[0], expected, {1e-5, 1e-6}).value_or("") == "");
  return listing(module.graph);
}

std::string with_pytorch(const std::string& nodes, int opset = 24) {
  const Scene scene{
      .nodes = nodes,
      .inputs = "x: 'f32[2,3,8]', u: 'f32[2,3,8]', g: 'f32[8]', b: 'f32[8]', c: 'f32[3,8]', s: 'f32[3,8]'",
      .extra = fmt::format("opset: {}, include: ['heddle:pytorch']", opset)};
  return checked_listing(module_of(scene), [](Module& module) {
    for (const RuleRemark& remark : apply_rules(module, {.verify = true}).counterexamples) FAIL(to_string(remark));
  });
}

TEST_CASE("the library's ops need no include, and are listed") {
  CHECK(rewritten({"y = heddle.Gelu(x)"}) == "y = heddle.Gelu(x)");
  CHECK(rewritten({"y = heddle.RMSNorm(x)"}) == "error: unknown op 'heddle.RMSNorm'; did you mean 'heddle.RmsNorm'?");
  CHECK(Registry::builtins().all().contains("heddle.Rope"));
  CHECK(rewritten({.nodes = "y = Neg(x)", .extra = "include: ['heddle:jax']"}) ==
        "error: there is no bundled file 'heddle:jax'; there is 'heddle:pytorch'");
}

TEST_CASE("PyTorch's layer norm is found, in an older opset's spelling") {
  const std::string unit =
      "m = ReduceMean(x) {axes: [-1]}; d = Sub(x, m); q = Pow(d, 2.0); v = ReduceMean(q) {axes: [2]};"
      "p = Add(v, 0.5); r = Sqrt(p); n = Div(d, r);";
  CHECK(with_pytorch(unit + "t = Mul(n, g); y = Add(t, b)", 11) == "y = heddle.LayerNorm(x, g, b) {eps: 0.5}");
  CHECK(with_pytorch(unit + "t = Add(n, b); y = Mul(t, g)", 11) ==
        "t = heddle.LayerNorm(x, b) {eps: 0.5}; y = Mul(t, g)");
  CHECK(with_pytorch(unit + "y = Mul(n, c)", 11) == "n = heddle.LayerNorm(x) {eps: 0.5}; y = Mul(n, c)");
}

TEST_CASE("PyTorch's RMS norm is found") {
  const std::string root =
      "f = Cast(x) {to: 1}; q = Pow(f, 2.0); m = ReduceMean(q, [-1]); p = Add(m, 0.5); r = Sqrt(p);";
  const std::string rest = "; n = Mul(f, i); h = Cast(n) {to: 1}; y = Mul(g, h)";
  CHECK(with_pytorch(root + "i = Div(1, r)" + rest) == "y = heddle.RmsNorm(x, g) {eps: 0.5}");
  CHECK(with_pytorch(root + "i = Reciprocal(r)" + rest) == "y = heddle.RmsNorm(x, g) {eps: 0.5}");
  CHECK(with_pytorch(root + "i = Div(2, r)" + rest).ends_with("n = Mul(x, i); y = Mul(g, n)"));
}

TEST_CASE("PyTorch's GELUs and SwiGLU are found") {
  const std::string erf = "d = Div(x, 1.4142135); e = Erf(d); a = Add(e, 1);";
  const std::string tanh = "k = Mul(q, 0.044715); i = Add(x, k); j = Mul(i, 0.7978846); t = Tanh(j); a = Add(t, 1);";
  const std::string first = "h = Mul(x, 0.5); y = Mul(h, a)", inside = "h = Mul(0.5, a); y = Mul(x, h)";
  for (const std::string& half : {first, inside}) {
    CHECK(with_pytorch(erf + half) == "y = heddle.Gelu(x)");
    CHECK(with_pytorch("q = Pow(x, 3.0);" + tanh + half) == "y = heddle.GeluTanh(x)");
  }
  CHECK(with_pytorch(erf + "h = Mul(x, a); y = Mul(h, 0.5)") == "y = heddle.Gelu(x)");
  CHECK(with_pytorch("p = Mul(x, x); q = Mul(x, p);" + tanh + inside) == "y = heddle.GeluTanh(x)");
  CHECK(with_pytorch("o = Sigmoid(x); l = Mul(x, o); y = Mul(l, u)") == "y = heddle.SwiGlu(x, u)");
  CHECK(with_pytorch("o = Sigmoid(x); l = Mul(u, o); y = Mul(l, u)") == "o = Sigmoid(x); l = Mul(u, o); y = Mul(l, u)");
}

TEST_CASE("PyTorch's rotary embedding is found") {
  const auto rope = [](const std::string& low, const std::string& high) {
    return with_pytorch(
        fmt::format("a = Mul(x, c); l = Slice(x, {}); h = Slice(x, {}); n = Neg(h); t = Concat(n, l) {{axis: -1}};"
                    "r = Mul(t, s); y = Add(a, r)",
                    low, high));
  };
  CHECK(rope("[0], [4], [2], [1]", "[4], [9223372036854775807], [2], [1]") == "y = heddle.Rope(x, c, s)");
  CHECK(rope("[0], [4], [-1]", "[-4], [8], [-1]") == "y = heddle.Rope(x, c, s)");
  CHECK(rope("[0], [8], [2], [2]", "[1], [8], [2], [2]").ends_with("y = Add(a, r)"));
  CHECK(rope("[0], [4], [2]", "[3], [7], [2]").ends_with("y = Add(a, r)"));
  CHECK(rope("[0], [3], [2]", "[3], [8], [2]").ends_with("y = Add(a, r)"));
}

std::string with_builtins(const std::string& nodes, const std::string& dtype = "f32",
                          const std::vector<std::string>& disabled = {}) {
  const std::string constants = fmt::format(
      "constants: {{k: {{type: '{0}[2,2,3]', values: [1, -2, 3, 4, 0.5, 6, -1, 2, 0, 1, 1, 7]}}, t: {{type: '{0}[2]', "
      "values: [2, 3]}}}}",
      dtype);
  const Scene scene{.nodes = nodes, .inputs = fmt::format("x: '{0}[1,2,7]', v: '{0}[2]'", dtype), .extra = constants};
  return checked_listing(module_of(scene),
                         [&](Module& module) { apply_builtin_rules(module.graph, module.scopes, disabled); });
}

TEST_CASE("a batch norm of constants folds into the convolution before it") {
  const std::string norm = "; y = BatchNormalization(c, t, [1, -1], [0.5, 2], t) {momentum: 0.5}";
  CHECK(with_builtins("c = Conv(x, k) {strides: [2], pads: [1, 0]}" + norm).starts_with("y = Conv(x, folded_w, ["));
  CHECK(with_builtins("c = Conv(x, k, t)" + norm).starts_with("y = Conv(x, folded_w, ["));
  const auto stays = [](const std::string& text) { return text.find("BatchNormalization") != std::string::npos; };
  CHECK(stays(with_builtins("c = Conv(x, k, v)" + norm)));
  CHECK(stays(with_builtins("c = Conv(x, k)" + norm, "f16")));
  CHECK(stays(with_builtins("c = Conv(x, k)" + norm, "f32", {"heddle.batch-norm-into-conv"})));
  CHECK(stays(with_builtins("c = Conv(x, k); y = BatchNormalization(c, v, t, t, t)")));
  CHECK(stays(with_builtins("c = Conv(x, k); y = BatchNormalization(c, t, t, t, t) {training_mode: 1}")));
  CHECK(stays(with_builtins("c = Conv(x, k); n = BatchNormalization(c, t, t, t, t); y = Add(n, c)")));
  CHECK(stays(
      with_builtins("c = Conv(x, k); e = Expand([[2.0], [3.0]], [2, 5]); y = BatchNormalization(c, e, e, e, e)")));
}

TEST_CASE("zeros around the spatial axes fold into the convolution after them") {
  CHECK(with_builtins("p = Pad(x, [0, 0, 1, 0, 0, 2]); y = Conv(p, k) {strides: [2]}") ==
        "y = Conv(x, k) {pads: [1, 2], strides: [2]}");
  for (const std::string pad : {"[0, 0, 1, 0, 0, 2], 1)", "[0, 0, -1, 0, 0, 2])", "[1, 0, 1, 0, 0, 2])",
                                "[0, 0, 1, 0, 0, 2]) {mode: edge}", "[0, 0, 1, 0, 0, 2], 0, [1, 2, 0])"}) {
    CHECK(with_builtins("p = Pad(x, " + pad + "; y = Conv(p, k)").starts_with("p = Pad("));
  }
  CHECK(with_builtins("p = Pad(x, [0, 0, 1, 0, 0, 2]); y = Conv(p, k) {pads: [1, 1]}").starts_with("p = Pad("));
}

}  // namespace
}  // namespace heddle::testing
