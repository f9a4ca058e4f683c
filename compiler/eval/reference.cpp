#include "compiler/eval/reference.h"

#include <algorithm>

#include "compiler/eval/evaluator.h"
#include "compiler/ir/outline.h"
#include "compiler/terms/sizes.h"
#include "runtime/support/error.h"

namespace heddle {
namespace {

class Reference final : public Stepper {
 public:
  explicit Reference(const Graph& graph)
      : graph_(graph),
        outline_(outline_of(graph, formulas_)),
        sizes_(outline_),
        arguments_(graph.arguments().size()),
        variables_(graph.initial_values()) {}

  const Program& program() const override { return outline_; }

 private:
  SizeValues& step_sizes() override { return sizes_; }

  void store_input(size_t index, const Tensor& tensor) override { arguments_[index] = tensor; }

  void carry_outputs(std::span<const Carry> carries) override {
    for (const auto [output, input] : carries) arguments_[input] = outputs_[output];
  }

  void start_step() override {
    std::vector<Tensor> inputs = arguments_;
    inputs.insert(inputs.end(), variables_.begin(), variables_.end());
    const Terms& sizes = formulas_.sizes();
    LiveSizes live;
    for (size_t i = 0; i < sizes.size(); ++i) {
      if (!is_measured(sizes[i])) live[sizes[i]] = sizes_.size(i);
    }
    outputs_ = evaluate(graph_, inputs, live);
    for (size_t i = 0; i < sizes.size(); ++i) sizes_.set(i, live.at(sizes[i]));
    sizes_.update();
    variables_.assign(outputs_.end() - std::ssize(variables_), outputs_.end());
  }

  void finish_steps() override {}

  void copy_output(size_t index, std::span<std::byte> buffer) const override {
    HEDDLE_ASSERT(outputs_[index].bytes().span.size() == buffer.size());
    std::ranges::copy(outputs_[index].bytes().span, buffer.begin());
  }

  void copy_variable(size_t index, std::span<std::byte> buffer) const override {
    std::ranges::copy(variables_[index].bytes().span, buffer.begin());
  }

  void store_variable(size_t index, const Tensor& tensor) override { variables_[index] = tensor; }

  const Graph& graph_;
  FormulaTable formulas_;
  const Program outline_;
  SizeValues sizes_;
  std::vector<Tensor> arguments_, variables_, outputs_;
};

}  // namespace

std::unique_ptr<Stepper> make_reference(const Graph& graph) { return std::make_unique<Reference>(graph); }

}  // namespace heddle
