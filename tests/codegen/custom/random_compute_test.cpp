// Random `compute` ops, from fixed seeds. Every value is a small multiple of a power of two, so that sums are exact in
// any order, and a comparison or an argmax has the same outcome on every device.
#include <algorithm>
#include <random>

#include <doctest/doctest.h>

#include "runtime/support/text.h"
#include "tests/codegen/harness.h"
#include "tests/codegen/ranged.h"
#include "tests/codegen/seeds.h"

namespace heddle::testing {
namespace {

// A length as an input's type and a statement spell it, and the most that it can be.
struct Extent {
  std::string declared, text;
  int64_t most;
  bool may_be_empty = false;
  bool operator==(const Extent&) const = default;
};

struct Index {
  std::string name;
  Extent extent;
};

class Generator {
 public:
  explicit Generator(uint32_t seed) : random_(seed) {}

  // From here on, half of the extents are the ranged dims of the first input.
  Ranges choose_ranges() {
    Ranges ranges;
    for (const std::string name : {"a", "b"}) {
      ranges[name] = {below(3) == 0 ? 0 : 1, pick({3, 7, 16, 33})};
      ranged_.push_back({name, fmt::format("dim(x0, {})", ranged_.size()), ranges[name].high, ranges[name].low == 0});
    }
    return ranges;
  }

  std::string graph() {
    std::vector<std::string> inputs, statements, outputs;
    for (int n = 0; n < 3; ++n) {
      const DType dtype = pick({DType::F32, DType::F32, DType::F16, DType::BF16, DType::F64, DType::I32, DType::I8});
      std::vector<Extent> shape = n == 0 ? ranged_ : std::vector<Extent>();
      for (int axis = shape.empty() ? below(4) : 0; axis > 0; --axis) shape.push_back(extent());
      tensors_.push_back({fmt::format("x{}", n), shape});
      inputs.push_back(fmt::format("x{}: {}[{}]", n, name_of(dtype),
                                   join(shape, ",", [](const Extent& each) { return each.declared; })));
    }
    for (int n = below(3); n >= 0; --n) {
      statements.push_back(statement(fmt::format("t{}", n)));
      if (n == 0 || below(3) == 0) outputs.push_back(tensors_.back().name);
    }
    return compute_graph(inputs, statements, outputs);
  }

 private:
  struct Known {
    std::string name;
    std::vector<Extent> shape;
  };

  int below(size_t limit) { return static_cast<int>(random_() % limit); }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  Extent extent() {
    if (!ranged_.empty() && below(2) == 0) return ranged_[below(ranged_.size())];
    const int length = pick({1, 2, 3, 4, 7, 7, 16, 16, 33});
    return {std::to_string(length), std::to_string(length), length};
  }

  std::string declare() {
    indices_.push_back({fmt::format("i{}", indices_.size()), extent()});
    return fmt::format("{} < {}", indices_.back().name, indices_.back().extent.text);
  }

  int64_t points() const {
    int64_t count = 1;
    for (const Index& index : indices_) count *= index.extent.most;
    return count;
  }

  std::string statement(const std::string& name) {
    std::vector<std::string> declared;
    std::vector<Extent> shape;
    for (int axis = pick({0, 1, 2, 2, 3}); axis > 0 && points() < 200; --axis) {
      declared.push_back(declare());
      shape.push_back(indices_.back().extent);
    }
    const std::string text = fmt::format("{}[{}] = {}", name, join(declared, ", "), tamed(value(4)));
    indices_.clear();
    tensors_.push_back({name, shape});
    return text;
  }

  // To a multiple of a half from -4 to 4.
  static std::string tamed(const std::string& value) { return fmt::format("(floor({} * 2) % 17 - 8) / 2", value); }
  std::string any_index() { return indices_.empty() ? "0" : indices_[below(indices_.size())].name; }

