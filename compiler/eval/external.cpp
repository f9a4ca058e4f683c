#include "compiler/eval/external.h"

#include <algorithm>

#include "compiler/eval/evaluator.h"
#include "runtime/plugin/call.h"
#include "runtime/plugin/plugins.h"

namespace heddle {

std::vector<Tensor> evaluate(const External& external, const Node& node, const std::vector<Tensor>& inputs,
                             LiveSizes& sizes) {
  if (external.portable) return evaluate(*external.portable, inputs, sizes);
  if (!external.host) external.fail_to_run("the evaluator", {});
  // Inputs are copied, since they may be unaligned or written in place.
  std::vector<Tensor> buffers;
  for (const Tensor& input : inputs) {
    std::ranges::copy(input.bytes().span, buffers.emplace_back(input.type()).mutable_data());
  }
  for (const std::optional<int> input : external.in_place) {
    const ValueType& type = node.outputs[buffers.size() - inputs.size()]->type;
    buffers.push_back(input ? Tensor(buffers[*input]) : Tensor({type.dtype, live_shape(type.shape, sizes)}));
  }
  HostCall host = *external.host;
  for (size_t i = 0; i < buffers.size(); ++i) host.tensors[i].type = buffers[i].type();
  PluginCall call(host);
  for (size_t i = 0; i < buffers.size(); ++i) call.set_data(i, buffers[i].mutable_data());
  call.run(find_host_function(*external.host));
  return {buffers.begin() + std::ssize(inputs), buffers.end()};
}

}  // namespace heddle
