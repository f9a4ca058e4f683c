#include "runtime/execution/executor.h"

#include <algorithm>
#include <utility>

#include "runtime/execution/step_error.h"
#include "runtime/program/inspect.h"
#include "runtime/program/parts.h"
#include "runtime/support/error.h"
#include "runtime/support/messages.h"

namespace heddle {
namespace {

bool needs_no_host(const Instruction& instruction) {
  return std::holds_alternative<Launch>(instruction.action) || std::holds_alternative<Copy>(instruction.action);
}

bool uses_port(const Instruction& instruction) {
  return std::ranges::any_of(slices_of(instruction), [](const SliceUse& use) {
    return use.slice.storage == Storage::Input || use.slice.storage == Storage::Output;
  });
}

std::string blame_for(const Instruction& instruction) {
  constexpr int kNodesShown = 6;
  return instruction.nodes.empty() ? "" : first_few(instruction.nodes, kNodesShown) + ": ";
}

int64_t capacity_of(const Copy& copy) { return std::min(copy.from.bytes, copy.to.bytes); }

}  // namespace

// An error about a size names only its own node, as the evaluator's does, and not the blocks around it.
template <class Work>
void Executor::blaming(size_t index, Work work) {
  try {
    work();
  } catch (RunError& error) {
    if (!is_about_size(error)) error.message.insert(0, blame_for(instructions_[index]));
    throw;
  }
}

Executor::Executor(const std::vector<Instruction>& instructions, Backend& backend, const ProgramMemory& memory,
                   DeviceSizes& sizes)
    : instructions_(instructions), backend_(backend), memory_(memory), sizes_(sizes), states_(instructions.size()) {
  for (size_t i = 0; i < instructions_.size(); ++i) blaming(i, [&] { set_up(i); });
  if (backend.can_record()) find_stretches(0, instructions_.size());
}

// One launch alone is cheaper than a graph of it.
void Executor::find_stretches(size_t first, size_t end) {
  for (size_t i = first; i < end;) {
    const size_t start = i;
    while (i < end && needs_no_host(instructions_[i])) ++i;
    if (i > start + 1) stretches_.try_emplace(start, start, i);
    if (i == end) return;
    const auto* branch = std::get_if<Branch>(&instructions_[i].action);
    const size_t middle = i + 1 + (branch ? branch->then_length : 0), after = i + 1 + block_length(instructions_[i]);
    find_stretches(i + 1, middle);
    find_stretches(middle, after);
    i = after;
  }
}

void Executor::set_up(size_t index) {
  const Instruction& instruction = instructions_[index];
  State& state = states_[index];
  if (std::holds_alternative<Launch>(instruction.action)) {
    state.emplace<Launcher>(instruction, backend_, memory_, sizes_);
    if (uses_port(instruction)) port_users_.push_back(index);
  }
  if (const auto* call = std::get_if<HostCall>(&instruction.action))
    state.emplace<HostRunner>(*call, backend_, memory_);
  if (const auto* transfer = std::get_if<Transfer>(&instruction.action)) state.emplace<Transfer>(*transfer);
  if (std::holds_alternative<Copy>(instruction.action)) state.emplace<CopyLength>(CopyLength{0, 0});
}

void Executor::rebind_ports() {
  for (auto& [first, stretch] : stretches_) stretch.version = 0;
  for (const size_t i : port_users_) blaming(i, [&] { std::get<Launcher>(states_[i]).bind(); });
}

size_t Executor::run_at(size_t index) {
  blaming(index, [&] { std::visit([&](const auto& action) { run(action, index); }, instructions_[index].action); });
  return index + 1 + block_length(instructions_[index]);
}

void Executor::run_range(size_t first, size_t count) {
  for (size_t i = first; i < first + count;) {
    if (backend_.poll) backend_.poll();
    const auto stretch = may_replay_ ? stretches_.find(i) : stretches_.end();
    if (stretch != stretches_.end()) run(stretch->second);
    i = stretch != stretches_.end() ? stretch->second.end : run_at(i);
  }
}

void Executor::run() {
  sizes_.sync();
  may_replay_ = !stretches_.empty();
  tally_.launches = replays_ = queued_stretches_ = 0;
  run_range(0, instructions_.size());
  if (replays_ > 0 && queued_stretches_ == 0) ++tally_.replayed_steps;
}

void Executor::queue(const Stretch& stretch) {
  ++queued_stretches_;
  for (size_t i = stretch.first; i < stretch.end;) i = run_at(i);
}

void Executor::run(Stretch& stretch) {
  if (!stretch.can_record) return queue(stretch);
  if (stretch.version != sizes_.values().version()) find_recording(stretch);
  Recording& recording = *stretch.recording;
  if (!std::exchange(recording.has_run, true)) return queue(stretch);
  if (!recording.replay) record(stretch);
  // A back end that fails to record gives back the function that queues the instructions.
  const int64_t queued = queued_stretches_;
  recording.replay();
  stretch.can_record = queued == queued_stretches_;
  if (!stretch.can_record) return;
  tally_.launches += recording.launches;
  ++replays_;
}

void Executor::find_recording(Stretch& stretch) {
  StepNeeds& needs = stretch.needs;
  stretch.version = 0;
  needs.exact.clear();
  needs.amounts.clear();
  memory_.add_port_addresses(needs.exact);
  for (size_t i = stretch.first; i < stretch.end; ++i) {
    blaming(i, [&] {
      const auto* copy = std::get_if<Copy>(&instructions_[i].action);
      if (!copy) return std::get<Launcher>(states_[i]).add_needs(needs);
      if (copy->from.live) needs.amounts.push_back({&live_bytes(*copy, i), capacity_of(*copy)});
    });
  }
  stretch.recording = &stretch.recordings.find(needs);
  stretch.version = sizes_.values().version();
}

// The instructions hold the recording's amounts meanwhile. Nothing runs, so nothing counts.
void Executor::record(Stretch& stretch) {
  Recording& recording = *stretch.recording;
  const auto swap_amounts = [&] {
    for (size_t i = 0; i < recording.amounts.size(); ++i)
      std::swap(*stretch.needs.amounts[i].live, recording.amounts[i]);
  };
  const int64_t launches = tally_.launches, queued = queued_stretches_;
  swap_amounts();
  recording.replay = backend_.record([this, &stretch] { queue(stretch); });
  swap_amounts();
  recording.launches = std::exchange(tally_.launches, launches) - launches;
  queued_stretches_ = queued;
}

void Executor::run_releasing_constants() {
  sizes_.sync();
  for (size_t i = 0; i < instructions_.size();) {
    for (const size_t next = run_at(i); i < next; ++i) memory_.release_constants(instructions_[i]);
  }
}

std::vector<std::optional<MemoryCounts>> Executor::run_with_marks() {
  std::vector<std::optional<MemoryCounts>> counts;
  sizes_.sync();
  may_replay_ = false;
  tally_.launches = 0;
  backend_.reserve_marks(instructions_.size() + 1);
  backend_.mark(0);
  for (size_t i = 0; i < instructions_.size();) {
    for (const size_t next = run_at(i); i < next;) {
      backend_.mark(++i);
      counts.push_back(backend_.take_counts());
    }
  }
  return counts;
}

template <class T>
T Executor::read(const Slice& slice) {
  T value{};
  backend_.download(std::as_writable_bytes(std::span(&value, 1)), memory_.address_of(slice));
  return value;
}

void Executor::run(const Branch& branch, size_t index) {
  if (read<uint8_t>(branch.condition) != 0) return run_range(index + 1, branch.then_length);
  run_range(index + 1 + branch.then_length, branch.else_length);
}

void Executor::run(const Loop& loop, size_t index) {
  const auto limit = read<int64_t>(loop.limit);
  int64_t i = 0;
  for (; i < limit; ++i) {
    if (backend_.poll) backend_.poll();
    if ((i == 0 || loop.may_end_early) && read<uint8_t>(loop.condition) == 0) break;
    if (loop.count >= 0) check_size(index, loop.count, i + 1, loop.bound);
    if (loop.iteration.bytes > 0) backend_.upload(memory_.address_of(loop.iteration), std::as_bytes(std::span(&i, 1)));
    run_range(index + 1, loop.length);
    for (const auto& [from, to] : loop.stacks) {
      const int64_t bytes = sizes_.values().bytes_of(from);
      if (bytes == 0) continue;
      if (i >= to.bytes / bytes) fail_run("it runs more often than its outputs have room for");
      backend_.copy(memory_.address_of(to) + i * bytes, memory_.address_of(from), bytes);
    }
  }
  if (loop.count >= 0) sizes_.define(loop.count, i);
}

void Executor::check_size(size_t index, int32_t size, int64_t value, const std::string& bound) const {
  const int64_t high = sizes_.values().program().sizes[size].high;
  if (value >= 0 && value <= high) return;
  const std::string length = fmt::format("{}a length of {}", blame_for(instructions_[index]), value);
  if (value < 0 || bound.empty()) throw SizeError(RunError(fmt::format("{} is not from 0 to {}", length, high)));
  throw BoundError(fmt::format("{} passes its bound of {}; raise it with --bound {}=N", length, high, bound), bound,
                   value);
}

void Executor::run(const ReadSize& read_size, size_t index) {
  const auto value = read<int64_t>(read_size.from);
  check_size(index, read_size.size, value, read_size.bound);
  sizes_.define(read_size.size, value);
}

void Executor::run(const SetSize& set, size_t index) {
  const int64_t value = sizes_.values()[set.value];
  check_size(index, set.size, value, "");
  sizes_.define(set.size, value);
}

void Executor::run(const SizeRequirement& requirement, size_t /*index*/) {
  const SizeValues& sizes = sizes_.values();
  if (sizes.holds(requirement.condition)) return;
  throw SizeError(RunError(requirement.message + sizes.where_clause(requirement.condition), requirement.location));
}

void Executor::run(const Launch& /*launch*/, size_t index) {
  if (std::get<Launcher>(states_[index]).run()) ++tally_.launches;
}

void Executor::run(const HostCall& /*call*/, size_t index) {
  std::get<HostRunner>(states_[index]).run(sizes_.values());
}

int64_t& Executor::live_bytes(const Copy& copy, size_t index) {
  auto& length = std::get<CopyLength>(states_[index]);
  const SizeValues& sizes = sizes_.values();
  if (length.version != sizes.version()) length = {sizes.within(copy.from.live, capacity_of(copy)), sizes.version()};
  return length.bytes;
}

void Executor::run(const Copy& copy, size_t index) {
  const int64_t bytes = live_bytes(copy, index);
  if (bytes > 0) backend_.copy(memory_.address_of(copy.to), memory_.address_of(copy.from), bytes);
}

void Executor::run(const Transfer& transfer, size_t index) {
  auto& live = std::get<Transfer>(states_[index]);
  live.from.bytes = sizes_.values().bytes_of(transfer.from);
  live.to.bytes = sizes_.values().bytes_of(transfer.to);
  if (!is_empty(live) && !sizes_fit(live)) fail_run("the program is invalid: the two sides of a transfer don't match");
  backend_.link->start(live, memory_.address_of(transfer.from), memory_.address_of(transfer.to));
}

void Executor::run(const Await& await, size_t /*index*/) { backend_.link->await(await.transfer); }

}  // namespace heddle
