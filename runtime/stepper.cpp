#include "runtime/stepper.h"

#include <algorithm>
#include <map>
#include <utility>

#include "runtime/execution/step_error.h"
#include "runtime/program/inspect.h"
#include "runtime/support/error.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

std::span<std::byte> buffer_of(Tensor& tensor) {
  return {tensor.mutable_data(), static_cast<size_t>(tensor.type().bytes())};
}

Tensor copy_of(const Tensor& tensor) {
  Tensor copy(tensor.type());
  std::ranges::copy(tensor.bytes().span, copy.mutable_data());
  return copy;
}

// The saved value of each of the program's variables. The clock has none.
std::vector<const Tensor*> match_variables(const Program& program, const std::vector<NamedTensor>& saved) {
  std::map<std::string_view, const Tensor*> left;
  for (const auto& [name, tensor] : saved) left.emplace(name, &tensor);
  std::vector<const Tensor*> values;
  for (const StateVariable& variable : program.variables) {
    const std::string& name = variable.name;
    const Tensor*& value = values.emplace_back();
    if (name == kClockName) continue;
    if (!left.contains(name)) fail_input("the state has no value for the variable {}", quote(name));
    value = left.extract(name).mapped();
    if (const TensorType& type = program.type_of(variable); value->type() != type) {
      fail_input("the variable {}: expected {}, found {}", quote(name), to_string(type), to_string(value->type()));
    }
  }
  if (!left.empty()) fail_input("the state has {}, which is not a variable of the graph", quote(left.begin()->first));
  return values;
}

// The output and the input must be alike in all that no step can change.
void check_carry(const Port& output, const Port& input) {
  bool may_fit = output.type.dtype == input.type.dtype && output.type.rank() == input.type.rank();
  for (int axis = 0; may_fit && axis < input.type.rank(); ++axis)
    may_fit = output.low(axis) <= input.type.shape[axis] && input.low(axis) <= output.type.shape[axis];
  if (may_fit) return;
  fail_input("the output {} can't be carried to the input {}: expected {}, found {}", quote(output.name),
             quote(input.name), type_text(input), type_text(output));
}

}  // namespace

void Stepper::know_ports() {
  if (binder_) return;
  binder_.emplace(program());
  input_types_.resize(program().inputs.size());
  given_.resize(program().inputs.size());
  output_types_.resize(program().outputs.size());
}

void Stepper::set_input(std::string_view name, const Tensor& tensor) {
  know_ports();
  give(match_input(program(), name, tensor.type()), tensor);
}

void Stepper::give(size_t input, const Tensor& tensor) {
  store_input(input, tensor);
  note_input(input, tensor.type());
  given_[input] = tensor;
}

void Stepper::note_input(size_t index, const TensorType& type) {
  know_ports();
  given_[index].reset();
  set_type(index, type);
  std::erase_if(due_, [&](Carry carry) { return carry.input == index; });
}

void Stepper::forget_input(std::string_view name) {
  const size_t index = find_port(program().inputs, name, "input");
  note_input(index, {});
  input_types_[index].reset();
  needs_binding_ = true;
}

void Stepper::set_type(size_t input, const TensorType& type) {
  if (input_types_[input] == type) return;
  input_types_[input] = type;
  needs_binding_ = true;
}

bool Stepper::is_carried(size_t input) const { return std::ranges::count(carries_, input, &Carry::input) > 0; }

void Stepper::carry(std::string_view output, std::string_view input) {
  know_ports();
  const Carry added{find_port(program().outputs, output, "output"), find_port(program().inputs, input, "input")};
  check_carry(program().outputs[added.output], program().inputs[added.input]);
  const auto earlier = std::ranges::find(carries_, added.input, &Carry::input);
  if (earlier == carries_.end()) return carries_.push_back(added);
  if (*earlier == added) return;
  fail_input("the input {} is carried from both {} and {}", quote(input),
             quote(program().outputs[earlier->output].name), quote(output));
}

