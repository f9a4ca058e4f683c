#include "codegen/program/external_calls.h"

#include <algorithm>
#include <functional>

namespace heddle {
namespace {

// Those that a user's kernel can have, apart from its slices'.
void for_each_live(Launch& launch, const std::function<void(Live&)>& visit) {
  std::ranges::for_each(launch.live.grid, visit);
  std::ranges::for_each(launch.live.block, visit);
  visit(launch.live.shared_bytes);
  for (Argument& argument : launch.arguments) {
    for (Argument::Number& number : argument.numbers) visit(number.value);
  }
  for_each_address(launch, [&](Argument::Address& address) {
    std::ranges::for_each(address.live_map.extents, visit);
    std::ranges::for_each(address.live_map.strides, visit);
  });
}

}  // namespace

void ExternalTranslator::translate(const Node& node, const External& external) {
  const std::vector<Buffer> buffers = place_operands(node, external);
  Instruction instruction{.nodes = {node.origin.label}};
  if (external.launches_on(target_)) {
    instruction.action = launch(*external.kernel, buffers);
  } else {
    HostCall& call = instruction.action.emplace<HostCall>(*external.host);
    for (HostCall::Operand& tensor : call.tensors) {
      const size_t index = tensor.slice.index, inputs = node.inputs.size();
      const ValueType& type = (index < inputs ? node.inputs[index] : node.outputs[index - inputs])->type;
      tensor.type = type.capacity();
      tensor.dims = builder_.formulas().add_if_ranged(type.shape);
      tensor.slice = buffers[index].slice;
    }
  }
  builder_.add_instruction(node, std::move(instruction));
}

std::vector<ExternalTranslator::Buffer> ExternalTranslator::place_operands(const Node& node, const External& external) {
  std::vector<Buffer> buffers;
  for (const Value* input : node.inputs) buffers.push_back({builder_.slice_of(input), false});
  for (const Value* output : node.outputs) {
    const std::optional<int> input = external.in_place[output->position];
    buffers.push_back({input ? builder_.start_as(output, node.inputs[*input]) : builder_.slice_of(output), true});
    if (input) buffers[*input] = buffers.back();
  }
  return buffers;
}

Launch ExternalTranslator::launch(const UserKernel& kernel, std::vector<Buffer> buffers) {
  Launch launch = kernel.launch;
  const auto [entry, is_new] = kernels_.try_emplace({kernel.ptx.get(), kernel.entry});
  if (is_new) entry->second = builder_.add_kernel({kernel.entry, kernel.ptx->text});
  launch.kernel = entry->second;
  for_each_live(launch, [&](Live& live) {
    if (live) live = builder_.formulas().add(kernel.ranged[live.formula]);
  });
  for (const Dim bytes : kernel.scratch_bytes) {
    buffers.push_back({builder_.add_temporary(bytes.high()), true});
    buffers.back().slice.live = builder_.formulas().add_if_ranged(bytes);
  }
  for (Launch::Table& table : launch.tables) {
    table.place = builder_.add_permanent(std::ssize(table.contents.bytes));
    buffers.push_back({table.place, false});
  }
  for_each_address(launch, [&](Argument::Address& address) {
    const Buffer& buffer = buffers[address.slice.index];
    address.slice = buffer.slice;
    address.written = buffer.is_written;
  });
  return launch;
}

}  // namespace heddle
