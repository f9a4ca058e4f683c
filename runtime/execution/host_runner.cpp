#include "runtime/execution/host_runner.h"

#include <algorithm>

#include "runtime/execution/step_error.h"
#include "runtime/plugin/plugins.h"

namespace heddle {

HostRunner::HostRunner(const HostCall& call, Backend& backend, const ProgramMemory& memory)
    : call_(call), live_(call), backend_(backend), memory_(memory), op_(find_host_function(call)), view_(live_) {
  if (backend.reads_host_memory()) return;
  for (const HostCall::Operand& tensor : call.tensors) {
    // An in-place output has its input's slice, and so shares its copy.
    const size_t first =
        std::ranges::find(call.tensors, tensor.slice, &HostCall::Operand::slice) - call.tensors.begin();
    copies_.push_back(first < copies_.size() ? copies_[first] : Tensor({DType::U8, {tensor.slice.bytes}}));
  }
}

// It gives the tensor's live bytes.
int64_t HostRunner::resize(size_t tensor, const SizeValues& sizes) {
  const HostCall::Operand& operand = call_.tensors[tensor];
  TensorType& type = live_.tensors[tensor].type;
  for (size_t axis = 0; axis < operand.dims.size(); ++axis)
    type.shape[axis] = sizes.within(operand.dims[axis], operand.type.shape[axis]);
  if (type.bytes() > operand.slice.bytes) fail_run("the program is invalid: a tensor is larger than its slice");
  view_.set_size(tensor, type.size());
  return type.bytes();
}

void HostRunner::run(const SizeValues& sizes) {
  backend_.synchronize();
  for (size_t i = 0; i < call_.tensors.size(); ++i) {
    const auto bytes = static_cast<size_t>(resize(i, sizes));
    const DeviceAddress address = memory_.address_of(call_.tensors[i].slice);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    std::byte* data = copies_.empty() ? reinterpret_cast<std::byte*>(address) : copies_[i].mutable_data();
    if (!copies_.empty() && !call_.tensors[i].is_output) backend_.download({data, bytes}, address);
    view_.set_data(i, data);
  }
  try {
    view_.run(op_);
  } catch (const RunError& error) {
    throw StepError(error, 0);
  }
  for (size_t i = 0; i < copies_.size(); ++i) {
    const HostCall::Operand& tensor = live_.tensors[i];
    if (tensor.is_output)
      backend_.upload(memory_.address_of(tensor.slice), copies_[i].bytes().span.first(tensor.type.bytes()));
  }
}

}  // namespace heddle
