// Every built-in op, given arbitrary operands and attributes, either refuses them or means something sound. With
// ranged dims it means the same as with fixed ones.
#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <random>

#include <doctest/doctest.h>

#include "compiler/builder/builder.h"
#include "compiler/eval/evaluator.h"
#include "compiler/ir/verifier.h"
#include "compiler/ops/registry.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

constexpr int kTrials = 400;
constexpr int64_t kMostSteps = 20000;

class Drawer {
 public:
  explicit Drawer(int seed) : random_(seed), rank_(below(5)), usual_dim_(1 + below(3)) {}

  Request request(const std::shared_ptr<const Op>& op, Graph& graph) {
    Request request{.op = op};
    std::vector<DType> dtypes;
    for (const Parameter& input : op->inputs) {
      const bool follows = input.group >= 0 && input.group < std::ssize(dtypes);
      dtypes.push_back(follows ? dtypes[input.group] : input.dtypes.empty() ? pick(kDTypes) : pick(input.dtypes));
      const int count = input.arity == Arity::One ? 1 : below(input.arity == Arity::List ? 4 : 2);
      if (count == 0 && input.arity == Arity::Optional) request.operands.emplace_back();
      for (int n = 0; n < count; ++n) request.operands.emplace_back(operand(graph, dtypes.back()));
    }
    for (const AttributeParameter& parameter : op->attributes) {
      if (parameter.required || below(4) == 0) request.attributes.push_back({parameter.name, attribute(parameter)});
    }
    for (const Parameter& output : op->outputs) request.outputs.emplace_back(output.name);
    return request;
  }

  int64_t usual_dim() const { return usual_dim_; }

 private:
  int below(size_t limit) { return static_cast<int>(random_() % limit); }
  template <class List>
  List::value_type pick(const List& list) {
    return list[below(list.size())];
  }

  int64_t integer() {
    using Limits = std::numeric_limits<int64_t>;
    return below(12) == 0 ? pick(Shape{Limits::min(), Limits::max(), kMaxElements, -kMaxElements, -3, 7})
                          : pick(Shape{-1, 0, 1, 1, 1, 2, 2, 3});
  }

  Value* operand(Graph& graph, DType dtype) {
    Shape shape(!graph.inputs().empty() && below(2) == 0 ? below(3) : rank_);
    for (int64_t& dim : shape) dim = below(4) == 0 ? below(5) : usual_dim_;
    Tensor tensor({dtype, shape});
    for (int64_t n = 0; n < tensor.size(); ++n) tensor.set(n, Scalar::from_int(integer()));
    Value* value = graph.add_input("x", ValueType::of(tensor.type()));
    value->known = tensor;
    return value;
  }

  Attribute attribute(const AttributeParameter& parameter) {
    Shape list(below(rank_ + 1));
    if (below(2) == 0) list.resize(std::max(0, rank_ - 2) * (parameter.name == "pads" ? 2 : 1));
    std::ranges::generate(list, [&] { return integer(); });
    if (parameter.type == AttributeType::I64s || parameter.type == AttributeType::F32s) return list;
    if (parameter.type == AttributeType::Strings) return std::vector<std::string>(list.size(), "Elu");
    if (parameter.type == AttributeType::DType) return pick(kDTypes);
    if (parameter.type == AttributeType::Tensor) return Tensor::of_ints(list);
    if (parameter.type != AttributeType::String) return integer();
    return pick(std::vector<std::string>{"",           "Add",       "Softmax",    "LEFT",     "SAME_LOWER",
                                         "VALID",      "reflect",   "wrap",       "cubic",    "linear",
                                         "max",        "none",      "reflection", "circular", "tf_crop_and_resize",
                                         "not_larger", "...i,i...", "ii->i",      "ab,bc,c",  "mean",
                                         "CRD",        "gguf:q4_0"});
  }

  std::mt19937 random_;
  int rank_;
  int64_t usual_dim_;
};

