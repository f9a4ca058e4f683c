#include "passes/rewrite/verify.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "compiler/eval/sizes.h"
#include "passes/rewrite/sample_sizes.h"
#include "runtime/support/text.h"
#include "runtime/tensor/random.h"

namespace heddle::rewrite {
namespace {

struct Trial {
  std::string_view name;
  double low, high;
  double integer_scale = 2;  // Integers are such a float times this, rounded down.
  bool is_whole = false;     // It makes ties and exact zeros, which uniform floats never do.
  bool may_overflow = false;
};

constexpr std::array kTrials = std::to_array<Trial>({
    {"random values", -1, 1},
    {"positive values", 0.25, 4},
    {"negative values", -4, -0.25},
    {"zeros", 0, 0},
    {"whole numbers", -2, 3, 1, true},
    {"small values", -1e-3, 1e-3},
    {"large values", -20, 20, 6, false, true},
    {"very large values", -1e4, 1e4, 2e5, false, true},
});

constexpr int kNoiseRuns = 12;

using Tensors = std::map<int, Tensor>;  // By the id of a value.

Tensor draw(const Value* value, const LiveSizes& sizes, const Trial& trial, uint64_t seed) {
  const TensorType type{value->dtype(), live_shape(value->shape(), sizes)};
  const std::string key = fmt::format("{}/{}", trial.name, value->id);
  if (value->dtype() == DType::Bool) return random_tensor(type, seed, key);
  const Tensor uniform = random_tensor({DType::F64, type.shape}, seed, key);
  Tensor tensor(type);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double real = trial.low + (uniform.at(i).as_float() + 1) / 2 * (trial.high - trial.low);
    tensor.set(i, is_float(value->dtype()) ? Scalar::from_float(trial.is_whole ? std::floor(real) : real)
                                           : Scalar::from_int(std::floor(real * trial.integer_scale)));
  }
  return tensor;
}

double epsilon_of(DType dtype) {
  return std::ldexp(1, 1 - facts_of(is_float(dtype) ? dtype : DType::F64).significand_bits);
}

Tensor jittered(const Tensor& tensor, uint64_t seed, int id) {
  if (!is_float(tensor.dtype())) return tensor;
  const Tensor uniform = random_tensor({DType::F64, tensor.shape()}, seed, std::to_string(id));
  Tensor moved(tensor.type());
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double factor = 1 + 2 * epsilon_of(tensor.dtype()) * uniform.at(i).as_float();
    moved.set(i, Scalar::from_float(tensor.at(i).as_float() * factor));
  }
  return moved;
}

// Moving, comparing and flooring are exact, and noise on their results would hide real faults.
bool may_round(const Node& node) {
  if (const auto* call = node.as<Call>()) {
    return std::ranges::any_of(call->definition->nodes(), [](const Node* part) { return may_round(*part); });
  }
  const auto* statement = node.as<Statement>();
  if (!statement) return !node.as<Constant>() && !node.as<Measure>();
  using enum ScalarOp;
  constexpr std::array kExact = {Min, Max, Neg, Abs, Select, Floor, Ceil, Round};
  const auto rounds = [&](Term term) {
    return term.kind() == TermKind::Apply && is_float(term.dtype()) && std::ranges::count(kExact, term.op()) == 0;
  };
  const auto converts = [&](const Value* input) {
    return is_float(input->dtype()) && input->dtype() != node.outputs[0]->dtype();
  };
  return statement->reduction == ReduceOp::Sum || statement->reduction == ReduceOp::Prod ||
         std::ranges::any_of(node.inputs, converts) || std::ranges::any_of(subterms(statement->body), rounds);
}

bool has_infinity(const Tensor& tensor) {
  return is_float(tensor.dtype()) &&
         std::ranges::any_of(tensor.floats(), [](double value) { return std::isinf(value); });
}

std::string subscripts_of(int64_t offset, const Shape& shape) {
  Shape subscripts(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; offset /= shape[axis]) subscripts[axis] = offset % shape[axis];
  return to_string(subscripts);
}

// A match, and the replacement that has been built for it in the graph.
struct Subject {
  const Graph& graph;
  const Match& match;
  const Replacement& replacement;
  Values operands = match.operands();
};

// One match, on one set of operands. The sizes are those that the match doesn't measure.
class Experiment {
 public:
  Experiment(const Subject& subject, Tensors tensors, LiveSizes sizes)
      : subject_(subject), given_{std::move(tensors), without_own(std::move(sizes))} {}

  // False if the matched nodes themselves overflow on these operands, and a RunError if they refuse them.
  bool run_original(bool may_overflow) {
    exact_.definers = subject_.match.nodes;
    for (const auto& [before, after] : subject_.replacement.results) exact_.compute(subject_.graph, before);
    const auto overflows = [&](const auto& entry) {
      return !given_.tensors.contains(entry.first) && has_infinity(entry.second);
    };
    return !may_overflow || std::ranges::none_of(exact_.tensors, overflows);
  }

