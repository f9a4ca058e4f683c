// Random graphs whose inputs have ranged dims, with the shape arithmetic that exporters write.
#include <algorithm>
#include <numeric>
#include <random>

#include <doctest/doctest.h>

#include "codegen/selector/selector.h"
#include "compiler/builder/builder.h"
#include "compiler/terms/sizes.h"
#include "runtime/support/text.h"
#include "tests/codegen/cpu_targets.h"
#include "tests/codegen/ranged.h"
#include "tests/codegen/seeds.h"

namespace heddle::testing {
namespace {

// A float value of the graph.
struct Made {
  std::string name;  // Quoted.
  Dims shape;
  bool is_exact = true;  // Every device gives the same bits, so its elements may be compared.
};

class RangedGenerator {
 public:
  explicit RangedGenerator(uint64_t seed) : random_(seed), dtype_(pick(4) == 0 ? "f16" : "f32") {
    std::vector<std::string> dims;
    int64_t capacity = 1;
    for (int axis = one_of({1, 2, 2, 3, 3, 3, 4, 4}); axis > 0; --axis) {
      const int64_t length = one_of({2, 3, 4, 5, 8, 8, 9, 16, 17, 32, 40, 70, 130});
      const int64_t most = std::clamp<int64_t>(kLargest / 3 / capacity, 1, length);
      const bool is_ranged = most > 1 && (pick(2) == 0 || (axis == 1 && ranges.empty()));
      dims.push_back(is_ranged ? new_range(most) : std::to_string(most));
      capacity *= most;
    }
    const std::string x = input(dims);
    values_.push_back({x, *shape_of(x)});
    for (int tries = 0, wanted = 2 + pick(8); tries < 40 && std::ssize(values_) <= wanted; ++tries) add();
  }

  std::string json() {
    std::vector<std::string> outputs;
    for (const Made& value : values_) {
      if (&value == &values_.back() || pick(6) == 0) outputs.push_back(value.name);
    }
    return json_of(outputs);
  }

  Ranges ranges;

 private:
  static constexpr int64_t kLargest = 9000;

  int pick(int64_t count) { return count > 0 ? static_cast<int>(random_() % count) : 0; }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[pick(std::ssize(choices))];
  }

  std::string new_range(int64_t high) {
    std::string name(1, static_cast<char>('a' + ranges.size()));
    ranges[name] = {pick(3) == 0 ? 0 : 1, high, pick(3) == 0 ? std::optional<int64_t>(1 + pick(high)) : std::nullopt};
    return name;
  }

  std::string input(const std::vector<std::string>& dims, bool is_constant = false) {
    const std::string name = fmt::format("\"{}x{}\"", is_constant ? "const " : "", inputs_.size());
    inputs_.push_back(fmt::format(R"({}: "{}[{}]")", name, dtype_, join(dims, ",")));
    return name;
  }

  std::string weights(const Shape& shape) {
    std::vector<std::string> dims;
    for (const int64_t dim : shape) dims.push_back(std::to_string(dim));
    return input(dims, true);
  }

  // An input of this shape, with 1 in place of each dim that has no name.
  std::string input_like(const Dims& shape) {
    std::vector<std::string> dims;
    for (const Dim dim : shape)
      dims.push_back(dim.is_fixed() || ranges.contains(to_string(dim)) ? to_string(dim) : "1");
    return input(dims);
  }

  std::string node(std::string_view op, const std::vector<std::string>& inputs, std::string_view attributes = "") {
    const std::string name = fmt::format("\"v{}\"", nodes_.size());
    nodes_.push_back(fmt::format(R"({{"op": "{}", "inputs": [{}], "attrs": {{{}}}, "outputs": [{}]}})", op,
                                 join(inputs, ", "), attributes, name));
    return name;
  }

  static std::string on_axis(int axis) { return fmt::format(R"("axis": {})", axis); }
  static std::string list(int64_t number) { return fmt::format("[{}]", number); }
  std::string length_of(const Made& x, int axis) { return node("Gather", {node("Shape", {x.name}), list(axis)}); }
  std::string as_float(const std::string& name) { return node("Cast", {name}, fmt::format(R"("to": "{}")", dtype_)); }

