// Questions about a program.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/program/program.h"
#include "runtime/support/error.h"

namespace heddle {

inline constexpr size_t kStorageKinds = static_cast<size_t>(Storage::Sizes) + 1;

struct SliceUse {
  Slice slice;
  bool written = false;
};

// Whether they have a byte in common.
bool overlap(const Slice& a, const Slice& b);

// Whether they are one buffer, though they may give it different lengths. An empty slice is like no other.
bool is_same_place(const Slice& a, const Slice& b);

// Calls visit(slice, is_written) for each slice that an instruction names. The instruction may be const or not.
template <class AnyInstruction, class Visit>
void for_each_slice(AnyInstruction& instruction, Visit visit) {
  const auto from_to = [&](auto& move) {
    visit(move.from, false);
    visit(move.to, true);
  };
  if (auto* launch = std::get_if<Launch>(&instruction.action)) {
    for_each_address(*launch, [&](auto& address) { visit(address.slice, address.written); });
    for (auto& table : launch->tables) visit(table.place, false);
  }
  if (auto* call = std::get_if<HostCall>(&instruction.action)) {
    for (auto& tensor : call->tensors) visit(tensor.slice, tensor.is_output);
  }
  if (auto* loop = std::get_if<Loop>(&instruction.action)) {
    for (auto* slice : {&loop->limit, &loop->condition, &loop->iteration}) visit(*slice, slice == &loop->iteration);
    for (auto& stack : loop->stacks) from_to(stack);
  }
  if (auto* branch = std::get_if<Branch>(&instruction.action)) visit(branch->condition, false);
  if (auto* read = std::get_if<ReadSize>(&instruction.action)) visit(read->from, false);
  if (auto* transfer = std::get_if<Transfer>(&instruction.action)) from_to(*transfer);
  if (auto* copy = std::get_if<Copy>(&instruction.action)) from_to(*copy);
}
// For each of a program's constants, whether any of these instructions reads it.
std::vector<bool> constants_used(const Program& program, const std::vector<Instruction>& list);
// Everything that an instruction reads or writes.
std::vector<SliceUse> slices_of(const Instruction& instruction);
// A kernel's entry, "copy", or a host function's op.
std::string name_of(const Program& program, const Instruction& instruction);

// How many of the following instructions a Branch or a Loop governs. Zero for any other.
int64_t block_length(const Instruction& instruction);

// The pair that an Input or an Output is one of, or null.
const Growth* growth_of(const Program& program, Storage storage, size_t index);

// The capacity of one of a program's buffers, or nothing if it has no such buffer.
std::optional<int64_t> buffer_bytes(const Program& program, Storage storage, int32_t index);

// The position of the port with this name, or an InputError that calls it a `noun`: "input" or "output".
size_t find_port(const std::vector<Port>& ports, std::string_view name, std::string_view noun);

// The first index, slice or size that is out of range, or write to what must not be written. What a formula gives is
// checked only when a step uses it.
Flaw find_flaw(const Program& program);

}  // namespace heddle
