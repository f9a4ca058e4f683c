#include "runtime/execution/memory.h"

#include <algorithm>

#include "runtime/program/parts.h"
#include "runtime/support/error.h"
#include "runtime/support/limits.h"
#include "runtime/support/mappings.h"

namespace heddle {
namespace {

bool calls_host(const std::vector<Instruction>& list) {
  return std::ranges::any_of(list,
                             [](const Instruction& each) { return std::holds_alternative<HostCall>(each.action); });
}

Slice largest_that_may_be_empty(const Program& program) {
  Slice largest{Storage::Input};
  for (int32_t i = 0; i < std::ssize(program.inputs); ++i) {
    const Port& port = program.inputs[i];
    const bool may_be_empty =
        std::ranges::any_of(port.dims, [](const PortDim& dim) { return dim.value && dim.low == 0; });
    if (may_be_empty && port.type.bytes() > largest.bytes) largest = {Storage::Input, i, 0, port.type.bytes()};
  }
  return largest;
}

// Reading a small constant may map far more of its file than it holds. So steps read a copy, and its pages are released
// only once all have been read.
bool is_small_constant(const Tensor& constant) { return constant.type().bytes() <= 16 << 10; }

void release_if_large(const Tensor& constant) {
  if (!is_small_constant(constant)) release_pages(constant.bytes());
}

void release_small_constants(const Program& program) {
  for (const Tensor& constant : program.constants) {
    if (is_small_constant(constant)) release_pages(constant.bytes());
  }
}

}  // namespace

ProgramMemory::ProgramMemory(const Program& program, Backend& backend, const SharedWeights* shared)
    : program_(program), backend_(backend), available_bytes_(backend.available_bytes()) {
  const std::vector<Slice> needed = plan(shared && shared->is_ready ? shared : nullptr);
  // A GPU refuses what it doesn't have. The host grants it, and kills the process when it is used.
  is_overcommitted_ = backend.reads_host_memory() && capacity_.total() > static_cast<double>(available_bytes_);
  if (is_overcommitted_) {
    if (program.sizes.empty()) fail_to_fit(capacity_);
    list_temporaries();
    check_fit(SizeValues(program));
  }
  for (const Slice& whole : needed) buffers(whole.storage)[whole.index] = allocate(whole);
  if (const Slice largest = largest_that_may_be_empty(program); backend.reads_host_memory() && largest.bytes > 0)
    zeros_ = allocate(largest);
  for (const Slice& whole : needed) {
    if (whole.storage != Storage::Constant && whole.storage != Storage::Variable) continue;
    const int32_t constant = whole.storage == Storage::Constant ? whole.index : program.variables[whole.index].initial;
    backend.upload(address_of(whole), program.constants[constant].bytes().span);
    release_if_large(program.constants[constant]);
  }
  release_small_constants(program);
  input_copies_ = buffers(Storage::Input);
  own_outputs_ = buffers(Storage::Output);
  borrowed_bytes_.resize(program.inputs.size());
}

// Borrows what it can, and lists the buffers that are left to allocate.
std::vector<Slice> ProgramMemory::plan(const SharedWeights* shared) {
  const std::vector<bool> in_prepare = constants_used(program_, program_.prepare);
  const std::vector<bool> in_step = constants_used(program_, program_.step);
  // Weights lie at any address in an ONNX file.
  const bool has_host_calls = calls_host(program_.prepare) || calls_host(program_.step);
  std::vector<Slice> needed;
  const auto add_all = [&](Storage storage, double& total) {
    for (int32_t index = 0; const auto bytes = buffer_bytes(program_, storage, index); ++index) {
      std::optional<DeviceBuffer> ready;
      if (storage == Storage::Input && backend_.reads_host_memory()) ready = DeviceBuffer();
      if (storage == Storage::Constant && !(in_step[index] && is_small_constant(program_.constants[index]))) {
        ready =
            in_prepare[index] || in_step[index] ? borrow(program_.constants[index], has_host_calls) : DeviceBuffer();
      }
      if (shared && storage == Storage::Prepared) ready = shared->prepared;
      if (shared && storage == Storage::Constant && (!in_step[index] || shared->constants[index].owner))
        ready = shared->constants[index];
      buffers(storage).push_back(ready.value_or(DeviceBuffer()));
      if (ready) continue;
      needed.push_back({storage, index, 0, *bytes});
      total += static_cast<double>(*bytes);
    }
  };
  add_all(Storage::Input, capacity_.ports);
  add_all(Storage::Output, capacity_.ports);
  add_all(Storage::Constant, capacity_.weights);
  add_all(Storage::Variable, capacity_.weights);
  add_all(Storage::Prepared, capacity_.weights);
  add_all(Storage::Arena, capacity_.temporaries);
  add_all(Storage::Status, capacity_.temporaries);
  return needed;
}

std::optional<DeviceBuffer> ProgramMemory::borrow(const Tensor& tensor, bool must_be_aligned) const {
  const auto address = reinterpret_cast<DeviceAddress>(tensor.data());
  if (!backend_.reads_host_memory() || (must_be_aligned && address % size_of(tensor.dtype()) != 0)) return std::nullopt;
  return DeviceBuffer{tensor.bytes().owner, address};
}

DeviceBuffer ProgramMemory::allocate(const Slice& whole) {
  const bool is_port = whole.storage == Storage::Input || whole.storage == Storage::Output;
  const bool is_ranged = is_port ? !port_of(program_, whole.storage, whole.index)->is_fixed()
                                 : whole.storage == Storage::Arena && !program_.sizes.empty();
  std::optional<DeviceBuffer> buffer =
      is_ranged ? backend_.reserve(whole.bytes, !is_port) : backend_.allocate(whole.bytes);
  if (!buffer) fail_to_fit(capacity_, program_.sizes.empty() ? "" : " at the top of its ranges");
  return std::move(*buffer);
}

void ProgramMemory::list_temporaries() {
  for (const auto* list : {&program_.prepare, &program_.step}) {
    for (const Instruction& instruction : *list) {
      for (const SliceUse& use : slices_of(instruction)) {
        if (use.slice.storage == Storage::Arena) temporaries_.push_back(use.slice);
      }
    }
  }
  std::ranges::sort(temporaries_, {}, &Slice::offset);
}

ProgramMemory::Usage ProgramMemory::usage_at(const SizeValues& sizes) const {
  Usage usage{.weights = capacity_.weights};
  for (const Port& port : program_.outputs) {
    double bytes = bits_of(port.type.dtype) / 8.0;
    for (int axis = 0; axis < port.type.rank(); ++axis) {
      const int64_t most = port.type.shape[axis];
      bytes *=
          static_cast<double>(port.is_fixed(axis) ? most : std::clamp<int64_t>(sizes[port.dims[axis].value], 0, most));
    }
    usage.ports += bytes;
  }
  int64_t counted = 0;  // The arena up to here.
  for (const Slice& slice : temporaries_) {
    const int64_t end = std::max(slice.offset + sizes.clamped_bytes_of(slice), counted);
    usage.temporaries += static_cast<double>(end - std::max(slice.offset, std::exchange(counted, end)));
  }
  return usage;
}

void ProgramMemory::check_fit(const SizeValues& sizes) const {
  if (!is_overcommitted_) return;
  const Usage usage = usage_at(sizes);
  if (usage.total() > static_cast<double>(available_bytes_)) fail_to_fit(usage, " at these sizes");
}

void ProgramMemory::fail_to_fit(const Usage& usage, std::string_view when) const {
  const auto available = static_cast<double>(available_bytes_);
  fail_run("out of memory: the program needs {}{} ({} of weights, {} of inputs and outputs, {} of temporaries), and {}",
           format_size(usage.total()), when, format_size(usage.weights), format_size(usage.ports),
           format_size(usage.temporaries),
           usage.total() > available ? "the device has " + format_size(available) : "an allocation failed");
}

void ProgramMemory::place(Storage storage, int32_t index, const DeviceBuffer& buffer) {
  DeviceBuffer& current = buffers(storage)[index];
  has_moved_ |= current.address != buffer.address;
  current = buffer;
  if (storage == Storage::Input) borrowed_bytes_[index] = 0;
}

void ProgramMemory::place_port(Storage storage, int32_t index, DeviceAddress address) {
  place(storage, index, address == 0 ? own_outputs_[index] : DeviceBuffer{.address = address});
}

void ProgramMemory::add_port_addresses(std::vector<int64_t>& addresses) const {
  for (const Storage storage : {Storage::Input, Storage::Output}) {
    for (const DeviceBuffer& buffer : buffers(storage)) addresses.push_back(static_cast<int64_t>(buffer.address));
  }
}

DeviceAddress ProgramMemory::make_room_for_input(int32_t index, int64_t bytes) {
  const int64_t capacity = program_.inputs[index].type.bytes();
  HEDDLE_ASSERT(bytes <= capacity);
  if (bytes == 0 && zeros_.owner) {
    place(Storage::Input, index, zeros_);
    return zeros_.address;
  }
  DeviceBuffer& own = input_copies_[index];
  if (!own.owner) own = allocate({Storage::Input, index, 0, capacity});
  place(Storage::Input, index, own);
  // The emulator would report the read that stands in for a failed one, in place of the check's own message.
  if (bytes == 0 && backend_.emulator() != nullptr && !program_.checks.empty())
    backend_.upload(own.address, std::vector<std::byte>(capacity));
  return own.address;
}

void ProgramMemory::set_input(int32_t index, const Tensor& tensor) {
  const int64_t bytes = tensor.type().bytes();
  const std::optional<DeviceBuffer> borrowed = bytes == 0 && zeros_.owner ? std::nullopt : borrow(tensor);
  if (!borrowed) return backend_.upload(make_room_for_input(index, bytes), tensor.bytes().span);
  place(Storage::Input, index, *borrowed);
  borrowed_bytes_[index] = bytes;
}

bool ProgramMemory::borrows_input_within(DeviceAddress start, int64_t bytes) const {
  for (size_t i = 0; const DeviceBuffer& input : buffers(Storage::Input)) {
    const int64_t length = borrowed_bytes_[i++];
    if (length > 0 && input.address < start + bytes && start < input.address + length) return true;
  }
  return false;
}

void ProgramMemory::release_constants(const Instruction& instruction) const {
  for (const SliceUse& use : slices_of(instruction)) {
    if (use.slice.storage == Storage::Constant) release_if_large(program_.constants[use.slice.index]);
  }
}

void ProgramMemory::finish_preparing(SharedWeights* shared) {
  const std::vector<bool> in_step = constants_used(program_, program_.step);
  for (size_t index = 0; index < in_step.size(); ++index) {
    if (!in_step[index]) buffers(Storage::Constant)[index] = {};
  }
  release_small_constants(program_);
  if (!shared || std::exchange(shared->is_ready, true)) return;
  shared->prepared = buffers(Storage::Prepared)[0];
  // A session must not come to depend on another's file.
  for (size_t index = 0; const DeviceBuffer& buffer : buffers(Storage::Constant))
    shared->constants.push_back(buffer.owner == program_.constants[index++].bytes().owner ? DeviceBuffer() : buffer);
}

}  // namespace heddle