  std::string json_of(const std::vector<std::string>& outputs) const {
    return fmt::format("{{\"inputs\": {{{}}},\n \"nodes\": [\n  {}],\n \"outputs\": [{}]}}\n", join(inputs_, ", "),
                       join(nodes_, ",\n  "), join(outputs, ", "));
  }

  // Nothing if the graph is ill-typed or too large, or needs two dims to be equal, which few of its sizes would be.
  std::optional<Dims> shape_of(const std::string& name) const {
    try {
      const Compilation typed = compile(json_of({name}), {}, request_with(ranges));
      const auto is_equality = [](const Requirement& each) { return each.condition.is(ScalarOp::Eq); };
      const Dims& shape = typed.graph().outputs()[0].value->shape();
      const bool fits = element_count(shape).high() <= kLargest && shape.size() <= 5;
      return fits && std::ranges::none_of(typed.graph().requirements(), is_equality) ? std::optional(shape)
                                                                                     : std::nullopt;
    } catch (const InputError&) {
      return std::nullopt;
    }
  }

  void add() {
    const auto before = std::tuple(inputs_, nodes_, ranges);
    Made x = values_[pick(3) == 0 ? pick(std::ssize(values_)) : values_.size() - 1];
    const int kind = x.shape.empty() ? 0 : pick(12);
    x.name = kind < 3 ? map(x) : kind < 7 ? view(x) : kind < 9 ? reduction(x) : kind < 11 ? product(x) : window(x);
    if (const std::optional<Dims> shape = shape_of(x.name)) {
      values_.push_back({x.name, *shape, x.is_exact});
    } else {
      std::tie(inputs_, nodes_, ranges) = before;
    }
  }

  // These give the result's name, and say in `x` whether it is exact.
  std::string map(Made& x) {
    const Made& other = values_[pick(std::ssize(values_))];
    const bool pairs = pick(2) == 0 && broadcast(x.shape, other.shape);
    const auto partner = [&] {
      x.is_exact = x.is_exact && (!pairs || other.is_exact);
      return pairs ? other.name : input_like(Dims(x.shape.begin() + pick(std::ssize(x.shape) + 1), x.shape.end()));
    };
    switch (pick(6)) {
      case 0: return node(one_of({"Neg", "Abs", "Relu"}), {x.name});
      case 1: x.is_exact = false; return node(one_of({"Tanh", "Sigmoid"}), {x.name});
      case 2: return node("Where", {node("Less", {input_like(x.shape), "0"}), x.name, partner()});
      case 3: {
        if (x.shape.empty()) return node("Neg", {x.name});
        const std::string last = node("Squeeze", {length_of(x, -1)});
        return node("Add", {x.name, as_float(node("Mod", {node("Range", {"0", last, "1"}), "5"}))});
      }
      default: return node(one_of({"Add", "Sub", "Max"}), {x.name, partner()});
    }
  }

