#include "runtime/stepper.h"

#include <map>

#include "runtime/support/error.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

std::span<std::byte> buffer_of(Tensor& tensor) {
  return {tensor.mutable_data(), static_cast<size_t>(tensor.type().bytes())};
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

}  // namespace

void Stepper::advance(void (Stepper::*part)()) {
  try {
    (this->*part)();
  } catch (const InputError&) {
    throw;
  } catch (...) {
    phase_ = Phase::Failed;
    throw;
  }
}

void Stepper::refuse_if_spoilt() const {
  if (phase_ != Phase::Failed || program().variables.empty()) return;
  fail_run("a step failed part of the way through, so the variables are spoilt; load a state");
}

void Stepper::queue_step() {
  refuse_if_spoilt();
  advance(&Stepper::start_step);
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

Tensor Stepper::output(size_t index) const {
  Tensor tensor(program().outputs[index].type);
  read_output(index, buffer_of(tensor));
  return tensor;
}

void Stepper::read_output(size_t index, std::span<std::byte> buffer) const {
  HEDDLE_ASSERT(index < program().outputs.size() && buffer.size() == program().outputs[index].type.bytes());
  if (phase_ != Phase::Finished) fail_input("there are no outputs until a step has succeeded");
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

Snapshot Stepper::snapshot() {
  wait();
  refuse_if_spoilt();
  Snapshot snapshot{.steps = steps_, .seed = seed_};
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
  wait();
  phase_ = Phase::Failed;
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i]) store_variable(i, *values[i]);
  }
  steps_ = snapshot.steps;
  set_seed(snapshot.seed);
  phase_ = Phase::Fresh;
}

}  // namespace heddle
