#include "runtime/program/inspect.h"

#include <algorithm>
#include <set>

#include "runtime/program/parts.h"
#include "runtime/program/size_flaws.h"
#include "runtime/program/tensor_map.h"
#include "runtime/support/overloaded.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

// Far above any device's memory, and low enough that sums of sizes can't overflow.
constexpr int64_t kMaxSize = int64_t{1} << 56;
constexpr int64_t kAddressBytes = 8;

bool is_size(int64_t value) { return value >= 0 && value <= kMaxSize; }

std::string buffer_name(const Slice& slice) {
  constexpr std::array kNames = {"input", "output",       "constant", "prepared block",
                                 "arena", "status block", "variable", "block of sizes"};
  return fmt::format("{} {}", kNames.at(static_cast<size_t>(slice.storage)), slice.index);
}

Flaw find_flaw(const Program& program, const SliceUse& use, bool preparing) {
  const Slice& slice = use.slice;
  const std::optional<int64_t> size = buffer_bytes(program, slice.storage, slice.index);
  if (!size) return fmt::format("there is no {}", buffer_name(slice));
  if (!is_size(slice.offset) || !is_size(slice.bytes) || slice.offset + slice.bytes > *size) {
    return fmt::format("it uses {} bytes at offset {} of {}, which has {}", slice.bytes, slice.offset,
                       buffer_name(slice), *size);
  }
  const bool is_read_only =
      slice.storage == Storage::Input || slice.storage == Storage::Constant || slice.storage == Storage::Sizes;
  if (use.written && is_read_only) return fmt::format("it writes {}", buffer_name(slice));
  if (preparing && (slice.storage == Storage::Input || slice.storage == Storage::Variable))
    return fmt::format("it reads {}", buffer_name(slice));
  return std::nullopt;
}

Flaw find_flaw(const Argument& argument) {
  const int64_t size = std::ssize(argument.bytes);
  for (const Argument::Address& address : argument.addresses) {
    if (address.position < 0 || address.position > size - (address.map ? TensorMap::kBytes : kAddressBytes)) {
      return fmt::format("it puts {} at byte {} of an argument of {}", address.map ? "a tensor map" : "an address",
                         address.position, size);
    }
    // A ranged map needn't fit with every number at its capacity.
    const bool has_fixed_map = address.map && address.live_map.extents.empty();
    if (Flaw flaw = has_fixed_map ? find_flaw(*address.map, address.slice.bytes) : Flaw()) return flaw;
  }
  for (const auto& [position, dtype, value] : argument.numbers) {
    if (position >= 0 && position <= size - size_of(dtype)) continue;
    return fmt::format("it puts a number at byte {} of an argument of {}", position, size);
  }
  return std::nullopt;
}

Flaw find_flaw(const Program& program, const Launch& launch) {
  if (launch.kernel < 0 || launch.kernel >= std::ssize(program.kernels)) {
    return fmt::format("there is no kernel {}", launch.kernel);
  }
  const auto& [grid, block, shared_bytes] = launch.size;
  if (!std::ranges::all_of(grid, is_size) || !std::ranges::all_of(block, is_size) || !is_size(shared_bytes)) {
    return "its launch size is out of range";
  }
  for (size_t axis = 0; axis < grid.size(); ++axis) {
    if (launch.cluster[axis] >= 1 && grid[axis] % launch.cluster[axis] == 0) continue;
    return fmt::format("its {} can't form clusters of {}", plural(grid[axis], "block"), launch.cluster[axis]);
  }
  for (const Argument& argument : launch.arguments) {
    const int64_t size = std::ssize(argument.bytes);
    if (size == 0 || (program.is_for_cpu() && size != kAddressBytes)) {
      return fmt::format("it has an argument of {}", plural(size, "byte"));
    }
    if (Flaw flaw = find_flaw(argument)) return flaw;
  }
  for (const auto& [place, contents] : launch.tables) {
    if (place.storage != Storage::Prepared || place.bytes != std::ssize(contents.bytes)) return "a table is misplaced";
    if (Flaw flaw = find_flaw(contents)) return flaw;
  }
  return std::nullopt;
}

Flaw find_flaw(const Program& /*program*/, const HostCall& call) {
  int64_t unclaimed = std::ssize(call.tensors);
  for (const auto* counts : {&call.input_counts, &call.output_counts}) {
    for (const int32_t count : *counts) unclaimed = count < 0 ? -1 : unclaimed - count;
  }
  const auto fits = [](const HostCall::Operand& tensor) {
    return !tensor.dims.empty() || tensor.type.bytes() == tensor.slice.bytes;
  };
  if (unclaimed == 0 && std::ranges::all_of(call.tensors, fits)) return std::nullopt;
  return "its tensors don't match their counts or their slices";
}

