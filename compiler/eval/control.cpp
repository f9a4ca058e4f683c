#include "compiler/eval/control.h"

#include <algorithm>

#include "compiler/eval/evaluator.h"
#include "compiler/eval/sizes.h"

namespace heddle {

namespace {

using Tensors = std::vector<Tensor>;

Tensors evaluate_branch(const Control& control, const Node& node, const Tensors& inputs, LiveSizes& sizes) {
  Tensors outputs = evaluate(*control.regions[inputs[0].at(0).as_bool() ? 0 : 1], inputs, sizes);
  for (const Value* output : node.outputs) {
    for (int axis = 0; axis < output->rank(); ++axis) {
      const Term dim = output->shape()[axis];
      if (std::ranges::count(control.sizes, dim) > 0) sizes[dim] = outputs[output->position].shape()[axis];
    }
  }
  return outputs;
}

Tensors evaluate_loop(const Control& control, const Node& node, Tensors inputs, LiveSizes& sizes) {
  std::vector<Tensors> stacks(node.outputs.size());
  const int64_t limit = inputs[0].at(0).as_int();
  int64_t count = 0;
  for (; count < limit && inputs[1].at(0).as_bool(); ++count) {
    if (!control.sizes.empty()) define_size({control.sizes[0], control.bound}, count + 1, node, sizes);
    inputs[0] = Tensor::of(Scalar::from_int(count));
    const Tensors results = evaluate(*control.regions[0], inputs, sizes);
    std::copy_n(results.begin(), control.carried, inputs.begin() + 1);
    for (size_t k = control.carried; k < stacks.size(); ++k) stacks[k].push_back(results[k]);
  }
  for (const Term size : control.sizes) sizes[size] = count;

  Tensors outputs(inputs.begin() + 1, inputs.begin() + 1 + control.carried);
  for (size_t k = control.carried; k < stacks.size(); ++k) {
    const ValueType& type = node.outputs[k]->type;
    Tensor& stack = outputs.emplace_back(TensorType{type.dtype, live_shape(type.shape, sizes)});
    HEDDLE_ASSERT(count <= stack.shape()[0]);
    for (std::byte* next = stack.mutable_data(); const Tensor& piece : stacks[k])
      next = std::ranges::copy(piece.bytes().span, next).out;
  }
  return outputs;
}

}  // namespace

Tensors evaluate(const Control& control, const Node& node, Tensors inputs, LiveSizes& sizes) {
  if (control.kind == Control::Kind::Branch) return evaluate_branch(control, node, inputs, sizes);
  return evaluate_loop(control, node, std::move(inputs), sizes);
}

}  // namespace heddle
