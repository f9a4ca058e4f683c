#include "tests/codegen/random_graph.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <random>

#include "compiler/eval/evaluator.h"
#include "compiler/frontend/json/reader.h"
#include "compiler/frontend/module.h"
#include "runtime/support/text.h"

namespace heddle::testing {
namespace {

using enum DType;

std::string name(int id) { return fmt::format("\"v{}\"", id); }

std::vector<bool> needed(const RandomGraph& graph) {
  std::vector<bool> live(graph.values.size());
  for (const int output : graph.outputs) live[output] = true;
  for (size_t id = live.size(); id-- > 0;) {
    for (const int operand : graph.values[id].operands) live[operand] = live[operand] || live[id];
  }
  return live;
}

double magnitude(const Tensor& tensor) {
  double largest = 0;
  for (const double value : tensor.floats())
    largest = std::max(largest, std::isnan(value) ? INFINITY : std::abs(value));
  return largest;
}

double epsilon(DType dtype) {
  return dtype == BF16 ? 0x1p-7 : dtype == F16 ? 0x1p-10 : dtype == F32 ? 0x1p-23 : 0x1p-52;
}

// A node to try. Its operands' errors reach its result `gain` times over, and it adds `ulps` of its own at `scale`.
struct Proposal {
  std::string op;
  std::vector<int> operands;
  std::string literals, attributes;
  double gain = 1, ulps = 0, scale = 0;
  bool jumps = false;  // It is not continuous, so it takes only operands that every device computes alike.
  // Rounding its result is the same as rounding its operands, as when it only moves them or chooses among them.
  bool is_exact = false;
  // If this is set, it is the result's error, whatever the operands' are.
  std::optional<double> error;
};

Proposal exact(Proposal proposal) {
  proposal.is_exact = true;
  return proposal;
}

class Generator {
 public:
  explicit Generator(uint64_t seed) : random_(seed) {}

  RandomGraph run() {
    Shape shape(pick(5));
    for (int64_t& dim : shape) dim = any_dim();
    while (element_count(shape) > kLargest) shape.pop_back();
    const DType usual = one_of({F32, F32, F32, F32, F16, F16, F16, BF16, BF16, BF16, F64, I32, I64, I8, U8, U16, Bool});
    input({pick(10) == 0 ? one_of({I4, U4, I2, F8E4M3, F8E5M2, F4E2M1, F6E2M3}) : usual, shape});
    for (int tries = 0, wanted = 2 + pick(12); tries < 100 && wanted > 0; ++tries) {
      wanted -= (pick(8) == 0 ? add_identity(any_value()) : add(propose())) ? 1 : 0;
    }

    std::vector<bool> used(graph_.values.size());
    for (const RandomValue& value : graph_.values) {
      for (const int operand : value.operands) used[operand] = true;
    }
    for (int id = 0; id < std::ssize(used); ++id) {
      if (std::isinf(graph_.values[id].error)) continue;
      if (used[id] ? pick(graph_.values[id].is_paired ? 2 : 6) == 0 : id == 0 || !graph_.values[id].node.empty())
        graph_.outputs.push_back(id);
    }
    return graph_;
  }

 private:
  static constexpr int64_t kLargest = 6000;

  int pick(int64_t count) { return count > 0 ? static_cast<int>(random_() % count) : 0; }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[pick(std::ssize(choices))];
  }
  int64_t any_dim() { return pick(60) == 0 ? 0 : one_of({1, 2, 2, 3, 4, 4, 5, 6, 7, 8, 8, 12, 16, 17, 32, 33, 70}); }
  const Tensor& tensor(int id) const { return graph_.values[id].expected; }

  // Usually a recent node, so that chains form.
  int any_value() {
    const int count = static_cast<int>(graph_.values.size());
    return pick(3) == 0 ? pick(count) : std::max(0, newest_ - pick(2) * pick(3));
  }

  int input(const TensorType& type, int64_t low = -9, int64_t high = 9) {
    Tensor values(type);
    for (int64_t i = 0; i < type.size(); ++i) {
      values.set(i, is_float(type.dtype) ? Scalar::from_float(pick(4001) / 1000.0 + (type.dtype == F8E8M0 ? 0.1 : -2))
                    : type.dtype == Bool ? Scalar::from_bool(pick(2) == 0)
                                         : Scalar::from_int(low + pick(high - low + 1)));
    }
    graph_.values.push_back({.is_constant = pick(4) == 0 && type.size() < 2000, .expected = values});
    return static_cast<int>(graph_.values.size()) - 1;
  }

