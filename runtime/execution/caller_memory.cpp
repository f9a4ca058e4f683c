#include "runtime/execution/caller_memory.h"

#include <algorithm>

#include "runtime/program/inspect.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

constexpr size_t kStepsRemembered = 16;
constexpr int kVisitsBeforeInPlace = 2;

}  // namespace

CallerMemory::CallerMemory(const SizeValues& sizes, Backend& backend, ProgramMemory& memory, DevicePorts& ports)
    : program_(sizes.program()),
      sizes_(sizes),
      backend_(backend),
      memory_(memory),
      ports_(ports),
      inputs_(program_.inputs.size()),
      outputs_(program_.outputs.size()),
      is_copied_whole_(inputs_.size()) {
  for (const Instruction& instruction : program_.step) {
    const auto* copy = std::get_if<Copy>(&instruction.action);
    if (copy && copy->from.storage == Storage::Input && copy->from.live)
      is_copied_whole_[copy->from.index] = backend.can_record();
  }
  for (const Instruction& instruction : program_.prepare) {
    for (const SliceUse& use : slices_of(instruction)) {
      if (use.slice.storage == Storage::Output) outputs_[use.slice.index].is_prepared = true;
    }
  }
}

void CallerMemory::bind_input(size_t index, DeviceTensor tensor) {
  const auto [begin, end] = tensor.layout.reach();
  Flaw flaw;
  if (end > tensor.bytes)
    flaw =
        fmt::format("expected {} for {}, found {}", plural(end, "byte"), to_string(tensor.layout.type), tensor.bytes);
  if (!flaw && end > begin) flaw = backend_.find_flaw_in(tensor.address + begin, end - begin);
  if (flaw) fail_input("the input {}: {}", quote(program_.inputs[index].name), *flaw);
  // Only that much has been checked.
  const int64_t capacity = program_.inputs[index].type.bytes();
  const bool has_capacity =
      is_copied_whole_[index] && tensor.bytes >= capacity && !backend_.find_flaw_in(tensor.address, capacity);
  tensor.bytes = has_capacity ? capacity : end;
  inputs_[index] = std::move(tensor);
}

void CallerMemory::bind_output(size_t index, const std::optional<DeviceTensor>& room) {
  const Port& port = program_.outputs[index];
  const int64_t used = room ? std::min(room->bytes, port.type.bytes()) : 0;
  Flaw flaw;
  if (room && port.is_fixed() && used < port.type.bytes())
    flaw = fmt::format("expected {} for {}, found {}", plural(port.type.bytes(), "byte"), to_string(port.type), used);
  if (!flaw && used > 0) flaw = backend_.find_flaw_in(room->address, used);
  if (flaw) fail_input("the output {}: {}", quote(port.name), *flaw);
  Output& output = outputs_[index];
  output.is_gone |= output.is_in_place && (!room || room->address != output.room->address || used < output.room->bytes);
  output.is_in_place &= !output.is_gone;
  output.room = room;
  if (room) output.room->bytes = used;
}

Flaw CallerMemory::find_lack_of_room(size_t output, const SizeValues& sizes) const {
  const std::optional<DeviceTensor>& room = outputs_[output].room;
  if (!room || room->bytes == program_.outputs[output].type.bytes()) return std::nullopt;
  TensorType type;
  sizes.find_type(program_.outputs[output], type);
  if (type.bytes() <= room->bytes) return std::nullopt;
  return fmt::format("the output {}: expected {} for {}, found {}", quote(program_.outputs[output].name),
                     plural(type.bytes(), "byte"), to_string(type), room->bytes);
}

void CallerMemory::check_room(const SizeValues& next) const {
  if (std::ranges::any_of(program_.sizes, &NamedSize::is_measured)) return;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (const Flaw flaw = find_lack_of_room(i, next)) fail_input("{}", *flaw);
  }
}