  std::optional<std::string> find_counterexample() {
    // The replacement measures for itself what it has taken over.
    exact_.definers = {};
    exact_.sizes = without_own(std::move(exact_.sizes));
    for (const auto& [before, after] : subject_.replacement.results) {
      try {
        exact_.compute(subject_.graph, after);
      } catch (const RunError& error) {
        return fmt::format("the replacement fails: {}{}", error.message, show_operands(nullptr, 0));
      }
      const Tensor &expected = exact_.tensors.at(before->id), &found = exact_.tensors.at(after->id);
      if (found.shape() != expected.shape()) {
        return fmt::format("{} was {} and becomes {}{}", label_of(before), to_string(expected.type()),
                           to_string(found.type()), show_operands(nullptr, 0));
      }
      if (const std::optional<int64_t> offset = first_wrong(before, after)) {
        return fmt::format("{}{} was {} and becomes {}{}", label_of(before), subscripts_of(*offset, expected.shape()),
                           to_string(expected.at(*offset)), to_string(found.at(*offset)),
                           show_operands(before, *offset));
      }
    }
    return {};
  }

 private:
  // Without the sizes that the replacement defines.
  LiveSizes without_own(LiveSizes sizes) const {
    for (const Node* node : subject_.replacement.nodes) {
      for (const Term size : node->defined_sizes) sizes.erase(size);
    }
    return sizes;
  }

  // For the rounding inside a node, which the noise doesn't see.
  std::vector<double> tolerances(const Tensor& expected) const {
    std::vector<double> bounds(expected.size());
    if (!is_float(expected.dtype())) return bounds;
    double epsilon = epsilon_of(DType::F32), magnitude = 1, squares = 0;
    for (const auto& [id, tensor] : exact_.tensors) {
      if (is_half(tensor.dtype())) epsilon = std::max(epsilon, epsilon_of(tensor.dtype()) / 32);
    }
    for (const Value* operand : subject_.operands) {
      if (operand->is_const || !is_float(operand->dtype())) continue;
      for (const double value : given_.tensors.at(operand->id).floats()) {
        if (std::isfinite(value)) magnitude = std::max(magnitude, std::fabs(value));
      }
    }
    for (int64_t i = 0; i < expected.size(); ++i) {
      bounds[i] = std::isfinite(expected.at(i).as_float()) ? std::fabs(expected.at(i).as_float()) : 0;
      squares += bounds[i] * bounds[i];
    }
    const double typical = std::sqrt(squares / expected.size());
    for (double& bound : bounds) bound = epsilon * (128 * (bound + typical) + 8 * magnitude);
    return bounds;
  }

  // Infinite between a number and a NaN.
  static double distance(Scalar a, Scalar b) {
    const double x = a.as_float(), y = b.as_float();
    if (!is_float(a.dtype())) return a == b ? 0 : std::max(std::fabs(x - y), 1.0);
    if (x == y || (std::isnan(x) && std::isnan(y))) return 0;
    return std::isnan(x - y) ? INFINITY : std::fabs(x - y);
  }

  void add_noise(const Value* value, std::span<Node* const> definers, std::vector<double>& bounds) const {
    std::vector<double> noise(bounds.size());
    for (int run = 0; run < kNoiseRuns; ++run) {
      const auto disturb = [run](const Value* made, const Tensor& tensor) {
        return may_round(*made->producer) ? jittered(tensor, run, made->id) : tensor;
      };
      Evaluation noisy{given_.tensors, given_.sizes, definers, disturb};
      try {
        noisy.compute(subject_.graph, value);
      } catch (const RunError&) {
        continue;  // The noise moved a computed subscript out of range.
      }
      const Tensor &moved = noisy.tensors.at(value->id), &exact = exact_.tensors.at(value->id);
      if (moved.shape() != exact.shape()) continue;
      for (size_t i = 0; i < noise.size(); ++i) noise[i] = std::max(noise[i], distance(moved.at(i), exact.at(i)));
    }
    for (size_t i = 0; i < noise.size(); ++i) bounds[i] += 4 * noise[i];
  }

  std::optional<int64_t> first_wrong(Value* before, Value* after) const {
    const Tensor &expected = exact_.tensors.at(before->id), &found = exact_.tensors.at(after->id);
    std::vector<double> bounds = tolerances(expected);
    const auto search = [&]() -> std::optional<int64_t> {
      for (int64_t i = 0; i < expected.size(); ++i) {
        if (distance(expected.at(i), found.at(i)) > bounds[i]) return i;
      }
      return {};
    };
    if (!search()) return {};
    add_noise(before, subject_.match.nodes, bounds);
    add_noise(after, {}, bounds);
    return search();
  }