Flaw find_flaw(const Program& /*program*/, const Copy& copy) {
  const auto& [from, to] = copy;
  if (from.live || from.bytes == to.bytes || (to.live && from.bytes < to.bytes)) return std::nullopt;
  return fmt::format("it copies {} bytes into {}", from.bytes, to.bytes);
}

Flaw find_flaw(const Program& /*program*/, const ReadSize& read) {
  return read.from.bytes == sizeof(int64_t) ? Flaw() : "the size that it reads is not an i64";
}

// These are all formulas: see find_flaw_in_formulas.
Flaw find_flaw(const Program& /*program*/, const SetSize& /*set*/) { return std::nullopt; }
Flaw find_flaw(const Program& /*program*/, const SizeRequirement& /*requirement*/) { return std::nullopt; }

Flaw find_flaw(const Program& /*program*/, const Branch& branch) {
  return branch.condition.bytes == 1 ? Flaw() : "its condition is not one byte";
}

Flaw find_flaw(const Program& /*program*/, const Loop& loop) {
  constexpr int64_t kCount = sizeof(int64_t);
  if (loop.condition.bytes != 1) return "its condition is not one byte";
  const bool counts = loop.limit.bytes == kCount && (loop.iteration.bytes == kCount || loop.iteration.bytes == 0);
  return counts ? Flaw() : "its limit or its iteration is not an i64";
}

// These concern other devices too: see find_flaw_between_parts.
Flaw find_flaw(const Program& /*program*/, const Transfer& /*transfer*/) { return std::nullopt; }
Flaw find_flaw(const Program& /*program*/, const Await& /*await*/) { return std::nullopt; }

// `ends` has the ends of the blocks that are open, innermost last, and takes those that this instruction opens.
Flaw open_blocks(const Instruction& instruction, int64_t position, std::vector<int64_t>& ends) {
  while (ends.back() <= position) ends.pop_back();
  const auto* branch = std::get_if<Branch>(&instruction.action);
  for (const int64_t length : {block_length(instruction), branch ? int64_t{branch->then_length} : 0}) {
    if (length < 0 || position + length >= ends.back()) return "its block doesn't fit in the one around it";
    ends.push_back(position + length + 1);
  }
  return ends.size() > 2 * kMaxBlockDepth ? "its block is nested too deep" : Flaw();
}

Flaw find_flaw(const Program& program, const std::vector<Instruction>& list, bool preparing) {
  std::vector<int64_t> ends = {std::ssize(list)};
  for (size_t i = 0; i < list.size(); ++i) {
    Flaw flaw = std::visit([&](const auto& action) { return find_flaw(program, action); }, list[i].action);
    if (!flaw) flaw = find_flaw_in_formulas(program, list[i]);
    if (!flaw) flaw = open_blocks(list[i], i, ends);
    for (const SliceUse& use : slices_of(list[i])) {
      if (!flaw) flaw = find_flaw(program, use, preparing);
    }
    if (flaw) return fmt::format("instruction {} of {}: {}", i, preparing ? "prepare" : "step", *flaw);
  }
  return std::nullopt;
}

Flaw find_flaw_on_device(const Program& program) {
  if (!is_size(program.prepared_bytes) || !is_size(program.arena_bytes)) return "a block's size is out of range";
  if (Flaw flaw = find_flaw_in_sizes(program)) return flaw;
  std::set<std::string_view> names;
  for (const Port& input : program.inputs) {
    if (!names.insert(input.name).second) return fmt::format("two inputs are named {}", quote(input.name));
  }
  for (const auto& [name, initial] : program.variables) {
    if (!names.insert(name).second) return fmt::format("the name of the variable {} is taken", quote(name));
    const bool fits = buffer_bytes(program, Storage::Constant, initial) &&
                      (name != kClockName || program.constants[initial].type() == TensorType{DType::U64, {2}});
    if (!fits) return fmt::format("the variable {} has no fitting initial value", quote(name));
  }
  const Flaw flaw = find_flaw(program, program.prepare, true);
  return flaw ? flaw : find_flaw(program, program.step, false);
}

}  // namespace

bool overlap(const Slice& a, const Slice& b) {
  return a.storage == b.storage && a.index == b.index &&
         std::max(a.offset, b.offset) < std::min(a.offset + a.bytes, b.offset + b.bytes);
}