  // A value that probably broadcasts with x.
  int partner(int x, DType dtype) {
    for (int tries = 0; tries < 3; ++tries) {
      if (const int other = any_value(); tensor(other).dtype() == dtype && pick(3) > 0) return other;
    }
    Shape shape(tensor(x).shape().begin() + pick(2) * pick(tensor(x).type().rank() + 1), tensor(x).shape().end());
    for (int64_t& dim : shape) dim = pick(4) == 0 ? 1 : dim;
    return input({dtype, shape});
  }

  Proposal propose() {
    const int x = any_value();
    const int kind = pick(10);
    return kind < 4 ? map(x) : kind < 7 ? exact(view(x)) : kind < 9 ? reduction(x) : product(x);
  }

  Proposal map(int x) {
    const DType dtype = tensor(x).dtype();
    switch (pick(12)) {
      case 0: return exact({one_of({"Neg", "Abs", "Relu", "Not"}), {x}});
      case 1: return {one_of({"Tanh", "Sigmoid", "Erf", "Sin"}), {x}, "", "", 1.2, 8, 1};
      case 2: {
        DType to = kDTypes[pick(kDTypes.size())];
        // Few ops take a small type, so too many would leave little arithmetic.
        if (is_small(to)) to = kDTypes[pick(kDTypes.size())];
        const double ulps = graph_.values[x].error > 0 ? 1 : 0;
        return {"Cast", {x}, "", fmt::format(R"("to": "{}")", name_of(to)), 1, ulps, 0, !is_float(to) || is_small(to)};
      }
      case 3: return {.op = one_of({"Less", "Equal", "Div", "And"}), .operands = {x, partner(x, dtype)}, .jumps = true};
      case 4: return exact({"Where", {partner(x, Bool), x, partner(x, dtype)}});
      case 5: return multiplication(x);
      case 6: return exact({one_of({"Max", "Min"}), {x, partner(x, dtype)}});
      case 7: return {.op = one_of({"LessOrEqual", "Equal"}), .operands = {x, any_value()}, .jumps = true};
      case 8: return exact({.op = one_of({"Floor", "Round", "Sign"}), .operands = {x}, .jumps = true});
      default: return {one_of({"Add", "Add", "Sub"}), {x, partner(x, dtype)}};
    }
  }

  Proposal multiplication(int x) {
    const int y = partner(x, tensor(x).dtype());
    return {"Mul", {x, y}, "", "", std::max(magnitude(tensor(x)), magnitude(tensor(y))) + 1};
  }

  Proposal view(int x) {
    const TensorType type = tensor(x).type();
    Shape shape = type.shape;
    const int axis = pick(type.rank());
    const int64_t dim = shape.empty() ? 1 : shape[axis];
    const std::string on_axis = fmt::format(R"("axis": {})", axis);
    switch (pick(9)) {
      case 0:
      case 1:
        std::iota(shape.begin(), shape.end(), 0);
        for (int i = 1; i < type.rank(); ++i) std::swap(shape[i], shape[pick(i + 1)]);
        return {"Transpose", {x}, "", R"("perm": )" + to_string(shape)};
      case 2:
      case 3: return {"Reshape", {x}, to_string(factors(type.size())), R"("allowzero": 1)"};
      case 4:
        return {"Slice",
                {x},
                fmt::format("[{}], [{}], [{}], [{}]", pick(dim + 1) / 2 * one_of({1, 1, -1}), one_of({99, 99, -1, -99}),
                            axis, one_of({1, 1, 2, -1}))};
      case 5:
        if (!shape.empty()) shape[axis] = any_dim();
        return {"Concat", {x, pick(2) == 0 ? any_value() : input({type.dtype, shape})}, "", on_axis};
      case 6:
        return {"Gather", {x, input({one_of({I32, I64}), Shape(pick(3), 1 + pick(4))}, -dim, dim - 1)}, "", on_axis};
      case 7:
        return {"Pad",
                {x},
                fmt::format("[{}, {}], null, [{}]", pick(4) - 1, pick(4), axis),
                fmt::format(R"("mode": "{}")", one_of({"constant", "constant", "edge", "reflect"}))};
      default: shape.insert(shape.begin(), any_dim()); return {"Expand", {x}, to_string(shape)};
    }
  }