  // A large operand of the result's shape is shown by its element at the same place.
  std::string show_operands(const Value* result, int64_t offset) const {
    constexpr int64_t kShown = 16;
    std::string text;
    for (const Value* operand : subject_.operands) {
      if (operand->is_const) continue;
      const Tensor& tensor = given_.tensors.at(operand->id);
      text += fmt::format("\n  {}", label_of(operand));
      if (result && tensor.size() > kShown && operand->shape() == result->shape()) {
        text += fmt::format("{} = {}", subscripts_of(offset, tensor.shape()), to_string(tensor.at(offset)));
        continue;
      }
      std::vector<std::string> elements;
      for (int64_t i = 0; i < std::min(tensor.size(), kShown); ++i) elements.push_back(to_string(tensor.at(i)));
      if (tensor.size() > kShown) elements.emplace_back("...");
      text += fmt::format(" = {} {{{}}}", to_string(tensor.type()), join(elements, ", "));
    }
    return text;
  }

  const Subject& subject_;
  const Evaluation given_;
  Evaluation exact_ = given_;
};

// Whether a definition looked into the value, for a shape or an axis, so that no other will do.
bool is_pinned(const Value* value) {
  const auto is_unread = [](const Use& use) {
    const auto* call = use.node->as<Call>();
    return call && !call->definition->inputs()[use.position]->is_used();
  };
  return value->is_const || (value->known && std::ranges::any_of(value->uses, is_unread));
}

// " where batch is 3 and tokens is 5", or "" for a match with no sizes.
std::string show_sizes(const Match& match, const LiveSizes& sizes) {
  const Terms given = sizes_given_to(match);
  const auto show = [&](Term size) { return fmt::format("{} is {}", size_name(size), sizes.at(size)); };
  return given.empty() ? "" : " where " + join(given, " and ", show);
}

Verdict differs(std::string_view values, const std::string& counterexample) {
  return {Verdict::Kind::Differs, fmt::format("on {}, {}", values, counterexample)};
}

// One trial's operands. Floats are drawn at random. Integers and bools that the graph computes are computed here too,
// from drawn values, since only some are possible: ArgMax gives no negative index, and TopK gives none twice.
class Sample {
 public:
  // With a `bound`, the integers that are drawn are subscripts of an axis of that length.
  Sample(const Values& operands, Builder& builder, LiveSizes sizes, const Trial& trial, uint64_t seed,
         std::optional<int64_t> bound)
      : operands_(operands), builder_(builder), sizes_(std::move(sizes)), trial_(trial), seed_(seed), bound_(bound) {}

  Tensors take() {
    Tensors tensors;
    for (Value* operand : operands_) tensors[operand->id] = tensor_of(operand, 0, 0);
    return tensors;
  }

 private:
  // `floats` is how many more float nodes to follow. Those behind a Cast decide the range of its integers.
  const Tensor& tensor_of(Value* value, int depth, int floats) {
    constexpr int kMaxDepth = 64;
    if (const auto found = known_.find(value->id); found != known_.end()) return found->second;
    if (is_pinned(value)) return known_[value->id] = builder_.contents(value);
    if (!value->elements.empty() && std::ranges::count(value->elements, Term()) == 0)
      return known_[value->id] = from_sizes(value);
    const bool is_followed = !is_float(value->dtype()) || (floats > 0 && std::ranges::count(operands_, value) == 0);
    // A loop might never end on drawn values.
    const Node* node = value->producer;
    if (is_followed && depth < kMaxDepth && node && node->is_pure() && !node->as<Control>()) {
      if (auto computed = evaluate_producer(value, depth, floats)) return known_[value->id] = std::move(*computed);
    }
    return known_[value->id] =
               bound_ && is_integer(value->dtype()) ? draw_subscripts(value) : draw(value, sizes_, trial_, seed_);
  }

  Tensor from_sizes(const Value* value) const {
    Tensor tensor(value->type.fixed());
    for (int64_t i = 0; const Term element : value->elements) tensor.set(i++, at_sizes(element, sizes_).value());
    return tensor;
  }

  // Nothing if the evaluator can't run it, as with an op that has only PTX.
  std::optional<Tensor> evaluate_producer(const Value* value, int depth, int floats) {
    constexpr int kFloatsBehindCast = 8;
    const Node& node = *value->producer;
    const auto* call = node.as<Call>();
    const bool converts = call && call->op->name.starts_with("Cast") && !is_float(value->dtype());
    std::vector<Tensor> inputs;
    for (Value* input : node.inputs)
      inputs.push_back(tensor_of(input, depth + 1, converts ? kFloatsBehindCast : floats - 1));
    try {
      return evaluate_at(node, inputs, sizes_)[value->position];
    } catch (const InputError&) {
      return {};
    }
  }

