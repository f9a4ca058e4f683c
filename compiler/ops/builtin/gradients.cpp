// The ops that ask for gradients and steer them. passes/autodiff/ gives them their meaning.

#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/statements.h"
#include "runtime/support/text.h"

namespace heddle::builtin {
namespace {

// The gradients are built after the rules have run. Until then the node needs only its types.
void gradient_types(Expansion& e) {
  const Values& xs = e.list(1);
  if (e.output_count(0) != std::ssize(xs)) {
    fail_input("expected {}, one for each x, found {}", plural(xs.size(), "output"), e.output_count(0));
  }
  Values results;
  for (const Value* x : xs) {
    if (!is_float(x->dtype()))
      fail_input("only floats have gradients, and x number {} is {}", results.size() + 1, to_string(x->type));
    if (is_small(x->dtype()))
      fail_input("a small float has no gradient, and x number {} is {}", results.size() + 1, to_string(x->type));
    results.push_back(filled(e, x->shape(), Scalar::from_int(0, x->dtype())));
  }
  e.set_outputs(0, results);
}

void identity(Expansion& e) { e.set_output(0, e.input(0)); }

struct Row {
  Definition definition;
  GradientRole role;
};

constexpr Row kGradientOps[] = {
    {{"heddle.Grad", "loss:float xs* -> gradients*", "The gradient of the sum of the loss with respect to each x.",
      gradient_types},
     GradientRole::Takes},
    {{"heddle.StopGradient", "input -> output", "Its operand, with no gradient through it.", identity},
     GradientRole::Stops},
    {{"heddle.Watch", "input -> output",
      "Its operand, never folded or merged. One is put on each x of a heddle.Grad when the graph is read.", identity},
     GradientRole::Marks},
};

}  // namespace

void add_gradients(Registry& registry) {
  for (const auto& [definition, role] : kGradientOps) {
    Op op = make_op(definition);
    op.gradient_role = role;
    registry.add(std::move(op));
  }
}

}  // namespace heddle::builtin
