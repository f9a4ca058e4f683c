#include <algorithm>
#include <map>
#include <span>

#include "runtime/program/inspect.h"
#include "runtime/program/parts.h"
#include "runtime/support/error.h"

namespace heddle {
namespace {

bool lies_in(const TensorType& piece, const Shape& start, const TensorType& whole) {
  if (piece.dtype != whole.dtype || piece.rank() != whole.rank() || std::ssize(start) != whole.rank()) return false;
  for (int axis = 0; axis < whole.rank(); ++axis) {
    if (start[axis] < 0 || start[axis] > whole.shape[axis] - piece.shape[axis]) return false;
  }
  return true;
}

// The piece must lie in the whole.
bool has_all_of_ranged_axes(const Port& piece, const Port& whole) {
  for (int axis = 0; axis < whole.type.rank(); ++axis) {
    if (piece.is_fixed(axis) != whole.is_fixed(axis)) return false;
    if (!whole.is_fixed(axis) && piece.type.shape[axis] != whole.type.shape[axis]) return false;
  }
  return true;
}

bool has_sizes_of_whole(const Program& whole, const Program& part) {
  return std::ranges::all_of(part.sizes, [&](const NamedSize& size) {
    return !size.is_measured && std::ranges::count(whole.sizes, size.name, &NamedSize::name) == 1;
  });
}

bool pieces_fit(const Program& whole, const DevicePart& part) {
  const Program& own = part.program;
  if (part.inputs.size() != own.inputs.size() || part.outputs.size() + 1 != own.outputs.size() ||
      part.variables.size() != own.variables.size()) {
    return false;
  }
  for (const Storage storage : {Storage::Input, Storage::Output, Storage::Variable}) {
    for (size_t i = 0; const auto& [index, start] : pieces_of(part, storage)) {
      if (!buffer_bytes(whole, storage, index)) return false;
      if (!lies_in(type_of(own, storage, i), start, type_of(whole, storage, index))) return false;
      const Port* piece = port_of(own, storage, i++);
      if (piece && !has_all_of_ranged_axes(*piece, *port_of(whole, storage, index))) return false;
    }
  }
  return true;
}

bool is_sound(const Transfer& transfer, int32_t device) {
  const std::vector<int32_t>& devices = transfer.devices;
  if (devices.size() < 2 || std::ranges::count(devices, device) != 1) return false;
  const bool has_host = devices[0] == kHostDevice;
  const bool is_from_host = has_host && (transfer.kind == Transfer::Kind::Send) == (device == kHostDevice);
  return std::ranges::adjacent_find(devices, std::greater_equal()) == devices.end() && sizes_fit(transfer) &&
         (!has_host || transfer.kind <= Transfer::Kind::Receive) && (is_from_host || !transfer.is_constant);
}

bool has_transfers(std::span<const Instruction> instructions) {
  return std::ranges::any_of(instructions, [](const Instruction& each) {
    return std::holds_alternative<Transfer>(each.action) || std::holds_alternative<Await>(each.action);
  });
}

Flaw find_flaw(const Program& whole, const DevicePart& part) {
  const std::span<const Instruction> step = part.program.step;
  if (part.program.target != (part.device == kHostDevice ? kCpuTarget : whole.target)) return "it has another target";
  if (!pieces_fit(whole, part)) return "its pieces don't fit the whole";
  if (!has_sizes_of_whole(whole, part.program)) return "its sizes are not the whole's";
  if (has_transfers(part.program.prepare)) return "it has a transfer in prepare";
  int32_t started = 0;
  for (size_t i = 0; i < step.size(); i += 1 + block_length(step[i])) {
    const auto* transfer = std::get_if<Transfer>(&step[i].action);
    const auto* await = std::get_if<Await>(&step[i].action);
    if (has_transfers(step.subspan(i + 1, block_length(step[i])))) return "it has a transfer in a block";
    if (transfer && !is_sound(*transfer, part.device)) return fmt::format("its transfer {} is malformed", started);
    if (await && (await->transfer < 0 || await->transfer >= started)) return "it awaits a transfer that has not begun";
    started += transfer ? 1 : 0;
  }
  return std::nullopt;
}

// Plays the step through: a transfer happens when it is the next of each of its devices.
Flaw find_deadlock(const Program& program) {
  std::map<int32_t, std::vector<const Transfer*>> left;  // The next one last.
  std::vector<int32_t> moved;
  for (const DevicePart& part : program.parts) {
    std::ranges::reverse(left[part.device] = transfers_of(part.program));
    moved.push_back(part.device);
  }
  while (!moved.empty()) {
    const int32_t device = moved.back();
    moved.pop_back();
    if (left[device].empty()) continue;
    const Transfer& transfer = *left[device].back();
    const auto is_ready = [&](int32_t peer) {
      return peer == device || (!left[peer].empty() && is_match(transfer, *left[peer].back()));
    };
    if (!std::ranges::all_of(transfer.devices, is_ready)) continue;
    for (const int32_t peer : transfer.devices) left[moved.emplace_back(peer)].pop_back();
  }
  for (const auto& [device, rest] : left) {
    if (!rest.empty()) return fmt::format("{} would wait for ever at {}", device_name(device), to_string(*rest.back()));
  }
  return std::nullopt;
}

}  // namespace

Flaw find_flaw_between_parts(const Program& program) {
  if (has_transfers(program.prepare) || has_transfers(program.step)) return "it has a transfer outside its parts";
  int32_t last = kHostDevice - 1;
  for (const DevicePart& part : program.parts) {
    if (part.device <= last || part.device >= kMaxDevices) return "its devices are out of order or out of range";
    last = part.device;
    if (const Flaw flaw = find_flaw(program, part)) return fmt::format("{}: {}", device_name(part.device), *flaw);
  }
  return find_deadlock(program);
}

}  // namespace heddle
