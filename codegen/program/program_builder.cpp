#include "codegen/program/program_builder.h"

#include <algorithm>
#include <utility>

#include "codegen/program/memory_plan.h"
#include "codegen/program/transfers.h"
#include "codegen/program/updates.h"
#include "compiler/ir/kernel.h"
#include "compiler/ir/outline.h"
#include "runtime/program/inspect.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

Dim live_bytes_of(const ValueType& type) {
  return shares_bytes(type.dtype) ? ceil_div(type.size() * bits_of(type.dtype), 8) : type.size() * size_of(type.dtype);
}

bool runs_in_prepare(const Node& node) {
  return !node.outputs.empty() && std::ranges::all_of(node.outputs, &Value::is_const);
}

bool is_read_by_step(const Value* value) {
  return value->output_uses > 0 ||
         std::ranges::any_of(value->uses, [](const Use& use) { return !runs_in_prepare(*use.node); });
}

bool is_prepared_for_step(const Value* value) { return runs_in_prepare(*value->producer) && is_read_by_step(value); }

bool is_computed_by_step(const Value* value) {
  return value->producer && !constant_of(value) && !runs_in_prepare(*value->producer);
}

// The input that a value is written over, if nothing else needs that. Else null.
const Value* overwritten_by(const Value* value) {
  const std::optional<int> position = starting_input(value);
  const Value* input = position ? value->producer->inputs[*position] : nullptr;
  return input && input->uses.size() == 1 && input->output_uses == 0 ? input : nullptr;
}

// For a value that grows in place: what it was before its last append.
const Value* appended_to(const Value* value) {
  return value->producer->inputs[*value->producer->as<KernelCall>()->kernel->in_place[value->position]];
}

std::vector<Slice*> arena_slices(Instruction& instruction) {
  std::vector<Slice*> slices;
  for_each_slice(instruction, [&](Slice& slice, bool) {
    // The side that a send or a receive lacks is an empty slice, which names no temporary.
    const bool is_absent = slice.bytes == 0 && std::holds_alternative<Transfer>(instruction.action);
    if (slice.storage == Storage::Arena && !is_absent) slices.push_back(&slice);
  });
  return slices;
}

// Only one of a kernel's variants runs, so the lives of its outputs begin at each of them.
void share_fresh(const Instruction& previous, Instruction& instruction) {
  const auto *before = std::get_if<Launch>(&previous.action), *launch = std::get_if<Launch>(&instruction.action);
  if (!before || !launch || !before->condition || !launch->condition) return;
  for (const Slice& slice : previous.fresh) {
    const auto writes = [&](const SliceUse& use) { return use.written && use.slice == slice; };
    if (std::ranges::any_of(slices_of(instruction), writes)) instruction.fresh.push_back(slice);
  }
}

}  // namespace

ProgramBuilder::ProgramBuilder(const Graph& graph, const GrowingValues& growing, std::span<Node* const> order,
                               const Target& target)
    : graph_(graph), program_(outline_of(graph, formulas_, growing)) {
  program_.target = target.name;
  for (const Value* input : graph.arguments()) {
    const Growth* growth = growth_of(program_, Storage::Input, input->position);
    place(input, growth ? whole(Storage::Output, growth->output) : whole(Storage::Input, input->position));
  }
  for (const Growth& growth : program_.growths) {
    for (const Value* each = graph.results()[growth.output].value; each->producer; each = appended_to(each))
      place(each, whole(Storage::Output, growth.output));
  }
  for (size_t i = 0; const auto& values : values_in_variables(graph, order)) {
    place(graph.variables()[i], whole(Storage::Variable, i));
    for (const Value* value : values) place(value, whole(Storage::Variable, i));
    ++i;
  }
  for (size_t i = 0; i < graph.results().size(); ++i) {
    const Value* each = graph.results()[i].value;
    for (; each && is_computed_by_step(each) && !slices_.contains(each); each = overwritten_by(each)) {
      place(each, whole(Storage::Output, i));
    }
  }
  set_aside_variables();
}