bool CallerMemory::suits_kernels(Storage storage, size_t index, const DeviceTensor& tensor) const {
  const bool is_input = storage == Storage::Input;
  const TensorType& most = (is_input ? program_.inputs : program_.outputs)[index].type;
  const int64_t alignment = is_input && backend_.reads_host_memory() ? size_of(most.dtype) : kBufferAlignment;
  // The emulator checks each kernel through views that span a port's capacity.
  const bool needs_capacity = !is_input || is_copied_whole_[index] || backend_.emulator() != nullptr;
  return tensor.bytes > 0 && tensor.address % alignment == 0 && tensor.layout.is_dense() &&
         (!needs_capacity || tensor.bytes == most.bytes()) && !growth_of(program_, storage, index);
}

// A kernel may write an output before another has read an input that lies there.
bool CallerMemory::outputs_overlap() const {
  for (const Output& output : outputs_) {
    if (!output.room) continue;
    const auto overlaps = [&](const DeviceTensor& other, Strided::Reach reach) {
      return other.address + reach.begin < output.room->address + output.room->bytes &&
             output.room->address < other.address + reach.end;
    };
    for (const auto& input : inputs_) {
      if (input && overlaps(*input, input->layout.reach())) return true;
    }
    for (const Output& other : outputs_) {
      if (&other != &output && other.room && overlaps(*other.room, {0, other.room->bytes})) return true;
    }
    // The CPU reads a host input where it lies, too.
    if (memory_.borrows_input_within(output.room->address, output.room->bytes)) return true;
  }
  return false;
}

bool CallerMemory::addresses_recur() {
  std::vector<DeviceAddress> addresses;
  for (const auto& input : inputs_) addresses.push_back(input ? input->address : 0);
  for (const Output& output : outputs_) addresses.push_back(output.room ? output.room->address : 0);
  const bool recur = std::ranges::count(recent_, addresses) >= kVisitsBeforeInPlace;
  if (recent_.size() == kStepsRemembered) recent_.pop_front();
  recent_.push_back(std::move(addresses));
  return recur;
}

bool CallerMemory::is_unused() const {
  const auto is_plain = [](const Output& output) { return !output.room && !output.is_gone; };
  return std::ranges::none_of(inputs_, &std::optional<DeviceTensor>::has_value) &&
         std::ranges::all_of(outputs_, is_plain);
}

void CallerMemory::begin_step(std::span<const Carry> carries) {
  if (is_unused()) return;
  const bool may_be_in_place = (!backend_.can_record() || addresses_recur()) && !outputs_overlap();
  for (int32_t i = 0; i < std::ssize(outputs_); ++i) {
    Output& output = outputs_[i];
    output.is_gone = false;
    output.is_in_place = output.room && may_be_in_place && !output.is_prepared &&
                         suits_kernels(Storage::Output, i, *output.room) &&
                         std::ranges::count(carries, i, &Carry::output) == 0;
    memory_.place_port(Storage::Output, i, output.is_in_place ? output.room->address : 0);
  }
  for (int32_t i = 0; i < std::ssize(inputs_); ++i) {
    if (!inputs_[i]) continue;
    if (may_be_in_place && suits_kernels(Storage::Input, i, *inputs_[i])) {
      ports_.use_in_place(i, inputs_[i]->address);
    } else {
      ports_.copy_in(i, inputs_[i]->address, inputs_[i]->layout);
    }
  }
}

void CallerMemory::end_step() {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (const Flaw flaw = find_lack_of_room(i, sizes_)) fail_run("{}", *flaw);
    if (outputs_[i].room && !outputs_[i].is_in_place) ports_.copy_out(i, outputs_[i].room->address);
  }
}

void CallerMemory::check_readable(size_t output) const {
  if (outputs_[output].is_gone)
    fail_input("the output {} is in memory that is no longer bound to it", quote(program_.outputs[output].name));
}

}  // namespace heddle