  std::string view(Made& x) {
    const int rank = static_cast<int>(x.shape.size()), axis = pick(rank);
    switch (pick(13)) {
      case 0:
      case 1: {
        Shape order(rank);
        std::iota(order.begin(), order.end(), 0);
        for (int i = 1; i < rank; ++i) std::swap(order[i], order[pick(i + 1)]);
        return node("Transpose", {x.name}, R"("perm": )" + to_string(order));
      }
      case 2: return node("Flatten", {x.name}, on_axis(axis));
      case 3:
      case 4: return reshape(x);
      case 5:
        return node("Slice", {x.name, list(one_of({0, 1, 2, -1, -3})), list(one_of<int64_t>({INT64_MAX, 4, -1, -999})),
                              list(axis), list(one_of({1, 1, 2, -1}))});
      case 6: {
        const std::string half = node("Div", {length_of(x, axis), "[2]"});
        return pick(2) == 0 ? node("Slice", {x.name, "[0]", half, list(axis)})
                            : node("Slice", {x.name, half, list(INT64_MAX), list(axis)});
      }
      case 7: {
        Dims shape = x.shape;
        if (ranges.size() < 3) {
          const std::string name = new_range(one_of({3, 8, 20}));
          shape[axis] = Dim::named(name, ranges[name]);
        }
        const std::string pieces = pick(2) == 0 ? input_like(shape) + ", " + x.name : x.name + ", " + x.name;
        return node("Concat", {"[" + pieces + "]"}, on_axis(axis));
      }
      case 8: return node("Gather", {x.name, one_of({"-1", "[0, -1]", "[[0], [0]]"})}, on_axis(axis));
      case 9:
        return node("Pad", {x.name, fmt::format("[{}, {}]", pick(4) - 1, pick(4)), "null", list(axis)},
                    fmt::format(R"("mode": "{}")", one_of({"constant", "constant", "edge", "reflect", "wrap"})));
      case 10:
        return node(
            "Expand",
            {x.name,
             node("Concat", {fmt::format("[{}, {}]", length_of(values_[0], 0), node("Shape", {x.name}))}, on_axis(0))});
      case 11: {
        if (!x.is_exact) return node("Unsqueeze", {x.name, list(axis)});
        return as_float(node("Mod", {node("NonZero", {node("Relu", {x.name})}), "7"}));
      }
      default: {
        const std::string flags = node("Less", {input_like({x.shape[axis]}), "1"});
        return node("Compress", {x.name, flags}, on_axis(axis));
      }
    }
  }

  // Joins two axes or splits one, and names the others by their lengths.
  std::string reshape(const Made& x) {
    const int rank = static_cast<int>(x.shape.size()), at = pick(rank);
    std::vector<std::string> lengths;
    for (int axis = 0; axis < rank; ++axis) {
      const std::string length = length_of(x, axis);
      if (axis == at && is_multiple(x.shape[axis], 2) && pick(2) == 0) {
        lengths.insert(lengths.end(), {node("Div", {length, "[2]"}), node("Constant", {}, R"("value_ints": [2])")});
      } else if (axis == at && axis + 1 < rank) {
        lengths.push_back(node("Mul", {length, length_of(x, ++axis)}));
      } else {
        lengths.push_back(length);
      }
    }
    if (pick(4) == 0) std::swap(lengths.front(), lengths.back());
    return node("Reshape", {x.name, node("Concat", {"[" + join(lengths, ", ") + "]"}, on_axis(0))},
                R"("allowzero": 1)");
  }

  std::string reduction(Made& x) {
    const int rank = static_cast<int>(x.shape.size()), axis = pick(2) == 0 ? pick(rank) : rank - 1;
    const std::string axes = axis > 0 && pick(4) == 0 ? fmt::format("[{}, {}]", pick(axis), axis) : list(axis);
    const std::string keep = fmt::format(R"("keepdims": {})", pick(4) > 0 ? 1 : 0);
    const int kind = pick(7);
    if (kind == 0) return node("Max", {node("ReduceMax", {x.name, axes}, keep), "-9"});
    if (kind == 1 && x.is_exact) return as_float(node("Mod", {node("ArgMax", {x.name}, on_axis(axis)), "7"}));
    x.is_exact = false;
    if (kind == 2) return node("Softmax", {node("Tanh", {x.name})}, on_axis(axis));
    if (kind == 3) return node("Div", {node("CumSum", {x.name, std::to_string(axis)}), "8"});
    if (kind == 4) return node("Sub", {x.name, node("ReduceMean", {x.name, axes})});
    return node("Div", {node("ReduceSum", {x.name, axes}, keep), "8"});
  }

