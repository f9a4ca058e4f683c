#include "runtime/session.h"

#include <algorithm>
#include <utility>

#include "runtime/emulator/emulator.h"
#include "runtime/executor.h"
#include "runtime/program/inspect.h"
#include "runtime/support/error.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

std::unique_ptr<Backend> load_on(const Device& device, const Program& program) {
  HEDDLE_ASSERT(device.kind != DeviceKind::Reference);
  if (const auto flaw = find_flaw(program)) fail_internal("the compiled program is invalid: {}", *flaw);
  if ((program.target == "cpu") != (device.kind == DeviceKind::Cpu)) {
    fail_input("the program was compiled for {}, so it runs on {}", quote(program.target),
               program.target == "cpu" ? "the device 'cpu' alone" : "the devices 'cuda' and 'emu' alone");
  }
  auto backend = device.kind == DeviceKind::Cpu ? make_cpu_backend(device) : make_cuda_backend(device);
  backend->load_kernels(program);
  return backend;
}

}  // namespace

MemoryCounts& MemoryCounts::operator+=(const MemoryCounts& other) {
  global_bytes_read += other.global_bytes_read;
  global_bytes_written += other.global_bytes_written;
  bank_conflicts += other.bank_conflicts;
  for (size_t i = 0; i < global_bytes_by_width.size(); ++i) global_bytes_by_width[i] += other.global_bytes_by_width[i];
  global_bytes_by_tma += other.global_bytes_by_tma;
  global_sectors += other.global_sectors;
  tensor_core_flops += other.tensor_core_flops;
  return *this;
}

struct Session::State {
  State(Program compiled, const Device& device)
      : program(std::move(compiled)),
        backend(load_on(device, program)),
        memory(program, *backend),
        step(program.step, *backend, memory),
        status(program.checks.size()),
        inputs_set(program.inputs.size()) {
    clear_status();
    Executor(program.prepare, *backend, memory).run_releasing_constants();
    finish();
    memory.finish_preparing();
  }

  void clear_status() {
    std::ranges::fill(status, 0);
    backend->upload(memory.address_of({Storage::Status}), std::as_bytes(std::span(status)));
  }

  // Waits for the queue, and reports the first check that failed.
  void finish() {
    backend->synchronize();
    backend->download(std::as_writable_bytes(std::span(status)), memory.address_of({Storage::Status}));
    const auto failed = std::ranges::find_if(status, [](uint32_t word) { return word != 0; });
    if (failed == status.end()) return;
    clear_status();
    throw RunError(program.checks[failed - status.begin()]);
  }

  void start_step() {
    const bool with_marks = std::exchange(is_profiling, false);
    for (size_t i = 0; i < inputs_set.size(); ++i) {
      if (!inputs_set[i]) fail_input("the input {} has no value", quote(program.inputs[i].name));
    }
    if (std::exchange(inputs_moved, false)) step.rebind();
    backend->take_counts();
    instruction_counts.clear();
    if (!with_marks) return step.run();
    instruction_counts = step.run_with_marks();
  }

  const Program program;
  std::unique_ptr<Backend> backend;
  ProgramMemory memory;
  Executor step;
  std::vector<uint32_t> status;
  std::vector<bool> inputs_set;
  bool inputs_moved = false;
  bool is_profiling = false;  // For the next step.
  std::optional<MemoryCounts> counts;
  std::vector<std::optional<MemoryCounts>> instruction_counts;  // If the last step was profiled.
};

Session::Session(Program program, const Device& device) : state_(std::make_unique<State>(std::move(program), device)) {}
Session::~Session() = default;

const Program& Session::program() const { return state_->program; }

void Session::set_input(std::string_view name, const Tensor& tensor) {
  const size_t index = match_input(program(), name, tensor.type());
  state_->inputs_moved |= state_->memory.set_input(static_cast<int32_t>(index), tensor);
  state_->inputs_set[index] = true;
}

void Session::start_step() { state_->start_step(); }

void Session::finish_steps() {
  state_->finish();
  state_->counts = state_->backend->take_counts();
  for (const std::optional<MemoryCounts>& each : state_->instruction_counts) {
    if (state_->counts && each) *state_->counts += *each;
  }
}

std::vector<Span> Session::profile_step() {
  state_->is_profiling = true;
  step();
  std::vector<Span> spans;
  for (size_t i = 0; i < program().step.size(); ++i) {
    spans.push_back({state_->backend->milliseconds_between(0, i), state_->backend->milliseconds_between(i, i + 1),
                     state_->instruction_counts[i]});
  }
  return spans;
}

void Session::copy_output(size_t index, std::span<std::byte> buffer) const {
  const DeviceAddress address = state_->memory.address_of({Storage::Output, static_cast<int32_t>(index)});
  state_->backend->download(buffer, address);
  const Emulator* emulator = state_->backend->emulator();
  if (const auto offset = emulator ? emulator->find_unwritten(address, buffer.size()) : std::nullopt) {
    const Port& port = program().outputs[index];
    fail_run("nothing wrote element {} of the output {}", *offset / size_of(port.type.dtype), quote(port.name));
  }
}

void Session::copy_variable(size_t index, std::span<std::byte> buffer) const {
  state_->backend->download(buffer, state_->memory.address_of({Storage::Variable, static_cast<int32_t>(index)}));
}

void Session::store_variable(size_t index, const Tensor& tensor) {
  state_->backend->upload(state_->memory.address_of({Storage::Variable, static_cast<int32_t>(index)}),
                          tensor.bytes().span);
}

std::optional<MemoryCounts> Session::memory_counts() const { return state_->counts; }

}  // namespace heddle
