// Random convolutional networks, some with their gradients.
#include <random>

#include <doctest/doctest.h>

#include "tests/codegen/harness.h"
#include "tests/codegen/network.h"
#include "tests/codegen/seeds.h"

namespace heddle::testing {
namespace {

struct Image {
  std::string name;
  Shape shape;
};

class RandomNetwork {
 public:
  explicit RandomNetwork(uint64_t seed) : random_(seed), trains_(seed % 3 == 2) {}

  std::string graph() {
    const Shape shape = {pick({1, 2}), pick({3, 8, 12}), pick({5, 8, 9}), pick({4, 7, 10})};
    images_ = {{net_.input(shape), shape}};
    images_.push_back(conv(images_.back()));
    for (int64_t layers = pick({2, 3, 4}); layers > 0; --layers) images_.push_back(layer(images_.back()));
    std::vector<std::string> outputs = {images_.back().name};
    if (pick({0, 1}) == 1) outputs.push_back(images_[1].name);
    if (trains_) {
      const std::string loss = net_.node("Tanh", {outputs[0]});
      for (const std::string& wanted : {images_[0].name, weights_[0]}) {
        outputs.push_back(net_.node("heddle.Grad", {loss, "[" + wanted + "]"}));
      }
    }
    return net_.graph(outputs);
  }

 private:
  int64_t pick(std::initializer_list<int64_t> choices) { return choices.begin()[random_() % choices.size()]; }

  // The attributes of a window that fits the image, which takes the result's height and width.
  std::string window(Shape& image, Shape& kernel, bool dilates) {
    Shape before, after, strides, dilations;
    for (int64_t& side : std::span(image).last(2)) {
      kernel.push_back(std::min(side, pick({1, 2, 3, 3, 5})));
      dilations.push_back(dilates && 2 * kernel.back() <= side ? pick({1, 1, 2}) : 1);
      strides.push_back(pick({1, 1, 2}));
      for (Shape* pads : {&before, &after}) pads->push_back(std::min(kernel.back() - 1, pick({0, 1, 1, 2})));
      side = (side + before.back() + after.back() - (kernel.back() - 1) * dilations.back() - 1) / strides.back() + 1;
    }
    before.insert(before.end(), after.begin(), after.end());
    return fmt::format(R"("pads": {}, "strides": {}, "dilations": {}, "kernel_shape": {})", to_string(before),
                       to_string(strides), to_string(dilations), to_string(Shape(kernel.end() - 2, kernel.end())));
  }

  Image conv(Image x) {
    const int64_t channels = x.shape[1], groups = pick({1, 1, 1, channels % 2 == 0 ? 2 : 1, channels});
    x.shape[1] = groups == channels ? channels * pick({1, 1, 2}) : pick({2, 8, 10, 16, 24});
    Shape kernel = {x.shape[1], channels / groups};
    const std::string attributes = window(x.shape, kernel, true) + fmt::format(R"(, "group": {})", groups);
    weights_.push_back(net_.weight(kernel, element_count(kernel) / kernel[0], !trains_));
    return {net_.node("Conv", {x.name, weights_.back()}, attributes), x.shape};
  }

  Image pool(Image x) {
    Shape kernel;
    const std::string attributes = window(x.shape, kernel, false);
    return {net_.node(pick({0, 1}) == 0 ? "MaxPool" : "AveragePool", {x.name}, attributes), x.shape};
  }

  Image shuffle(const Image& x) {
    const Shape& shape = x.shape;
    if (shape[1] % 2 != 0) return x;
    const std::string split =
        net_.node("Reshape", {x.name, to_string(Shape{shape[0], 2, shape[1] / 2, shape[2], shape[3]})});
    const std::string swapped = net_.node("Transpose", {split}, R"("perm": [0, 2, 1, 3, 4])");
    return {net_.node("Reshape", {swapped, to_string(shape)}), shape};
  }

  Image layer(Image x) {
    const auto with = [&](const char* op, const std::vector<std::string>& more, std::string_view attributes = "") {
      std::vector<std::string> operands = {x.name};
      operands.insert(operands.end(), more.begin(), more.end());
      return Image{net_.node(op, operands, attributes), x.shape};
    };
    switch (random_() % 10) {
      case 0: return pool(x);
      case 1: return shuffle(x);
      case 2: return with("Add", {net_.input(x.shape)});
      case 3: return with("Softmax", {}, fmt::format(R"("axis": {})", pick({1, 3})));
      case 4: return with("Mul", {net_.node("GlobalAveragePool", {x.name})});
      case 5: x.shape[1] *= 2; return with("Concat", {net_.node("Tanh", {x.name})}, R"("axis": 1)");
      case 6: std::swap(x.shape[1], x.shape[2]); return with("Transpose", {}, R"("perm": [0, 2, 1, 3])");
      default: return conv(x);
    }
  }

  std::mt19937_64 random_;
  bool trains_;
  Network net_;
  std::vector<Image> images_;
  std::vector<std::string> weights_;
};

TEST_CASE("random convolutional networks match the evaluator") {
  // A weight's gradient sums hundreds of terms of about 1.
  constexpr Tolerance kTolerance{.rtol = 1e-4, .atol = 1e-4};
  for (const int64_t seed : seeds(6)) {
    CAPTURE(seed);
    check_against_ref(RandomNetwork(seed).graph(), {.device = seed % 4 == 3 ? "emu" : "cpu", .tolerance = kTolerance});
  }
}

}  // namespace
}  // namespace heddle::testing