  // The last place is always among them, so a bound that is too large is refused every time.
  Tensor draw_subscripts(const Value* value) const {
    Tensor tensor = draw(value, sizes_, {trial_.name, 0, static_cast<double>(*bound_), 1}, seed_);
    if (tensor.size() > 1) tensor.set(1, Scalar::from_int(*bound_ - 1));
    return tensor;
  }

  const Values& operands_;
  Builder& builder_;
  LiveSizes sizes_;
  const Trial& trial_;
  uint64_t seed_;
  std::optional<int64_t> bound_;
  Tensors known_;
};

// The lengths that a subscript may be limited to, longest last. The first is 1, whose only subscript is zero.
std::vector<int64_t> possible_bounds(const Values& operands, const LiveSizes& sizes) {
  std::set<int64_t> lengths = {1};
  for (const Value* operand : operands) {
    for (const int64_t length : live_shape(operand->shape(), sizes)) lengths.insert(length);
  }
  return {lengths.find(1), lengths.end()};
}

Verdict check_on_trials(const Subject& subject, const LiveSizes& sizes, Builder& builder, uint64_t seed) {
  bool has_run = false;
  std::string failure;
  for (const Trial& trial : kTrials) {
    std::vector<int64_t> bounds = possible_bounds(subject.operands, sizes);
    // Integers may be subscripts. Where the match refuses the trial's, they range over the longest axis that it takes.
    for (std::optional<int64_t> bound;; bound = bounds.back()) {
      try {
        Experiment experiment(subject, Sample(subject.operands, builder, sizes, trial, seed, bound).take(), sizes);
        if (!experiment.run_original(trial.may_overflow)) break;
        if (const auto counterexample = experiment.find_counterexample())
          return differs(std::string(trial.name) + show_sizes(subject.match, sizes), *counterexample);
        has_run = true;
        break;
      } catch (const RunError& error) {
        failure = error.message;
      }
      if (bound == 1) break;
      if (bound) bounds.pop_back();
    }
  }
  return has_run ? Verdict() : Verdict{Verdict::Kind::Unknown, failure};
}

// It is enough that some of the sizes can be tried, since an op may refuse an empty operand.
Verdict check_on_samples(const Subject& subject, Builder& builder, uint64_t seed) {
  Verdict overall{Verdict::Kind::Unknown, "no sizes were found that meet the graph's requirements"};
  for (const LiveSizes& sizes : sample_sizes(subject.graph, subject.match)) {
    Verdict verdict = check_on_trials(subject, sizes, builder, seed);
    if (verdict.kind == Verdict::Kind::Differs) return verdict;
    if (overall.kind == Verdict::Kind::Unknown) overall = std::move(verdict);
  }
  return overall;
}

Verdict check_on_actual(const Subject& subject, Evaluation& actual) {
  Tensors tensors;
  for (const Value* operand : subject.operands) tensors[operand->id] = actual.compute(subject.graph, operand);
  for (const Term size : sizes_given_to(subject.match)) actual.compute(subject.graph, size);
  LiveSizes sizes = actual.sizes;
  for (const Term size : subject.match.defined_sizes()) sizes.erase(size);
  Experiment experiment(subject, std::move(tensors), std::move(sizes));
  experiment.run_original(false);
  const std::optional<std::string> counterexample = experiment.find_counterexample();
  return counterexample ? differs("the given inputs", *counterexample) : Verdict();
}

}  // namespace

Verifier::Verifier(Builder& builder, const RuleOptions& options) : builder_(builder), seed_(options.seed) {
  const Graph& graph = builder.graph();
  std::vector<Tensor> inputs;
  for (const Value* input : graph.inputs()) {
    const auto given = std::ranges::find(options.inputs, input->name, &NamedTensor::name);
    if (given == options.inputs.end()) return;
    inputs.push_back(given->tensor);
  }
  actual_.sizes = bind_sizes(graph, inputs);
  for (const Value* input : graph.inputs()) actual_.tensors[input->id] = inputs[input->position];
}

Verdict Verifier::check(const Match& match, const Replacement& replacement) {
  if (std::ranges::any_of(match.nodes, &Node::is_random) || std::ranges::any_of(replacement.nodes, &Node::is_random)) {
    return {Verdict::Kind::Unknown, "it has a random op"};
  }
  const Subject subject{builder_.graph(), match, replacement};
  try {
    return actual_.tensors.empty() ? check_on_samples(subject, builder_, seed_) : check_on_actual(subject, actual_);
  } catch (const InputError& error) {
    return {Verdict::Kind::Unknown, error.message};
  } catch (const RunError& error) {
    return {Verdict::Kind::Unknown, error.message};
  }
}

}  // namespace heddle::rewrite
