// The dims that ops give for operands that are sizes or data, and the ops whose lengths always depend on data.
#include <string>
#include <utility>
#include <vector>

#include <doctest/doctest.h>

#include "compiler/builder/builder.h"
#include "compiler/eval/evaluator.h"
#include "compiler/ir/verifier.h"
#include "compiler/ops/control/loops.h"
#include "compiler/ops/registry.h"

namespace heddle {
namespace {

using Integers = std::vector<int64_t>;

Tensor ints(const Integers& values) { return Tensor::of_ints(values); }
Tensor scalar(int64_t value) { return Tensor::of(Scalar::from_int(value)); }

Tensor floats(const Shape& shape, const std::vector<double>& values) {
  return {TensorType{DType::F32, shape}, Tensor::of_floats(values).bytes()};
}

struct Sketch {
  Graph graph;
  Builder builder{graph};

  Value* input(Dims shape, DType dtype = DType::F32) { return graph.add_input("x", {dtype, std::move(shape)}); }
  Value* op(std::string_view name, std::vector<Operand> operands, std::vector<NamedAttribute> attributes = {}) {
    return call_builtin(builder, name, std::move(operands), std::move(attributes));
  }
  std::vector<Tensor> run(const Values& outputs, const std::vector<Tensor>& inputs) {
    for (Value* output : outputs) graph.add_output("y", output);
    verify(graph);
    return evaluate(graph, inputs);
  }
};

TEST_CASE("lengths: operands that are sizes give plain dims, and measure nothing") {
  Sketch s;
  const Dim n = Dim::named("n", {1, 500});
  Value *x = s.input({n, 6}), *length = s.op("Shape", {x}, {{"end", int64_t{1}}});
  CHECK(s.op("Reshape", {x, ints({0, -1, 2})})->shape() == Dims{n, 3, 2});
  CHECK(s.op("Slice", {x, ints({1}), ints({INT64_MAX})})->shape() == Dims{n - 1, 6});
  CHECK(s.op("Slice", {x, ints({-1}), ints({-INT64_MAX}), ints({0}), ints({-1})})->shape() == Dims{n, 6});
  CHECK(s.op("Slice", {x, ints({-3}), ints({INT64_MAX})})->shape()[0].high() == 3);
  CHECK(s.op("Tile", {s.input({2}), length})->shape() == Dims{2 * n});
  Value* real_length = s.op("Cast", {length}, {{"to", DType::F32}});
  CHECK(s.op("Range", {floats({}, {0}), real_length, floats({}, {1})})->shape() == Dims{n});
  Value* samples = s.op("Resize", {x, {}, floats({2}, {300, 1})});
  CHECK(samples->shape() == Dims{300 * n, 6});
  CHECK(s.op("Resize", {samples, {}, floats({2}, {1.0 / 300, 1})})->shape() == Dims{n, 6});
  CHECK(s.graph.defined_sizes().empty());
  CHECK(s.graph.requirements().empty());
}

TEST_CASE("lengths: a slice that moves with data keeps its length only if no bound can be clamped") {
  Sketch s;
  Value* start = s.op("Clip", {s.input({1}, DType::I64), scalar(0), scalar(6)});
  Value* end = s.op("Add", {start, scalar(4)});
  CHECK(s.op("Slice", {s.input({10}), start, end})->shape() == Dims{4});
  CHECK(!s.op("Slice", {s.input({9}), start, end})->type.is_fixed());
}

TEST_CASE("lengths: a shape that is data may copy and infer") {
  Sketch s;
  Value* y = s.op("Reshape", {s.input({2, 3}), s.input({3}, DType::I64)});
  CHECK(s.run({y}, {floats({2, 3}, {1, 2, 3, 4, 5, 6}), ints({0, 1, -1})})[0].shape() == Shape{2, 1, 3});
}

TEST_CASE("lengths: NonZero and Compress may find some or none") {
  Sketch s;
  Value* x = s.input({2, 2});
  Value* kept = s.op("Compress", {x, s.input({3}, DType::Bool)});
  const std::vector<Tensor> some =
      s.run({s.op("NonZero", {x}), kept}, {floats({2, 2}, {7, 0, 8, 9}), Tensor::of_ints({1, 0, 1}, DType::Bool)});
  CHECK(some[0].ints() == Integers{0, 1, 1, 0, 0, 1});
  CHECK(some[1].floats() == std::vector<double>{7, 8});
  const std::vector<Tensor> none = s.run({}, {floats({2, 2}, {0, 0, 0, 0}), Tensor::of_ints({0, 0, 0}, DType::Bool)});
  CHECK(none[0].shape() == Shape{2, 0});
  CHECK(none[1].shape() == Shape{0});
  CHECK(s.op("NonZero", {ints({0, 3, 4})})->shape() == Dims{1, 2});
}

TEST_CASE("lengths: Unique orders rows as a dictionary does, or as they first appear") {
  const auto unique_rows = [](int64_t sorted) {
    Sketch s;
    const Node* node = s.builder.call({Registry::builtins().get("Unique"),
                                       {s.input({4, 2})},
                                       {{"axis", int64_t{0}}, {"sorted", sorted}},
                                       {"y", "indices", "inverse", "counts"}});
    std::vector<Integers> lists;
    for (const Tensor& each :
         s.run({node->outputs.begin() + 1, node->outputs.end()}, {floats({4, 2}, {2, 0, 1, 5, 2, 0, 1, 4})})) {
      lists.push_back(each.ints());
    }
    return lists;
  };
  CHECK(unique_rows(1) == std::vector<Integers>{{3, 1, 0}, {2, 1, 2, 0}, {1, 1, 2}});
  CHECK(unique_rows(0) == std::vector<Integers>{{0, 1, 3}, {0, 1, 0, 2}, {2, 1, 1}});
}

// Boxes 0 and 1 overlap by 9/11, as do 1 and 2. Boxes 0 and 2 overlap by 8/12, which is under the threshold.
TEST_CASE("lengths: a box that was dropped suppresses no other") {
  Sketch s;
  Value* y = s.op("NonMaxSuppression",
                  {s.input({1, 4, 4}), s.input({1, 2, 4}), scalar(3), floats({}, {0.7}), floats({}, {0.2})});
  const Tensor boxes = floats({1, 4, 4}, {0, 0, 1, 10, 0, 1, 1, 11, 0, 2, 1, 12, 5, 5, 6, 6});
  const Tensor scores = floats({1, 2, 4}, {0.9, 0.8, 0.7, 0.1, 0.3, 0.9, 0.3, 0.5});
  CHECK(s.run({y}, {boxes, scores})[0].ints() == Integers{0, 0, 0, 0, 0, 2, 0, 1, 1, 0, 1, 3});
  CHECK(s.run({}, {boxes, floats({1, 2, 4}, std::vector<double>(8))})[0].shape() == Shape{0, 3});
}

}  // namespace
}  // namespace heddle