bool is_same_place(const Slice& a, const Slice& b) {
  return a.storage == b.storage && a.index == b.index && a.offset == b.offset && (a.bytes == 0) == (b.bytes == 0);
}

std::vector<SliceUse> slices_of(const Instruction& instruction) {
  std::vector<SliceUse> uses;
  for_each_slice(instruction, [&](const Slice& slice, bool written) { uses.push_back({slice, written}); });
  return uses;
}

std::vector<bool> constants_used(const Program& program, const std::vector<Instruction>& list) {
  std::vector<bool> used(program.constants.size());
  for (const Instruction& instruction : list) {
    for (const SliceUse& use : slices_of(instruction)) {
      if (use.slice.storage == Storage::Constant) used[use.slice.index] = true;
    }
  }
  return used;
}

std::string name_of(const Program& program, const Instruction& instruction) {
  return std::visit(
      Overloaded{
          [&](const Launch& launch) { return program.kernels[launch.kernel].entry; },
          [](const Branch&) { return std::string("branch"); }, [](const Loop&) { return std::string("loop"); },
          [](const Transfer& transfer) { return std::string(name_of(transfer.kind)); },
          [](const Await&) { return std::string("await"); }, [](const Copy&) { return std::string("copy"); },
          [](const ReadSize&) { return std::string("measure"); }, [](const SetSize&) { return std::string("size"); },
          [](const SizeRequirement&) { return std::string("require"); }, [](const HostCall& call) { return call.op; }},
      instruction.action);
}

int64_t block_length(const Instruction& instruction) {
  if (const auto* loop = std::get_if<Loop>(&instruction.action)) return loop->length;
  const auto* branch = std::get_if<Branch>(&instruction.action);
  return branch ? int64_t{branch->then_length} + branch->else_length : 0;
}

const Growth* growth_of(const Program& program, Storage storage, size_t index) {
  const auto found = std::ranges::find(program.growths, static_cast<int32_t>(index),
                                       storage == Storage::Input ? &Growth::input : &Growth::output);
  return found == program.growths.end() ? nullptr : &*found;
}

std::optional<int64_t> buffer_bytes(const Program& program, Storage storage, int32_t index) {
  const auto below = [&](size_t count) { return index >= 0 && static_cast<size_t>(index) < count; };
  const auto block = [&](int64_t bytes) { return below(1) ? std::optional(bytes) : std::nullopt; };
  const auto port = [&](const std::vector<Port>& ports) -> std::optional<int64_t> {
    if (!below(ports.size())) return std::nullopt;
    const Growth* growth = growth_of(program, storage, index);
    if (!growth) return ports[index].type.bytes();
    TensorType padded = ports[index].type;
    padded.shape[growth->axis] = growth->capacity;
    return storage == Storage::Input ? 0 : padded.bytes();
  };
  switch (storage) {
    case Storage::Input: return port(program.inputs);
    case Storage::Output: return port(program.outputs);
    case Storage::Constant:
      return below(program.constants.size()) ? std::optional(program.constants[index].type().bytes()) : std::nullopt;
    case Storage::Prepared: return block(program.prepared_bytes);
    case Storage::Arena: return block(program.arena_bytes);
    case Storage::Status: return block(std::ssize(program.checks) * int64_t{sizeof(uint32_t)});
    case Storage::Sizes: return block(std::ssize(program.size_block) * int64_t{sizeof(int64_t)});
    case Storage::Variable:
      if (!below(program.variables.size())) return std::nullopt;
      return buffer_bytes(program, Storage::Constant, program.variables[index].initial);
  }
  HEDDLE_UNREACHABLE();
}

size_t find_port(const std::vector<Port>& ports, std::string_view name, std::string_view noun) {
  if (const auto port = std::ranges::find(ports, name, &Port::name); port != ports.end()) return port - ports.begin();
  std::vector<std::string> names;
  for (const Port& port : ports) names.push_back(port.name);
  fail_input("the program has no {} {}{}", noun, quote(name), suggestion(name, names));
}

Flaw find_flaw(const Program& program) {
  if (Flaw flaw = find_flaw_on_device(program)) return flaw;
  for (const DevicePart& part : program.parts) {
    if (const Flaw flaw = find_flaw_on_device(part.program))
      return fmt::format("{}: {}", device_name(part.device), *flaw);
  }
  return find_flaw_between_parts(program);
}

}  // namespace heddle
