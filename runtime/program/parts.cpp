#include "runtime/program/parts.h"

#include <algorithm>
#include <map>
#include <set>

#include "runtime/program/inspect.h"
#include "runtime/support/text.h"

namespace heddle {

std::string device_name(int32_t device) { return device == kHostDevice ? "cpu" : fmt::format("gpu:{}", device); }

std::string_view name_of(Transfer::Kind kind) {
  constexpr std::array<std::string_view, kTransferKinds> kNames = {"send",       "receive",        "all_reduce",
                                                                   "all_gather", "reduce_scatter", "all_to_all"};
  return kNames[static_cast<size_t>(kind)];
}

std::string to_string(const Transfer& transfer) {
  return fmt::format("{}<{}, {}>", name_of(transfer.kind), name_of(transfer.dtype),
                     join(transfer.devices, " ", device_name));
}

bool is_match(const Transfer& a, const Transfer& b) {
  if (a.devices != b.devices || a.dtype != b.dtype || a.is_constant != b.is_constant) return false;
  if (a.kind > Transfer::Kind::Receive) return a.kind == b.kind && a.to.bytes == b.to.bytes;
  return b.kind <= Transfer::Kind::Receive && a.from.bytes == b.to.bytes && a.to.bytes == b.from.bytes;
}

bool sizes_fit(const Transfer& transfer) {
  using enum Transfer::Kind;
  const int64_t from = transfer.from.bytes, to = transfer.to.bytes, count = std::ssize(transfer.devices);
  const bool sums = size_of(transfer.dtype) >= sizeof(uint32_t) && to > 0 && to % size_of(transfer.dtype) == 0;
  switch (transfer.kind) {
    case Send: return count == 2 && from > 0 && to == 0;
    case Receive: return count == 2 && from == 0 && to > 0;
    case AllReduce: return sums && from == to;
    case ReduceScatter: return sums && from % count == 0 && from / count == to;
    case AllGather: return to > 0 && to % count == 0 && to / count == from;
    case AllToAll: return to > 0 && to % count == 0 && from == to;
  }
  HEDDLE_UNREACHABLE();
}

int64_t bytes_sent(const Transfer& transfer) {
  using enum Transfer::Kind;
  const int64_t bytes = transfer.from.bytes, count = std::ssize(transfer.devices);
  switch (transfer.kind) {
    case Send:
    case Receive: return bytes;
    case AllReduce: return 2 * (bytes - bytes / count);
    case AllGather: return transfer.to.bytes - bytes;
    case ReduceScatter:
    case AllToAll: return bytes - bytes / count;
  }
  HEDDLE_UNREACHABLE();
}

std::vector<const Program*> device_programs(const Program& program) {
  if (program.parts.empty()) return {&program};
  std::vector<const Program*> programs;
  for (const DevicePart& part : program.parts) programs.push_back(&part.program);
  return programs;
}

std::vector<const Transfer*> transfers_of(const Program& program) {
  std::vector<const Transfer*> transfers;
  for (const Instruction& instruction : program.step) {
    if (const auto* transfer = std::get_if<Transfer>(&instruction.action)) transfers.push_back(transfer);
  }
  return transfers;
}

std::vector<std::vector<int32_t>> groups_of(const Program& program) {
  std::set<std::vector<int32_t>> groups;
  for (const DevicePart& part : program.parts) {
    for (const Transfer* transfer : transfers_of(part.program)) groups.insert(transfer->devices);
  }
  return {groups.begin(), groups.end()};
}

std::array<int64_t, kTransferKinds> count_transfers(const Program& program) {
  // For each kind and node: the most that one device takes part in.
  std::map<std::pair<Transfer::Kind, std::vector<std::string>>, int64_t> most;
  for (const DevicePart& part : program.parts) {
    decltype(most) own;
    for (const Instruction& instruction : part.program.step) {
      if (const auto* transfer = std::get_if<Transfer>(&instruction.action)) ++own[{transfer->kind, instruction.nodes}];
    }
    for (const auto& [key, count] : own) most[key] = std::max(most[key], count);
  }
  std::array<int64_t, kTransferKinds> counts{};
  for (const auto& [key, count] : most) counts[static_cast<size_t>(key.first)] += count;
  return counts;
}

int64_t weight_bytes(const Program& program) {
  const std::vector<bool> used = constants_used(program, program.step);
  int64_t bytes = program.prepared_bytes;
  for (size_t i = 0; i < used.size(); ++i) bytes += used[i] ? program.constants[i].type().bytes() : 0;
  for (const StateVariable& variable : program.variables) bytes += program.type_of(variable).bytes();
  return bytes;
}

const std::vector<DevicePart::Piece>& pieces_of(const DevicePart& part, Storage storage) {
  return storage == Storage::Input ? part.inputs : storage == Storage::Output ? part.outputs : part.variables;
}

const Port* port_of(const Program& program, Storage storage, size_t index) {
  if (storage == Storage::Variable) return nullptr;
  return &(storage == Storage::Input ? program.inputs : program.outputs)[index];
}

const TensorType& type_of(const Program& program, Storage storage, size_t index) {
  const Port* port = port_of(program, storage, index);
  return port ? port->type : program.type_of(program.variables[index]);
}

}  // namespace heddle