void Stepper::drop_carry(std::string_view input) {
  const size_t index = find_port(program().inputs, input, "input");
  if (std::ranges::count(due_, index, &Carry::input) > 0) forget_input(input);
  std::erase_if(carries_, [&](Carry carry) { return carry.input == index; });
}

void Stepper::check_carried_ranges(const InputTypes& types) {
  for (const auto [output, input] : due_) {
    const Flaw flaw = find_misfit(program().inputs[input], *types[input]);
    if (!flaw) continue;
    try {
      wait();
    } catch (StepError& earlier) {
      ++earlier.later_steps;
      throw;
    }
    throw StepError(
        RunError(fmt::format("the output {} can't be carried to the input {}: {}",
                             quote(program().outputs[output].name), quote(program().inputs[input].name), *flaw)),
        0);
  }
}

// If some carried inputs start as zeros, it gives the types with theirs.
std::optional<InputTypes> Stepper::bind_sizes(const InputTypes& types) {
  check_carried_ranges(types);
  std::vector<size_t> absent;
  for (size_t i = 0; i < types.size(); ++i) {
    if (types[i]) continue;
    if (!is_carried(i)) fail_input("the input {} has no value", quote(program().inputs[i].name));
    absent.push_back(i);
  }
  binder_->bind(types);
  if (absent.empty()) return std::nullopt;
  InputTypes all = types;
  for (const size_t i : absent) all[i] = binder_->least_type(i);
  binder_->bind(all);
  return all;
}

void Stepper::check_inputs(std::span<const NamedType> changed) {
  know_ports();
  InputTypes types = input_types_;
  for (const NamedType& each : changed) types[match_input(program(), each.name, each.type)] = each.type;
  needs_binding_ = true;
  bind_sizes(types);
}

// Nothing changes unless all checks pass.
void Stepper::bind_inputs() {
  const std::optional<InputTypes> all = bind_sizes(input_types_);
  for (size_t i = 0; all && i < all->size(); ++i) {
    if (!input_types_[i]) give(i, Tensor(*(*all)[i]));
  }
}

void Stepper::begin_step() {
  if (!due_.empty()) carry_outputs(due_);
  SizeValues& sizes = step_sizes();
  if (std::exchange(needs_binding_, false)) sizes.take(binder_->sizes());
  start_step();
  if (std::exchange(output_types_version_, sizes.version()) != sizes.version()) {
    for (size_t i = 0; i < output_types_.size(); ++i) sizes.find_type(program().outputs[i], output_types_[i]);
  }
  due_ = carries_;
  for (const auto [output, input] : due_) {
    given_[input].reset();
    set_type(input, output_types_[output]);
  }
}

void Stepper::advance(void (Stepper::*part)()) {
  try {
    (this->*part)();
  } catch (const InputError&) {
    throw;
  } catch (...) {
    phase_ = Phase::Failed;
    // The sizes that the step had measured are forgotten.
    needs_binding_ = true;
    output_types_version_ = 0;
    throw;
  }
}

void Stepper::refuse_if_spoilt() const {
  if (phase_ != Phase::Failed) return;
  // The clock can be set again.
  const bool has_variables =
      std::ranges::any_of(program().variables, [](const StateVariable& each) { return each.name != kClockName; });
  if (!has_variables && due_.empty()) return;
  fail_run("a step failed part of the way through, so the {} are spoilt; load a state",
           has_variables ? "variables" : "carried values");
}

void Stepper::queue_step() {
  know_ports();
  refuse_if_spoilt();
  if (phase_ == Phase::Failed) set_clock();
  if (needs_binding_) bind_inputs();
  check_step(binder_->sizes());
  advance(&Stepper::begin_step);
  phase_ = Phase::Running;
  ++steps_;
}

void Stepper::wait() {
  if (phase_ != Phase::Running) return;
  advance(&Stepper::finish_steps);
  phase_ = Phase::Finished;
}

