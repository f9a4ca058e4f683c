#include "codegen/program_builder.h"

#include <algorithm>
#include <utility>

#include "codegen/memory_plan.h"
#include "compiler/external.h"
#include "runtime/support/overloaded.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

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
  const auto* call = value->producer->as<ExternalCall>();
  const std::optional<int> position = call ? call->external->in_place[value->position] : std::nullopt;
  const Value* input = position ? value->producer->inputs[*position] : nullptr;
  return input && input->uses.size() == 1 && input->output_uses == 0 ? input : nullptr;
}

std::vector<Slice*> arena_slices(Instruction& instruction) {
  std::vector<Slice*> slices;
  std::visit(Overloaded{[&](Launch& launch) {
                          for_each_address(launch,
                                           [&](Argument::Address& address) { slices.push_back(&address.slice); });
                        },
                        [&](HostCall& call) {
                          for (HostCall::Operand& tensor : call.tensors) slices.push_back(&tensor.slice);
                        },
                        [&](Branch& branch) { slices = {&branch.condition}; },
                        [&](Loop& loop) {
                          slices = {&loop.limit, &loop.condition, &loop.iteration};
                          for (Copy& stack : loop.stacks) slices.insert(slices.end(), {&stack.from, &stack.to});
                        },
                        [&](Transfer& transfer) {
                          if (transfer.from.bytes > 0) slices.push_back(&transfer.from);
                          if (transfer.to.bytes > 0) slices.push_back(&transfer.to);
                        },
                        [](Await&) {}, [&](Copy& copy) { slices = {&copy.from, &copy.to}; }},
             instruction.action);
  std::erase_if(slices, [](const Slice* slice) { return slice->storage != Storage::Arena; });
  return slices;
}

}  // namespace

ProgramBuilder::ProgramBuilder(const Graph& graph, const Target& target) : graph_(graph) {
  program_.target = target.name;
  program_.cpu_features = target.cpu_features;
  for (const Value* input : graph.inputs()) {
    slices_[input] = Slice{.storage = Storage::Input, .index = input->position, .bytes = input->type.bytes()};
    program_.inputs.push_back({input->name, input->type});
  }
  for (const auto& [name, value] : graph.outputs()) {
    program_.outputs.push_back({name, value->type});
    const Value* each = value;
    for (; each && is_computed_by_step(each) && !slices_.contains(each); each = overwritten_by(each)) {
      slices_[each] = output_slice(program_.outputs.size() - 1);
    }
  }
}

Slice ProgramBuilder::slice_of(const Value* value) {
  if (!slices_.contains(value)) place(value, choose_slice(value));
  return slices_.at(value);
}

Slice ProgramBuilder::choose_slice(const Value* value) {
  const int64_t bytes = value->type.bytes();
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
  } else if (slice_of(output) != from) {
    add_instruction(node, {.action = Copy{from, slice_of(output)}, .nodes = {node.origin.label}});
  }
  return slice_of(output);
}

Slice ProgramBuilder::add_permanent(int64_t bytes) {
  const int64_t offset = std::exchange(program_.prepared_bytes, grow_block(program_.prepared_bytes, bytes));
  return {.storage = Storage::Prepared, .offset = offset, .bytes = bytes};
}

Slice ProgramBuilder::output_slice(size_t position) const {
  return {.storage = Storage::Output,
          .index = static_cast<int32_t>(position),
          .bytes = program_.outputs[position].type.bytes()};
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

int ProgramBuilder::add_kernel(KernelImage image) {
  program_.kernels.push_back(std::move(image));
  return static_cast<int>(program_.kernels.size() - 1);
}

void ProgramBuilder::add_instruction(const Node& node, Instruction instruction) {
  has_instructions_.insert(&node);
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
    for (Slice* slice : arena_slices(instructions[time])) {
      Lifetime& lifetime = lifetimes[slice->index];
      const int first = lifetime.first < 0 ? time : lifetime.first;
      const auto entered = std::ranges::find_if(loops, [&](const auto& loop) { return first <= loop.first; });
      lifetime = {temporary_bytes_[slice->index], first, entered == loops.end() ? time : entered->second};
      slices.push_back(slice);
    }
  }
  const MemoryPlan plan = plan_memory(lifetimes);
  for (Slice* slice : slices) slice->offset += plan.offsets[std::exchange(slice->index, 0)];
  program_.arena_bytes = std::max(program_.arena_bytes, plan.bytes);
  program_.live_bytes = std::max(program_.live_bytes, plan.live_bytes);
}

Program ProgramBuilder::finish() && {
  for (size_t position = 0; position < graph_.outputs().size(); ++position) {
    const auto& [name, value] = graph_.outputs()[position];
    const Slice to = output_slice(position);
    if (to.bytes == 0 || slice_of(value) == to) continue;
    program_.step.push_back({.action = Copy{slice_of(value), to}, .nodes = {"output " + quote(name)}});
  }
  plan_arena(program_.prepare);
  plan_arena(program_.step);
  return std::move(program_);
}

}  // namespace heddle