  std::string product(Made& x) {
    x.is_exact = false;
    const int rank = static_cast<int>(x.shape.size());
    const std::string small = node("Div", {x.name, "8"});
    const Dim k = x.shape.back();
    const int64_t n = one_of({1, 3, 8, 16, 24, 64, 70});
    if (rank < 2 || pick(2) == 0)
      return node("MatMul", {small, k.is_fixed() && pick(4) > 0 ? weights({k.fixed(), n}) : input_like({k, n})});
    Shape order(rank);
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[rank - 2], order[rank - 1]);
    const std::string keys = pick(2) == 0 ? small : node("Div", {input_like(x.shape), "8"});
    std::string scores = node("MatMul", {small, node("Transpose", {keys}, R"("perm": )" + to_string(order))});
    if (pick(4) == 0) return scores;
    if (pick(2) == 0) {
      const std::string ones = node("Expand", {node("Less", {"0", "1"}), node("Shape", {scores}, R"("start": -2)")});
      scores = node("Where", {node("Trilu", {ones}, R"("upper": 0)"), scores, "-10000"});
    }
    return node("MatMul", {node("Softmax", {scores}), keys});
  }

  std::string window(Made& x) {
    const int spatial = static_cast<int>(x.shape.size()) - 2;
    if (spatial < 1 || spatial > 2) return map(x);
    const int64_t taps = one_of({1, 2, 3, 3, 3}), stride = one_of({1, 1, 2}), channels = x.shape[1].high();
    const auto each = [&](int64_t number, int times = 1) { return to_string(Shape(spatial * times, number)); };
    const std::string settings = fmt::format(R"("kernel_shape": {}, "strides": {}, "pads": {})", each(taps),
                                             each(stride), each(pick(3) > 0 ? taps / 2 : 0, 2));
    const int kind = pick(8);
    if (kind == 0) return node("MaxPool", {x.name}, settings);
    x.is_exact = false;
    if (kind == 1) return node("AveragePool", {x.name}, settings);
    if (kind == 2) {
      const std::string scale = one_of({", 2.0", ", 0.5", ", 1.5"});
      return node("Resize", {x.name, "null", "[1.0, 1.0" + scale + (spatial == 2 ? scale : "") + "]"},
                  fmt::format(R"("mode": "{}")", one_of({"nearest", "linear"})));
    }
    Shape shape = kind == 3 ? Shape{channels, 4} : kind == 4 ? Shape{channels, 1} : Shape{one_of({2, 8, 16}), channels};
    shape.resize(spatial + 2, taps);
    return node(kind == 3 ? "ConvTranspose" : "Conv", {node("Div", {x.name, "8"}), weights(shape)},
                fmt::format(R"({}, "group": {})", settings, kind == 4 ? channels : 1));
  }

  std::mt19937_64 random_;
  std::string dtype_;
  std::vector<std::string> inputs_, nodes_;
  std::vector<Made> values_;
};

// The seeds take the devices in turn.
void check_ranged_graphs(const std::vector<Trial>& devices, int64_t count) {
  for (const int64_t seed : seeds(count)) {
    RangedGenerator generator(seed);
    const std::string json = generator.json();
    const Trial& trial = devices[seed % devices.size()];
    const std::string difference = difference_over_range(json, generator.ranges, trial, seed);
    const std::string flags = join(generator.ranges, " ", [](const auto& dim) {
      const auto& [low, high, usual] = dim.second;
      return fmt::format("--dim {}={}..{}{}", dim.first, low, high, usual ? fmt::format("@{}", *usual) : "");
    });
    CHECK_MESSAGE(difference.empty(), fmt::format("seed {} on {} {}: {}\n{}\n{}", seed, trial.device, trial.schedule,
                                                  difference, flags, json));
  }
}

}  // namespace

TEST_CASE("random ranged graphs on the CPU agree with the evaluator") {
  std::vector<Trial> devices;
  for (const Target& target : cpu_targets()) {
    for (const char* config : {"", "", "", "row-along", "row-across", "tile-copying"})
      devices.push_back({.target = target, .schedule = config});
  }
  check_ranged_graphs(devices, 150);
}

TEST_CASE("random ranged graphs on the emulator agree with the evaluator") {
  std::vector<Trial> devices;
  for (const std::string& config : config_names(parse_target("sm_90a"))) {
    devices.push_back({.device = "emu"});
    devices.push_back({.device = "emu", .schedule = config});
    devices.push_back({.device = "emu:sm_80", .schedule = config});
  }
  check_ranged_graphs(devices, 80);
}

}  // namespace heddle::testing
