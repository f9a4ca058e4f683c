// Random `compute` ops, from fixed seeds. Every value is a small multiple of a power of two, so that sums are exact in
// any order, and a comparison or an argmax has the same outcome on every device.
#include <algorithm>
#include <random>

#include <doctest/doctest.h>

#include "runtime/support/text.h"
#include "tests/codegen/harness.h"

namespace heddle::testing {
namespace {

struct Index {
  std::string name;
  int64_t extent;
};

class Generator {
 public:
  explicit Generator(uint32_t seed) : random_(seed) {}

  std::string graph(Trial& trial) {
    std::vector<std::string> inputs, statements, outputs;
    for (int n = 0; n < 3; ++n) {
      TensorType type{pick({DType::F32, DType::F32, DType::F16, DType::BF16, DType::F64, DType::I32, DType::I8})};
      for (int axis = below(4); axis > 0; --axis) type.shape.push_back(extent());
      Tensor tensor(type);
      for (int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, Scalar::from_float((below(17) - 8) / 2.0));
      trial.inputs.push_back({fmt::format("x{}", n), tensor});
      tensors_.push_back({fmt::format("x{}", n), type.shape});
      inputs.push_back(fmt::format("x{}: {}", n, to_string(type)));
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
    Shape shape;
  };

  int below(size_t limit) { return static_cast<int>(random_() % limit); }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  int64_t extent() { return pick({1, 2, 3, 4, 7, 7, 16, 16, 33}); }

  std::string declare() {
    indices_.push_back({fmt::format("i{}", indices_.size()), extent()});
    return fmt::format("{} < {}", indices_.back().name, indices_.back().extent);
  }

  int64_t points() const {
    int64_t count = 1;
    for (const Index& index : indices_) count *= index.extent;
    return count;
  }

  std::string statement(const std::string& name) {
    std::vector<std::string> declared;
    Shape shape;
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

  std::string subscript(int64_t extent, int depth, std::vector<std::string>& guards) {
    const auto fits = std::ranges::find(indices_.rbegin(), indices_.rend(), extent, &Index::extent);
    if (fits != indices_.rend() && below(4) > 0)
      return below(5) > 0 ? fits->name : fmt::format("{} - {}", extent - 1, fits->name);
    std::string loose = any_index();
    loose += pick({" + 1", " - 2", " * 2", " // 3", ""});
    if (below(3) == 0) loose += " + " + any_index();
    if (depth > 0 && below(4) == 0) loose = "i64(" + element(0) + ")";
    if (below(2) == 0) return fmt::format("({}) % {}", loose, extent);
    guards.push_back(fmt::format("0 <= {} < {}", loose, extent));
    return loose;
  }

  std::string element(int depth) {
    const Known tensor = tensors_[below(tensors_.size())];
    std::vector<std::string> guards, subscripts;
    for (const int64_t extent : tensor.shape) subscripts.push_back(subscript(extent, depth, guards));
    const std::string read = fmt::format("{}[{}]", tensor.name, join(subscripts, ", "));
    return guards.empty() ? read : fmt::format("select({}, {}, 1)", join(guards, " and "), read);
  }

  std::string reduction(int depth) {
    const std::string reducer = pick({"sum", "sum", "sum", "max", "min", "argmax", "argmin"});
    const size_t outer = indices_.size();
    std::string declared = declare();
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
  std::vector<Known> tensors_;
  std::vector<Index> indices_;
};

TEST_CASE("compute: cpu and emu agree with ref on random ops") {
  const char* wanted = std::getenv("HEDDLE_TEST_SEEDS");
  for (uint32_t seed = 0, count = wanted ? std::stoul(wanted) : 60; seed < count; ++seed) {
    Trial trial{.tolerance = Tolerance{0, 0}};
    const std::string graph = Generator(seed).graph(trial);
    INFO("seed ", seed, ": ", graph);
    for (const char* device : {"cpu", "emu"}) {
      trial.device = device;
      CHECK_NOTHROW(check_against_ref(graph, trial));
    }
  }
}

}  // namespace
}  // namespace heddle::testing