bool is_quick(const Node& node) {
  if (const auto* call = node.as<Call>()) {
    return std::ranges::all_of(call->definition->nodes(), [](const Node* part) { return is_quick(*part); });
  }
  if (node.has_side_effect()) return false;
  const auto* statement = node.as<Statement>();
  const int64_t steps = statement ? element_count(statement->reduced).high() : 1;
  return node.outputs.empty() || node.outputs[0]->type.size().high() * steps <= kMostSteps;
}

struct Outcome {
  std::optional<std::vector<Tensor>> results;  // Unless the op refused, or would take long.
  std::string fault;                           // The message of an internal error.
};

// Turns the operands into data, each of whose dims is ranged if it has the length that most have. Integers that follow
// the first operand stay known, since they may be axes.
void make_ranged(const Graph& graph, int64_t length) {
  const Dim size = Dim::named("n", {0, 5});
  for (Value* input : graph.inputs()) {
    if (input->position > 0 && !is_float(input->dtype())) continue;
    input->known.reset();
    std::ranges::replace(input->type.shape, Dim(length), size);
  }
}

Outcome outcome_of(const std::shared_ptr<const Op>& op, int seed, bool is_ranged) {
  Graph graph;
  Builder builder(graph);
  builder.random_source = [&] { return builder.constant(Tensor::of_ints({seed, 0}, DType::U64)); };
  Drawer drawer(seed);
  const Request request = drawer.request(op, graph);
  std::vector<Tensor> inputs;
  for (Value* input : graph.inputs()) inputs.push_back(builder.contents(input));
  if (is_ranged) make_ranged(graph, drawer.usual_dim());
  try {
    const Node* node = builder.call(request);
    verify(*node->as<Call>()->definition);
    for (Value* output : node->outputs) graph.add_output(output->name, output);
    if (is_quick(*node)) return {evaluate(graph, inputs)};
  } catch (const Error& error) {
    if (dynamic_cast<const InternalError*>(&error) == nullptr) return {};
    const std::string fault = fmt::format(
        "{}({}) {}: {}", op->name, join(graph.inputs(), ", ", [](const Value* x) { return to_string(x->type); }),
        join(request.attributes, " ", [](const NamedAttribute& a) { return a.name + "=" + to_string(a.value); }),
        error.message);
    return {.fault = fault};
  }
  return {};
}

// A sum of one term is that term if its length is fixed, and else 0 plus that term, so the bits of 0 and NaN may
// differ.
bool are_equal(const Tensor& a, const Tensor& b) {
  if (a.type() != b.type() || !is_float(a.type().dtype)) return a == b;
  const auto equal = [](double x, double y) { return x == y || (std::isnan(x) && std::isnan(y)); };
  return std::ranges::equal(a.floats(), b.floats(), equal);
}

TEST_CASE("no operands or attributes break a built-in op") {
  for (const auto& [name, op] : Registry::builtins().all()) {
    std::string fault;
    for (int seed = 0; seed < kTrials && fault.empty(); ++seed) fault = outcome_of(op, seed, false).fault;
    CHECK(fault == "");
  }
}

TEST_CASE("a built-in op gives the same results with ranged dims as with fixed ones") {
  int compared = 0;
  for (const auto& [name, op] : Registry::builtins().all()) {
    std::string fault;
    for (int seed = 0; seed < kTrials && fault.empty(); ++seed) {
      const Outcome fixed = outcome_of(op, seed, false);
      if (!fixed.results) continue;
      const Outcome ranged = outcome_of(op, seed, true);
      fault = ranged.fault;
      if (!ranged.results) continue;
      ++compared;
      if (!std::ranges::equal(*fixed.results, *ranged.results, are_equal))
        fault = fmt::format("{} differs with the seed {}", name, seed);
    }
    CHECK(fault == "");
  }
  CHECK(compared > kTrials);
}

}  // namespace
}  // namespace heddle
