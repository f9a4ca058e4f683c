// Writes the graph of a small network, a layer at a time. Each method returns the name of its result.
#pragma once

#include <cmath>
#include <string>
#include <vector>

#include <fmt/core.h>

#include "runtime/support/text.h"
#include "runtime/tensor/type.h"

namespace heddle::testing {

class Network {
 public:
  explicit Network(std::string dtype = "f32") : dtype_(std::move(dtype)) {}

  // The harness makes a constant of an input whose name starts with "const ".
  std::string input(const Shape& shape, bool is_const = false) {
    std::string name = fmt::format(R"("{}x{}")", is_const ? "const " : "", inputs_.size());
    inputs_.push_back(fmt::format(R"({}: "{}{}")", name, dtype_, to_string(shape)));
    return name;
  }

  // An operand is a result, or a literal.
  std::string node(std::string_view op, const std::vector<std::string>& operands, std::string_view attributes = "") {
    std::string name = fmt::format(R"("v{}")", nodes_.size());
    nodes_.push_back(fmt::format(R"({{"op": "{}", "inputs": [{}], "outputs": [{}], "attrs": {{{}}}}})", op,
                                 join(operands, ", "), name, attributes));
    return name;
  }

  // Scaled so that a sum of `terms` products keeps the size of its data.
  std::string weight(const Shape& shape, int64_t terms, bool is_const = true) {
    return node("Mul", {input(shape, is_const), fmt::format("{:.4f}", 1 / std::sqrt(static_cast<double>(terms)))});
  }

  std::string conv(const std::string& x, const Shape& shape, std::string_view attributes = "", bool is_const = true) {
    const std::string w = weight(shape, element_count(shape) / shape[0], is_const);
    return node("Conv", {x, w, input({shape[0]}, is_const)}, attributes);
  }

  std::string dense(const std::string& x, int64_t from, int64_t to) {
    const std::string product = node("MatMul", {x, weight({from, to}, from)});
    return node("Add", {product, input({to}, true)});
  }

  std::string graph(const std::vector<std::string>& outputs) const {
    return fmt::format(R"({{"inputs": {{{}}}, "nodes": [{}], "outputs": [{}]}})", join(inputs_, ", "),
                       join(nodes_, ",\n"), join(outputs, ", "));
  }

 private:
  std::string dtype_;
  std::vector<std::string> inputs_, nodes_;
};

}  // namespace heddle::testing