void Stepper::step() {
  queue_step();
  wait();
}

std::vector<NamedTensor> Stepper::outputs() const {
  std::vector<NamedTensor> outputs;
  for (const Port& port : program().outputs) outputs.push_back({port.name, output(outputs.size())});
  return outputs;
}

void Stepper::require_finished() const {
  if (phase_ != Phase::Finished) fail_input("there are no outputs until a step has succeeded");
}

Tensor Stepper::output(size_t index) const {
  require_finished();
  Tensor tensor(output_type(index));
  copy_output(index, buffer_of(tensor));
  return tensor;
}

const TensorType& Stepper::output_type(size_t index) const {
  HEDDLE_ASSERT(index < program().outputs.size());
  if (phase_ != Phase::Running) require_finished();
  return output_types_[index];
}

void Stepper::read_output(size_t index, std::span<std::byte> buffer) const {
  require_finished();
  HEDDLE_ASSERT(buffer.size() == output_type(index).bytes());
  copy_output(index, buffer);
}

void Stepper::read_variable(size_t index, std::span<std::byte> buffer) {
  wait();
  refuse_if_spoilt();
  copy_variable(index, buffer);
}

void Stepper::write_variable(size_t index, const Tensor& tensor) {
  wait();
  refuse_if_spoilt();
  store_variable(index, tensor);
}

void Stepper::set_seed(uint64_t seed) {
  seed_ = seed;
  set_clock();
}

void Stepper::set_clock() {
  for (size_t i = 0; i < program().variables.size(); ++i) {
    if (program().variables[i].name != kClockName) continue;
    store_variable(i, Tensor::of_ints({static_cast<int64_t>(seed_), steps_}).to(DType::U64));
  }
}

std::vector<NamedTensor> Stepper::carried_values() const {
  std::vector<NamedTensor> values;
  for (const Carry carry : carries_) {
    const std::string& name = program().inputs[carry.input].name;
    if (std::ranges::count(due_, carry) > 0) {
      values.push_back({name, output(carry.output)});
    } else if (const std::optional<Tensor>& given = given_[carry.input]) {
      values.push_back({name, copy_of(*given)});
    } else if (input_types_[carry.input]) {
      fail_input(
          "the carried input {} is in the caller's memory on the device, so a state can't hold it until a step has "
          "read it",
          quote(name));
    }
  }
  return values;
}

void Stepper::restore_carried(const std::vector<NamedTensor>& carried) {
  for (const Carry carry : std::exchange(due_, {})) input_types_[carry.input].reset();
  needs_binding_ = true;
  // The snapshot may be a file that is about to be replaced.
  for (const auto& [name, tensor] : carried) set_input(name, copy_of(tensor));
}

Snapshot Stepper::snapshot() {
  wait();
  refuse_if_spoilt();
  Snapshot snapshot{.steps = steps_, .seed = seed_, .carried = carried_values()};
  for (size_t i = 0; i < program().variables.size(); ++i) {
    const StateVariable& variable = program().variables[i];
    if (variable.name == kClockName) continue;
    snapshot.variables.push_back({variable.name, Tensor(program().type_of(variable))});
    copy_variable(i, buffer_of(snapshot.variables.back().tensor));
  }
  return snapshot;
}

void Stepper::restore(const Snapshot& snapshot) {
  const std::vector<const Tensor*> values = match_variables(program(), snapshot.variables);
  for (const auto& [name, tensor] : snapshot.carried) {
    if (is_carried(match_input(program(), name, tensor.type()))) continue;
    fail_input("the state has a carried value for the input {}, to which nothing is carried", quote(name));
  }
  wait();
  phase_ = Phase::Failed;
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i]) store_variable(i, *values[i]);
  }
  restore_carried(snapshot.carried);
  steps_ = snapshot.steps;
  set_seed(snapshot.seed);
  phase_ = Phase::Fresh;
}

}  // namespace heddle
