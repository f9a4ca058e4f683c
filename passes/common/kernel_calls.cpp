#include "passes/common/kernel_calls.h"

#include <memory>
#include <utility>

namespace heddle {

KernelCall call_of(Kernel kernel, const Values& inputs, const std::vector<ValueType>& types) {
  for (const Value* input : inputs) kernel.inputs.push_back({input->dtype(), input->type.size()});
  for (const ValueType& type : types) kernel.outputs.push_back({type.dtype, type.size()});
  return {.kernel = std::make_shared<Kernel>(std::move(kernel))};
}

const AttentionKernel* as_attention(const Node& node) {
  const auto* call = node.as<KernelCall>();
  return call ? std::get_if<AttentionKernel>(&call->kernel->form) : nullptr;
}

}  // namespace heddle