// An output that is a variable wants the value that the step began with.
void ProgramBuilder::set_aside_variables() {
  for (size_t position = 0; position < graph_.outputs().size(); ++position) {
    const Value* value = graph_.outputs()[position].value;
    if (value->producer || value->position < std::ssize(graph_.arguments())) continue;
    const Slice from = slice_of(value), to = destination(position);
    if (is_same_place(from, to)) continue;
    set_aside_[position] = to.storage == Storage::Output ? to : add_temporary(to.bytes);
    copy_output(position, from, set_aside_[position]);
  }
}

Slice ProgramBuilder::destination(size_t position) const {
  const size_t results = graph_.results().size();
  return position < results ? whole(Storage::Output, position) : whole(Storage::Variable, position - results);
}

void ProgramBuilder::copy_output(size_t position, const Slice& from, const Slice& to) {
  if (to.bytes == 0 || is_same_place(from, to)) return;
  const std::string noun = position < graph_.results().size() ? "output " : "variable ";
  program_.step.push_back({.action = Copy{from, to}, .nodes = {noun + quote(graph_.outputs()[position].name)}});
}

Slice ProgramBuilder::slice_of(const Value* value) {
  if (!slices_.contains(value)) place(value, choose_slice(value));
  return slices_.at(value);
}

// Two types with the same live size may differ in capacity, and then the smaller holds for both.
void ProgramBuilder::place(const Value* value, Slice home) {
  const ValueType& type = value->type;
  home.bytes = std::min(home.bytes, type.capacity().bytes());
  home.live = type.is_fixed() || home.bytes == 0 ? Live() : formulas_.add(live_bytes_of(type));
  slices_[value] = home;
}

Slice ProgramBuilder::choose_slice(const Value* value) {
  const int64_t bytes = value->type.capacity().bytes();
  if (const Tensor* tensor = constant_of(value)) {
    const auto [entry, is_new] = constants_.try_emplace({tensor->data(), bytes}, program_.constants.size());
    if (is_new) program_.constants.push_back(*tensor);
    return {.storage = Storage::Constant, .index = entry->second, .bytes = bytes};
  }
  return is_prepared_for_step(value) ? add_permanent(bytes) : add_temporary(bytes);
}

Slice ProgramBuilder::start_as(const Value* output, const Value* input) {
  const Node& node = *output->producer;
  const Slice from = slice_of(input);
  const auto is_to_come = [&](Use use) { return use.node == &node || !has_instructions_.contains(use.node); };
  // A region's input lies in a value of the graph around it.
  const bool is_last_use =
      input->producer && input->output_uses == 0 && std::ranges::count_if(input->uses, is_to_come) == 1;
  if (from.storage == Storage::Arena && is_last_use && !slices_.contains(output) && !is_prepared_for_step(output)) {
    place(output, from);
  } else if (!is_same_place(slice_of(output), from)) {
    add_instruction(node, {.action = Copy{from, slice_of(output)}, .nodes = {node.origin.label}});
  }
  return slice_of(output);
}

Slice ProgramBuilder::add_permanent(int64_t bytes) {
  const int64_t offset = std::exchange(program_.prepared_bytes, grow_block(program_.prepared_bytes, bytes));
  return {.storage = Storage::Prepared, .offset = offset, .bytes = bytes};
}

Slice ProgramBuilder::whole(Storage storage, size_t index) const {
  const auto number = static_cast<int32_t>(index);
  return {.storage = storage, .index = number, .bytes = *buffer_bytes(program_, storage, number)};
}

Slice ProgramBuilder::add_temporary(int64_t bytes) {
  temporary_bytes_.push_back(bytes);
  return {.storage = Storage::Arena, .index = static_cast<int32_t>(temporary_bytes_.size() - 1), .bytes = bytes};
}

Slice ProgramBuilder::add_checks(const std::vector<std::string>& messages) {
  constexpr int64_t kWordBytes = sizeof(uint32_t);
  const int64_t offset = std::ssize(program_.checks) * kWordBytes;
  program_.checks.insert(program_.checks.end(), messages.begin(), messages.end());
  return {.storage = Storage::Status, .offset = offset, .bytes = std::ssize(messages) * kWordBytes};
}

