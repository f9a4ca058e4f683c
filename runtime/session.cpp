#include "runtime/session.h"

#include <algorithm>
#include <utility>

#include "runtime/cluster/cluster.h"
#include "runtime/execution/loaded_program.h"
#include "runtime/program/inspect.h"
#include "runtime/support/error.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

std::unique_ptr<LoadedProgram> load(Program program, const Device& device) {
  HEDDLE_ASSERT(device.kind != DeviceKind::Reference);
  if (const auto flaw = find_flaw(program)) fail_internal("the compiled program is invalid: {}", *flaw);
  if (program.is_for_cpu() != (device.kind == DeviceKind::Cpu)) {
    fail_input("the program was compiled for {}, so it runs on {}", quote(program.target),
               program.is_for_cpu() ? "the device 'cpu' alone" : "the devices 'cuda' and 'emu' alone");
  }
  if (!program.parts.empty()) return load_on_cluster(std::move(program), device);
  if (device.uses_mpi) fail_input("the program was compiled for one process; give --mpi to 'heddle compile' too");
  const std::shared_ptr<SharedWeights> shared = weights_for(program, device);
  return load_on_device(std::move(program), make_backend(device), shared);
}

}  // namespace

Session::Session(Program program, const Device& device) : state_(load(std::move(program), device)) {}
Session::~Session() = default;

const Program& Session::program() const { return state_->program; }

const SizeValues& Session::sizes() const { return state_->sizes; }

DeviceAccess* Session::device_access() const { return state_->device_access(); }

void Session::set_device_input(std::string_view name, DeviceTensor tensor) {
  const TensorType type = tensor.layout.type;
  const size_t index = match_input(program(), name, type);
  device_access()->caller_memory().bind_input(index, std::move(tensor));
  note_input(index, type);
}

void Session::check_step(const SizeValues& next) const {
  if (DeviceAccess* access = device_access()) access->caller_memory().check_room(next);
}

SizeValues& Session::step_sizes() { return state_->sizes; }

void Session::store_input(size_t index, const Tensor& tensor) { state_->set_input(index, tensor); }

void Session::carry_outputs(std::span<const Carry> carries) { state_->carry(carries); }

void Session::start_step() {
  state_->carried = carries();
  state_->start_step(marks_);
}

void Session::finish_steps() { state_->finish_steps(); }

void Session::step_with(Marks marks) {
  marks_ = marks;
  try {
    step();
  } catch (...) {
    marks_ = Marks::None;
    throw;
  }
  marks_ = Marks::None;
}

std::vector<Span> Session::profile_step() {
  step_with(Marks::Instructions);
  return state_->spans();
}

double Session::time_step() {
  step_with(Marks::Ends);
  double longest = 0;
  for (const Span& span : state_->spans()) longest = std::max(longest, span.duration_ms);
  return longest;
}

void Session::copy_output(size_t index, std::span<std::byte> buffer) const {
  state_->read(Storage::Output, index, buffer);
}

void Session::copy_variable(size_t index, std::span<std::byte> buffer) const {
  state_->read(Storage::Variable, index, buffer);
}

void Session::store_variable(size_t index, const Tensor& tensor) { state_->store_variable(index, tensor); }

std::optional<MemoryCounts> Session::memory_counts() const { return state_->counts; }

Tally Session::tally() const { return state_->tally; }

double Session::kernel_load_ms() const { return state_->kernel_load_ms; }

}  // namespace heddle
