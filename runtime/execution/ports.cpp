#include "runtime/execution/ports.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "runtime/emulator/emulator.h"
#include "runtime/program/inspect.h"
#include "runtime/support/error.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

bool is_within_capacity(const TensorType& type, const Port& port) {
  return type.dtype == port.type.dtype && std::ranges::equal(type.shape, port.type.shape, std::less_equal());
}

}  // namespace

DevicePorts::DevicePorts(const SizeValues& sizes, Backend& backend, ProgramMemory& memory)
    : program_(sizes.program()),
      sizes_(sizes),
      backend_(backend),
      memory_(memory),
      bound_(program_.growths.size()),
      spares_(program_.growths.size()) {}

DevicePorts::Rows DevicePorts::rows_of(const TensorType& type, const Growth* growth) {
  if (!growth) return {1, type.bytes(), type.bytes()};
  int64_t count = 1, inner = size_of(type.dtype);
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (axis != growth->axis) (axis < growth->axis ? count : inner) *= type.shape[axis];
  }
  return {count, type.shape[growth->axis] * inner, growth->capacity * inner};
}

const TensorType& DevicePorts::live_type(const Port& port) const {
  sizes_.find_type(port, live_type_);
  return live_type_;
}

DeviceAddress DevicePorts::output_address(size_t index) const {
  return memory_.address_of({Storage::Output, static_cast<int32_t>(index)});
}

void DevicePorts::set_input(size_t index, const Tensor& tensor) {
  HEDDLE_ASSERT(is_within_capacity(tensor.type(), program_.inputs[index]));
  has_new_inputs_ = true;
  if (const Growth* growth = growth_of(program_, Storage::Input, index)) {
    bound_[growth - program_.growths.data()] = tensor;
  } else {
    memory_.set_input(static_cast<int32_t>(index), tensor);
  }
}

void DevicePorts::use_in_place(size_t index, DeviceAddress address) {
  has_new_inputs_ = true;
  memory_.place_port(Storage::Input, static_cast<int32_t>(index), address);
}

void DevicePorts::copy_in(size_t index, DeviceAddress first, const Strided& layout) {
  has_new_inputs_ = true;
  const int64_t bytes = layout.type.bytes();
  const Growth* growth = growth_of(program_, Storage::Input, index);
  if (growth) bound_[growth - program_.growths.data()].reset();
  if (growth && layout.is_dense()) return scatter(first, layout.type, *growth);
  const DeviceAddress dense =
      growth ? spare_for(*growth) : memory_.make_room_for_input(static_cast<int32_t>(index), bytes);
  if (bytes > 0) backend_.gather(dense, first, layout);
  if (growth) scatter(dense, layout.type, *growth);
}

void DevicePorts::copy_rows(DeviceAddress to, int64_t to_pitch, DeviceAddress from, const Rows& rows) {
  for (int64_t i = 0; rows.bytes > 0 && i < rows.count; ++i)
    backend_.copy(to + i * to_pitch, from + i * rows.pitch, rows.bytes);
}

void DevicePorts::copy_out(size_t output, DeviceAddress to) {
  const Rows rows = rows_of(live_type(program_.outputs[output]), growth_of(program_, Storage::Output, output));
  copy_rows(to, rows.bytes, output_address(output), rows);
}

void DevicePorts::scatter(DeviceAddress from, const TensorType& type, const Growth& growth) {
  const Rows rows = rows_of(type, &growth);
  copy_rows(output_address(growth.output), rows.pitch, from, {rows.count, rows.bytes, rows.bytes});
}

DeviceAddress DevicePorts::spare_for(const Growth& growth) {
  DeviceBuffer& spare = spares_[&growth - program_.growths.data()];
  if (spare.owner) return spare.address;
  const Port& input = program_.inputs[growth.input];
  std::optional<DeviceBuffer> buffer = backend_.reserve(input.type.bytes(), false);
  if (!buffer) fail_run("out of memory: there is no room to copy a value to the input {}", quote(input.name));
  spare = std::move(*buffer);
  return spare.address;
}

// A buffer that grows is an output too, so all outputs are read before any such buffer is written.
void DevicePorts::carry(std::span<const Carry> carries) {
  for (const auto [output, input] : carries) {
    const Growth *from = growth_of(program_, Storage::Output, output), *to = growth_of(program_, Storage::Input, input);
    const TensorType& type = live_type(program_.outputs[output]);
    HEDDLE_ASSERT(is_within_capacity(type, program_.inputs[input]));
    has_new_inputs_ = true;
    if (to) bound_[to - program_.growths.data()].reset();
    if (!to) copy_out(output, memory_.make_room_for_input(static_cast<int32_t>(input), type.bytes()));
    if (to && from && from != to) copy_out(output, spare_for(*to));
  }
  for (const auto [output, input] : carries) {
    const Growth *from = growth_of(program_, Storage::Output, output), *to = growth_of(program_, Storage::Input, input);
    if (to && from != to)
      scatter(from ? spare_for(*to) : output_address(output), live_type(program_.outputs[output]), *to);
  }
}

void DevicePorts::read_output(size_t index, std::span<std::byte> buffer) const {
  const Port& port = program_.outputs[index];
  const Rows rows = rows_of(live_type(port), growth_of(program_, Storage::Output, index));
  HEDDLE_ASSERT(buffer.size() == rows.count * rows.bytes);
  const Emulator* emulator = backend_.emulator();
  for (int64_t i = 0; rows.bytes > 0 && i < rows.count; ++i) {
    const DeviceAddress address = output_address(index) + i * rows.pitch;
    backend_.download(buffer.subspan(i * rows.bytes, rows.bytes), address);
    if (const auto offset = emulator ? emulator->find_unwritten(address, rows.bytes) : std::nullopt) {
      fail_run("nothing wrote element {} of the output {}", (i * rows.bytes + *offset) * 8 / bits_of(port.type.dtype),
               quote(port.name));
    }
  }
}

void DevicePorts::begin_step() {
  const bool is_new_step = std::exchange(has_new_inputs_, false) || !program_.variables.empty();
  for (size_t i = 0; is_new_step && i < bound_.size(); ++i) {
    if (!bound_[i]) continue;
    const Growth& growth = program_.growths[i];
    const Rows rows = rows_of(bound_[i]->type(), &growth);
    for (int64_t row = 0; rows.bytes > 0 && row < rows.count; ++row) {
      backend_.upload(output_address(growth.output) + row * rows.pitch,
                      bound_[i]->bytes().span.subspan(row * rows.bytes, rows.bytes));
    }
  }
  if (backend_.emulator() != nullptr && !program_.sizes.empty()) forget_last_step();
}

// What a step at other sizes has left must not pass for this one's results.
void DevicePorts::forget_last_step() {
  Emulator& emulator = *backend_.emulator();
  emulator.forget(memory_.address_of({Storage::Arena}), program_.arena_bytes);
  for (size_t i = 0; i < program_.outputs.size(); ++i) {
    const Growth* growth = growth_of(program_, Storage::Output, i);
    const Rows kept = growth ? rows_of(live_type(program_.inputs[growth->input]), growth) : Rows{0, 0, 0};
    const DeviceAddress start = output_address(i);
    for (int64_t row = 0; kept.pitch > kept.bytes && row < kept.count; ++row)
      emulator.forget(start + row * kept.pitch + kept.bytes, kept.pitch - kept.bytes);
    const int64_t used = kept.count * kept.pitch;
    emulator.forget(start + used, *buffer_bytes(program_, Storage::Output, static_cast<int32_t>(i)) - used);
  }
}

}  // namespace heddle