Slice ProgramBuilder::add_sizes(const Terms& sizes) {
  constexpr int64_t kSizeBytes = sizeof(int64_t);
  std::vector<Live> list;
  for (const Term size : sizes) list.push_back(formulas_.add(size));
  std::vector<Live>& block = program_.size_block;
  const auto [entry, is_new] = size_lists_.try_emplace(list, std::ssize(block));
  if (is_new) block.insert(block.end(), list.begin(), list.end());
  return {.storage = Storage::Sizes, .offset = entry->second * kSizeBytes, .bytes = std::ssize(list) * kSizeBytes};
}

int ProgramBuilder::add_kernel(KernelImage image) {
  program_.kernels.push_back(std::move(image));
  return static_cast<int>(program_.kernels.size() - 1);
}

void ProgramBuilder::add_instruction(const Node& node, Instruction instruction) {
  has_instructions_.insert(&node);
  const auto* call = node.as<KernelCall>();
  instruction.scope = call && !call->scope.empty() ? call->scope : node.origin.scope;
  instructions_of(node).push_back(std::move(instruction));
}

std::vector<Instruction>& ProgramBuilder::instructions_of(const Node& node) {
  return is_preparing_ || runs_in_prepare(node) ? program_.prepare : program_.step;
}

void ProgramBuilder::inside(const Node& control, const std::function<void()>& translate) {
  const bool was_preparing = std::exchange(is_preparing_, is_preparing_ || runs_in_prepare(control));
  translate();
  is_preparing_ = was_preparing;
}

// No temporary is shared between `prepare` and `step`, so each has the whole arena.
void ProgramBuilder::plan_arena(std::vector<Instruction>& instructions) {
  constexpr Lifetime kUnused{.bytes = 0, .first = -1, .last = -1};
  std::vector<Lifetime> lifetimes(temporary_bytes_.size(), kUnused);
  std::vector<Slice*> slices;
  std::vector<std::pair<int, int>> loops;  // The first and last instructions of those that are open, outermost first.
  for (int time = 0; time < std::ssize(instructions); ++time) {
    while (!loops.empty() && loops.back().second < time) loops.pop_back();
    if (const auto* loop = std::get_if<Loop>(&instructions[time].action)) loops.emplace_back(time, time + loop->length);
    const int end = end_of_overlap(instructions, time);
    if (time > 0) share_fresh(instructions[time - 1], instructions[time]);
    for (Slice* slice : arena_slices(instructions[time])) {
      Lifetime& lifetime = lifetimes[slice->index];
      if (lifetime.first < 0) instructions[time].fresh.push_back(*slice);
      const int first = lifetime.first < 0 ? time : lifetime.first;
      const auto entered = std::ranges::find_if(loops, [&](const auto& loop) { return first <= loop.first; });
      lifetime = {temporary_bytes_[slice->index], first,
                  std::max(lifetime.last, entered == loops.end() ? end : entered->second)};
      slices.push_back(slice);
    }
    for (Slice& slice : instructions[time].fresh) slices.push_back(&slice);
  }
  const MemoryPlan plan = plan_memory(lifetimes);
  for (Slice* slice : slices) slice->offset += plan.offsets[std::exchange(slice->index, 0)];
  program_.arena_bytes = std::max(program_.arena_bytes, plan.bytes);
  program_.live_bytes = std::max(program_.live_bytes, plan.live_bytes);
}

Program ProgramBuilder::finish() && {
  for (size_t position = 0; position < graph_.outputs().size(); ++position) {
    const Value* value = graph_.outputs()[position].value;
    if (value->type.capacity().bytes() == 0) continue;
    copy_output(position, set_aside_.contains(position) ? set_aside_[position] : slice_of(value),
                destination(position));
  }
  plan_arena(program_.prepare);
  plan_arena(program_.step);
  if (!program_.is_for_cpu()) add_awaits(program_.step);
  formulas_.write_to(program_);
  return std::move(program_);
}

}  // namespace heddle
