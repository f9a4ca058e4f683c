#include "compiler/eval/control.h"

#include <algorithm>

#include "compiler/eval/evaluator.h"

namespace heddle {

std::vector<Tensor> evaluate(const Control& control, const Node& node, std::vector<Tensor> inputs) {
  if (control.kind == Control::Kind::Branch)
    return evaluate(*control.regions[inputs[0].at(0).as_bool() ? 0 : 1], inputs);

  std::vector<Tensor> outputs(control.carried);
  for (size_t k = control.carried; k < node.outputs.size(); ++k) outputs.emplace_back(node.outputs[k]->type);
  const int64_t limit = inputs[0].at(0).as_int();
  for (int64_t i = 0; i < limit && inputs[1].at(0).as_bool(); ++i) {
    inputs[0] = Tensor::of(Scalar::from_int(i));
    const std::vector<Tensor> results = evaluate(*control.regions[0], inputs);
    std::copy_n(results.begin(), control.carried, inputs.begin() + 1);
    for (size_t k = control.carried; k < outputs.size(); ++k) {
      const int64_t bytes = results[k].type().bytes();
      HEDDLE_ASSERT(i < outputs[k].shape()[0]);
      std::copy_n(results[k].data(), bytes, outputs[k].mutable_data() + i * bytes);
    }
  }
  std::copy_n(inputs.begin() + 1, control.carried, outputs.begin());
  return outputs;
}

}  // namespace heddle