  std::string subscript(const Extent& extent, int depth, std::vector<std::string>& guards) {
    const auto fits = std::ranges::find(indices_.rbegin(), indices_.rend(), extent, &Index::extent);
    if (fits != indices_.rend() && below(4) > 0)
      return below(5) > 0 ? fits->name : fmt::format("{} - 1 - {}", extent.text, fits->name);
    std::string loose = any_index();
    loose += pick({" + 1", " - 2", " * 2", " // 3", ""});
    if (below(3) == 0) loose += " + " + any_index();
    if (depth > 0 && below(4) == 0) loose = "i64(" + element(0) + ")";
    if (below(2) == 0) return fmt::format("({}) % {}", loose, extent.text);
    guards.push_back(fmt::format("0 <= {} < {}", loose, extent.text));
    return loose;
  }

  std::string element(int depth) {
    const Known tensor = tensors_[below(tensors_.size())];
    std::vector<std::string> guards, subscripts;
    for (const Extent& extent : tensor.shape) subscripts.push_back(subscript(extent, depth, guards));
    const std::string read = fmt::format("{}[{}]", tensor.name, join(subscripts, ", "));
    return guards.empty() ? read : fmt::format("select({}, {}, 1)", join(guards, " and "), read);
  }

  std::string reduction(int depth) {
    std::string reducer = pick({"sum", "sum", "sum", "max", "min", "argmax", "argmin"});
    const size_t outer = indices_.size();
    std::string declared = declare();
    // The argmax of nothing is an error, which a fixed graph escapes where it folds a select away.
    if (reducer.starts_with("arg") && indices_.back().extent.may_be_empty) reducer.erase(0, 3);
    if (!reducer.starts_with("arg") && points() < 500 && below(3) == 0) declared += ", " + declare();
    std::string body = depth > 1 && below(2) == 0 ? tamed(value(depth - 1)) : element(1);
    if (below(2) == 0) body += " * " + element(0);
    indices_.resize(outer);
    return fmt::format("{}({}: {})", reducer, declared, body);
  }

  std::string value(int depth) {
    if (depth == 0) return below(6) > 0 ? element(1) : any_index();
    const int kind = below(9);
    if (kind < 3 && points() < 1000) return reduction(depth);
    const std::string a = value(depth - 1);
    if (kind == 3) return fmt::format("{}({})", pick({"abs", "-", "round", "ceil", "i32", "f16", "f64"}), a);
    const std::string b = value(below(depth));
    if (kind == 4) return fmt::format("{}({}, {})", pick({"min", "max"}), a, b);
    if (kind == 5) return fmt::format("({} * {})", tamed(a), b);
    if (kind != 6) return fmt::format("({} {} {})", a, pick({"+", "-", "+", "<", "=="}), b);
    const std::string condition = below(2) == 0 ? any_index() + " % 2" : element(0) + " > 0";
    return fmt::format("select({}, {}, {})", condition, a, b);
  }

  std::mt19937 random_;
  std::vector<Extent> ranged_;
  std::vector<Known> tensors_;
  std::vector<Index> indices_;
};

TEST_CASE("compute: cpu and emu agree with ref on random ops") {
  for (const int64_t seed : seeds(60)) {
    const std::string graph = Generator(seed).graph();
    Trial trial{.inputs = coarse_inputs(graph, {}, seed), .tolerance = Tolerance{0, 0}};
    INFO("seed ", seed, ": ", graph);
    for (const char* device : {"cpu", "emu"}) {
      trial.device = device;
      CHECK_NOTHROW(check_against_ref(graph, trial));
    }
  }
}

void check_ranged_ops(const std::string& device, int64_t count) {
  for (const int64_t seed : seeds(count)) {
    Generator generator(seed);
    const Ranges ranges = generator.choose_ranges();
    const std::string graph = generator.graph();
    INFO("seed ", seed, ": ", graph);
    CHECK(difference_over_range(graph, ranges, {.device = device, .tolerance = Tolerance{0, 0}}, seed) == "");
  }
}

TEST_CASE("compute: random ranged ops on the CPU agree with the evaluator") { check_ranged_ops("cpu", 50); }
TEST_CASE("compute: random ranged ops on the emulator agree with the evaluator") { check_ranged_ops("emu", 20); }

}  // namespace
}  // namespace heddle::testing
