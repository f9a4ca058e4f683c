// Whatever runs steps and keeps variables between them: a session on a device, or the evaluator.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "runtime/program/program.h"

namespace heddle {

// All that the next step depends on, its inputs aside.
struct Snapshot {
  std::vector<NamedTensor> variables;
  int64_t steps = 0;  // How many have run.
  uint64_t seed = 0;
};

// A step that fails may have updated some variables and not others. Until `restore`, they can then neither be read nor
// stepped on.
class Stepper {
 public:
  virtual ~Stepper() = default;

  // The evaluator's has only ports and variables.
  virtual const Program& program() const = 0;
  // The CPU reads the tensor where it lies, so its bytes must not change during a step.
  virtual void set_input(std::string_view name, const Tensor& tensor) = 0;

  // May return before the step has run, and leave a failure for `wait` to report.
  void queue_step();
  void wait();
  void step();
  int64_t steps_taken() const { return steps_; }

  // A copy of each output of the last step, which must have been waited for.
  std::vector<NamedTensor> outputs() const;
  Tensor output(size_t index) const;
  // Copies Program::outputs[index] into a buffer of exactly its size.
  void read_output(size_t index, std::span<std::byte> buffer) const;

  // These take a position in Program::variables, and its type.
  void read_variable(size_t index, std::span<std::byte> buffer);
  void write_variable(size_t index, const Tensor& tensor);
  void set_seed(uint64_t seed);

  Snapshot snapshot();
  // One that doesn't fit the variables is an InputError, and changes nothing.
  void restore(const Snapshot& snapshot);

 private:
  // An InputError from this means that the step has not begun.
  virtual void start_step() = 0;
  virtual void finish_steps() = 0;
  virtual void copy_output(size_t index, std::span<std::byte> buffer) const = 0;
  virtual void copy_variable(size_t index, std::span<std::byte> buffer) const = 0;
  virtual void store_variable(size_t index, const Tensor& tensor) = 0;

  void advance(void (Stepper::*part)());
  void refuse_if_spoilt() const;
  void set_clock();

  enum class Phase : uint8_t { Fresh, Running, Finished, Failed };
  Phase phase_ = Phase::Fresh;
  int64_t steps_ = 0;
  uint64_t seed_ = 0;
};

}  // namespace heddle
