#include "compiler/eval/reference.h"

#include <algorithm>

#include "compiler/eval/evaluator.h"
#include "compiler/ir/outline.h"
#include "runtime/program/inspect.h"

namespace heddle {
namespace {

class Reference final : public Stepper {
 public:
  explicit Reference(const Graph& graph)
      : graph_(graph),
        outline_(outline_of(graph)),
        arguments_(graph.arguments().size()),
        variables_(graph.initial_values()) {}

  const Program& program() const override { return outline_; }

  void set_input(std::string_view name, const Tensor& tensor) override {
    arguments_[match_input(outline_, name, tensor.type())] = tensor;
  }

 private:
  void start_step() override {
    std::vector<Tensor> inputs = arguments_;
    inputs.insert(inputs.end(), variables_.begin(), variables_.end());
    outputs_ = evaluate(graph_, inputs);
    variables_.assign(outputs_.end() - std::ssize(variables_), outputs_.end());
  }

  void finish_steps() override {}

  void copy_output(size_t index, std::span<std::byte> buffer) const override {
    std::ranges::copy(outputs_[index].bytes().span, buffer.begin());
  }

  void copy_variable(size_t index, std::span<std::byte> buffer) const override {
    std::ranges::copy(variables_[index].bytes().span, buffer.begin());
  }

  void store_variable(size_t index, const Tensor& tensor) override { variables_[index] = tensor; }

  const Graph& graph_;
  const Program outline_;
  std::vector<Tensor> arguments_, variables_, outputs_;
};

}  // namespace

std::unique_ptr<Stepper> make_reference(const Graph& graph) { return std::make_unique<Reference>(graph); }

}  // namespace heddle
