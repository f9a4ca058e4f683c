// Classification losses. The classes lie along axis 1.

#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/statements.h"

namespace heddle::builtin {
namespace {

Value* negative_log_likelihood(Expansion& e, const Value* log_probabilities) {
  const Dims& in = log_probabilities->shape();
  const Value *targets = of_shape(e, 1, joined({in[0]}, from(in, 2))), *weights = of_shape(e, 2, {in[1]});
  check_indexable(e, in[1], targets->shape());
  const DType dtype = e.input(0)->dtype();
  const auto if_counted = [&](const Terms& i, Term value) {
    if (!e.has("ignore_index")) return value;
    return zero_unless(ne(cast(read(targets, i), DType::I64), integer(e, "ignore_index")), value);
  };
  const auto label = [&](const Terms& i) { return user_index(read(targets, i), in[1]); };
  const auto weight = [&](const Terms& i) { return weights != nullptr ? read(weights, {label(i)}) : real(1, dtype); };
  const Element loss = [&](const Terms& i) {
    return if_counted(i, -read(log_probabilities, joined({i[0], label(i)}, from(i, 1))) * weight(i));
  };
  const auto total = [&](const Element& element) {
    const ValueType type{widened(dtype), targets->shape()};
    return reduce_axes(e, ReduceOp::Sum, type, axis_range(0, type.rank()), element, false);
  };
  const int reduction = option(e, "reduction", {"none", "sum", "mean"});
  if (reduction == 0) return e.map({dtype, targets->shape()}, loss);
  if (reduction == 1) return converted(e, total(loss), dtype);
  const Value *sum = total(loss), *divisor = total([&](const Terms& i) { return if_counted(i, weight(i)); });
  return e.map({dtype, {}}, [&](const Terms&) { return read(sum, {}) / read(divisor, {}); });
}

void softmax_cross_entropy(Expansion& e) {
  const Value* scores = of_rank_at_least(e, 0, 2);
  Value* log_probabilities = log_softmax(e, scores, {1}, widened(scores->dtype()));
  e.set_output(0, negative_log_likelihood(e, log_probabilities));
  e.set_output(1, converted(e, log_probabilities, scores->dtype()));
}

constexpr Definition kLosseOps[] = {
    {"NegativeLogLikelihoodLoss", "input:float target:index weight?:=input -> loss; ignore_index:i64 reduction=mean",
     "Minus the log-probability of each target, weighted and reduced.",
     [](Expansion& e) { e.set_output(0, negative_log_likelihood(e, of_rank_at_least(e, 0, 2))); }},
    {"SoftmaxCrossEntropyLoss",
     "scores:float labels:index weights?:=scores -> output log_prob?; ignore_index:i64 reduction=mean",
     "LogSoftmax, then NegativeLogLikelihoodLoss.", softmax_cross_entropy},
};

}  // namespace

void add_losses(Registry& registry) { add_all(registry, kLosseOps); }

}  // namespace heddle::builtin