  Shape factors(int64_t size) {
    Shape shape;
    for (int tries = pick(8); tries > 0; --tries) {
      if (const int64_t dim = any_dim(); dim > 0 && size % dim == 0 && shape.size() < 3) {
        shape.push_back(dim);
        size /= dim;
      }
    }
    shape.insert(shape.begin() + pick(std::ssize(shape) + 1), size);
    return shape;
  }

  Proposal reduction(int x) {
    const Shape shape = tensor(x).shape();
    const int axis = pick(2) == 0 ? pick(std::ssize(shape)) : std::max(0, static_cast<int>(shape.size()) - 1);
    Shape axes;
    double count = 1;
    for (int each = 0; each < std::ssize(shape); ++each) {
      if (each != axis && pick(4) > 0) continue;
      axes.push_back(each);
      count *= static_cast<double>(shape[each]);
    }
    const std::string keep = fmt::format(R"("keepdims": {})", pick(4) > 0 ? 1 : 0);
    const double largest = magnitude(tensor(x));
    switch (pick(6)) {
      case 0: return exact({one_of({"ReduceMax", "ReduceMin"}), {x}, to_string(axes), keep});
      case 1: return {"ReduceMean", {x}, to_string(axes), keep, 1, 4, largest};
      case 2: return {"Softmax", {x}, "", fmt::format(R"("axis": {})", axis), 2, 16, 1};
      case 3:
        return {one_of({"ArgMax", "ArgMin"}), {x}, "", fmt::format(R"("axis": {}, {})", axis, keep), 1, 0, 0, true};
      default: return {"ReduceSum", {x}, to_string(axes), keep, count, 4, largest * count};
    }
  }

  Proposal product(int x) {
    const TensorType type = tensor(x).type();
    const int64_t k = type.shape.empty() ? 1 : type.shape.back();
    Shape shape = {k, any_dim()};
    if (type.rank() > 2 && pick(2) == 0) shape.insert(shape.begin(), type.shape[type.rank() - 3]);
    const int y = pick(3) == 0 ? any_value() : input({type.dtype, shape});
    const double a = magnitude(tensor(x)), b = magnitude(tensor(y)), steps = static_cast<double>(k);
    return {"MatMul", {x, y}, "", "", steps * (std::max(a, b) + 1), 4, steps * a * b};
  }

  // Adds a test that is true however x is rounded, so long as all its readers see the same bits: that its extreme is
  // one of its elements, that its index finds that element, or that it is at most the larger of itself and another.
  bool add_identity(int x) {
    const auto made = [&](const Proposal& proposal) {
      if (!add(proposal)) return -1;
      graph_.values.back().is_paired = true;
      return static_cast<int>(graph_.values.size()) - 1;
    };
    if (!is_float(tensor(x).dtype())) return false;
    if (graph_.values[x].slack == 0 && add(multiplication(x))) x = newest_;  // So that it has digits to lose.
    if (pick(4) == 0) {
      const int larger = made(exact({"Max", {x, partner(x, tensor(x).dtype())}}));
      return larger >= 0 && add({.op = "LessOrEqual", .operands = {x, larger}, .error = 0});
    }
    const std::string kind = one_of({"Max", "Min"});
    const int axis = pick(tensor(x).type().rank());
    const std::string axes = fmt::format("[{}]", axis), on_axis = fmt::format(R"("axis": {})", axis);
    const int best = made(exact({"Reduce" + kind, {x}, axes}));
    const int is_best = best < 0 ? -1 : made({.op = "Equal", .operands = {x, best}, .error = INFINITY});
    if (is_best < 0) return false;
    if (pick(2) == 0) return add({.op = "ReduceMax", .operands = {is_best}, .literals = axes, .error = 0});
    const int place = made({.op = "Arg" + kind, .operands = {x}, .attributes = on_axis, .error = INFINITY});
    return place >= 0 && add({.op = "GatherElements", .operands = {is_best, place}, .attributes = on_axis, .error = 0});
  }

