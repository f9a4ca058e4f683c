#include <doctest/doctest.h>

#include "tests/passes/rewrite/harness.h"

namespace heddle::testing {
namespace {

Scene ranged(const std::string& nodes, const RuleText& rule, const std::string& inputs = "x: 'f32[n,4]'") {
  const bool has_m = inputs.find('m') != std::string::npos;
  return {nodes, {rule}, inputs, "y", has_m ? "dims: {n: '1..8@4', m: '1..8@4'}" : "dims: {n: '1..8@4'}"};
}

TEST_CASE("a condition must hold over the whole range") {
  const auto with = [](const std::string& condition) {
    return explained(ranged("y = Neg(x)", {"y = Neg(x)", "y = Abs(x)", {condition}}));
  };
  CHECK(with("dim(x, 0) <= 8") == "fired at Neg 'y', replacing Neg 'y'");
  CHECK(with("dim(x, 0) > 8") == "did not fire at Neg 'y': the condition \"dim(x, 0) > 8\" is false: it is n > 8");
  CHECK(with("dim(x, 1) == 4 and dim(x, 0) > 1") ==
        "did not fire at Neg 'y': the condition \"dim(x, 0) > 1\" is not sure to hold over the whole range: it is n > "
        "1, where n is 1..8");
}

TEST_CASE("asking for a value's shape is not a use that keeps a rule from firing") {
  CHECK(rewritten(ranged("a = Neg(x); b = Neg(a); s = Shape(a); y = Expand(b, s)",
                         {"a = Neg(x); b = Neg(a)", "b = Abs(x)"})) == "b = Abs(x); y = Expand(b, s)");
}

TEST_CASE("a replacement may spell its dims in another way that the graph requires to be equal") {
  CHECK(explained(ranged("y = Sub(x, w)", {"y = Sub(x, w)", "d = Neg(w); y = Add(d, x)"},
                         "x: 'f32[n]', w: 'f32[m]'")) == "fired at Sub 'y', replacing Sub 'y'");
}

TEST_CASE("a replacement may not require more of the sizes") {
  const std::string text = explained(ranged("t = ReduceSum(w); y = Mul(x, t)",
                                            {"t = ReduceSum(w); y = Mul(x, t)", "p = Add(x, w); y = Identity(p)"},
                                            "x: 'f32[n]', w: 'f32[m]'"));
  CHECK(text.starts_with("did not fire at Mul 'y': its replacement would refuse sizes that the graph takes"));
}

TEST_CASE("a replacement that is wrong at every size is still an error") {
  CHECK(rewritten(ranged("y = Neg(x)", {"y = Neg(x)", "y = Cast(x) {to: f64}"})) ==
        "error: rule 'r' changes the type of 'y': expected f32[n,4], found f64[n,4]");
}

TEST_CASE("a replacement may measure again what the match measured") {
  Module module = module_of({"a = Neg(x); y = NonZero(a)", {{"a = Neg(x); y = NonZero(a)", "y = NonZero(x)"}}});
  const RuleReport report = apply_rules(module, {.verify = true});
  CHECK(report.counts[0].fired == 1);
  CHECK(report.verified == 1);
  CHECK(report.counterexamples.empty());
  CHECK(listing(module.graph) == "y = NonZero(x)");
}

TEST_CASE("verification finds a rule that is right only at the usual size") {
  Module module =
      module_of(ranged("y = ReduceMean(x, [0])", {"y = ReduceMean(x, [0])", "s = ReduceSum(x, [0]); y = Div(s, 4)"}));
  const RuleReport report = apply_rules(module, {.verify = true});
  REQUIRE(report.counterexamples.size() == 1);
  CHECK(report.counterexamples[0].text.starts_with(
      "changes the result at ReduceMean 'y': on random values where n is 1,"));
}

}  // namespace
}  // namespace heddle::testing