  // Keeps the node if it is well typed, small, and its result is known closely enough to test.
  bool add(const Proposal& proposal) {
    const int id = static_cast<int>(graph_.values.size());
    RandomValue value{.operands = proposal.operands};
    value.node = fmt::format(R"({{"op": "{}", "inputs": [{}{}{}], "attrs": {{{}}}, "outputs": [{}]}})", proposal.op,
                             join(proposal.operands, ", ", name), proposal.literals.empty() ? "" : ", ",
                             proposal.literals, proposal.attributes, name(id));
    RandomGraph alone{.outputs = {id}};
    for (const RandomValue& each : graph_.values) alone.values.push_back({.expected = each.expected});
    alone.values.push_back(value);
    try {
      const Module module = build_module(parse_document(alone.json()));
      if (module.graph.outputs()[0].value->type.size().fixed() > kLargest) return false;
      std::vector<Tensor> inputs;
      for (const NamedTensor& each : alone.inputs()) inputs.push_back(each.tensor);
      value.expected = evaluate(module.graph, inputs)[0];
    } catch (const InputError&) {
      return false;
    }

    if (proposal.error) {
      value.error = *proposal.error;
    } else if (!bound_error(proposal, value)) {
      return false;
    }
    graph_.values.push_back(value);
    if (std::isfinite(value.error)) newest_ = id;
    return true;
  }

  // False if the error would be too large to test.
  bool bound_error(const Proposal& proposal, RandomValue& value) const {
    const DType dtype = value.expected.dtype();
    double inherited = 0, slack = 0;
    for (const int operand : proposal.operands) {
      inherited += graph_.values[operand].error;
      // Only a reader that gives the same dtype may take a half float unrounded.
      if (tensor(operand).dtype() == dtype) (proposal.is_exact ? slack : inherited) += graph_.values[operand].slack;
    }
    if (std::isinf(inherited) || (proposal.jumps && inherited > 0)) return false;
    if (!is_float(dtype)) return true;

    const double largest = magnitude(value.expected), rounding = epsilon(dtype) * std::max(largest, 0x1p-14);
    value.error = inherited * proposal.gain + proposal.ulps * epsilon(widened(dtype)) * proposal.scale +
                  (inherited > 0 || proposal.ulps > 0 ? rounding : 0);
    value.slack = proposal.is_exact ? slack : is_half(dtype) && proposal.op != "Cast" ? rounding : 0;
    return largest <= 1000 && value.error <= 0.05 * largest;
  }

  std::mt19937_64 random_;
  RandomGraph graph_;
  int newest_ = 0;
};

}  // namespace

std::string RandomGraph::json() const {
  const std::vector<bool> live = needed(*this);
  std::vector<std::string> declared, constants, nodes;
  for (int id = 0; id < std::ssize(values); ++id) {
    const RandomValue& value = values[id];
    if (!live[id]) continue;
    const std::string type = to_string(value.expected.type());
    if (!value.node.empty()) {
      nodes.push_back(value.node);
    } else if (value.is_constant) {
      std::vector<std::string> numbers;
      for (int64_t i = 0; i < value.expected.size(); ++i) numbers.push_back(to_string(value.expected.at(i)));
      constants.push_back(fmt::format(R"({}: {{"type": "{}", "values": [{}]}})", name(id), type, join(numbers, ",")));
    } else {
      declared.push_back(fmt::format(R"({}: "{}")", name(id), type));
    }
  }
  return fmt::format("{{\"inputs\": {{{}}},\n \"constants\": {{{}}},\n \"nodes\": [\n  {}],\n \"outputs\": [{}]}}\n",
                     join(declared, ", "), join(constants, ", "), join(nodes, ",\n  "), join(outputs, ", ", name));
}

std::vector<NamedTensor> RandomGraph::inputs() const {
  const std::vector<bool> live = needed(*this);
  std::vector<NamedTensor> tensors;
  for (int id = 0; id < std::ssize(values); ++id) {
    const RandomValue& value = values[id];
    if (live[id] && value.node.empty() && !value.is_constant)
      tensors.push_back({fmt::format("v{}", id), value.expected});
  }
  return tensors;
}

RandomGraph random_graph(uint64_t seed) { return Generator(seed).run(); }

}  // namespace heddle::testing
