// Whatever runs steps and keeps values between them: a session on a device, or the evaluator.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/program/binding.h"
#include "runtime/program/program.h"

namespace heddle {

// All that the next step depends on, aside from the inputs that are not carried.
struct Snapshot {
  std::vector<NamedTensor> variables;
  int64_t steps = 0;  // How many have run.
  uint64_t seed = 0;
  std::vector<NamedTensor> carried;  // By the names of the inputs. One that has no value yet is left out.
};

// A step that fails may have updated some variables and carried values and not others. Until `restore`, they can then
// neither be read nor stepped on.
class Stepper {
 public:
  virtual ~Stepper() = default;

  // The evaluator's has only ports, variables and sizes.
  virtual const Program& program() const = 0;
  // A type that the input can't have is an InputError now. Whether inputs agree is checked by the next step. The
  // tensor may be read until the input gets another value, so its bytes must not change while a step needs them.
  void set_input(std::string_view name, const Tensor& tensor);
  // The input has no value again, so one that is carried starts as zeros.
  void forget_input(std::string_view name);
  // The InputError that the next step would be if these inputs had these types, and the rest stayed. Nothing changes.
  void check_inputs(std::span<const NamedType> changed);

  // After each later step, the output becomes the input, unless set_input gives that another value first. If the input
  // has none at the first step, it starts as zeros, with each dim that nothing else binds at its lowest. When the
  // output no longer fits the input's range, the next step is a RunError, and doesn't begin.
  void carry(std::string_view output, std::string_view input);
  // The input is no longer carried, and loses any value that was carried to it.
  void drop_carry(std::string_view input);
  const std::vector<Carry>& carries() const { return carries_; }

  // May return before the step has run, and leave a failure for `wait` to report.
  void queue_step();
  void wait();
  void step();
  int64_t steps_taken() const { return steps_; }

  // A copy of each output of the last step, which must have been waited for.
  std::vector<NamedTensor> outputs() const;
  Tensor output(size_t index) const;
  // The type that Program::outputs[index] had in that step, which is known once it is queued.
  const TensorType& output_type(size_t index) const;
  // Copies it into a buffer of exactly that size.
  void read_output(size_t index, std::span<std::byte> buffer) const;

  // These take a position in Program::variables, and its type.
  void read_variable(size_t index, std::span<std::byte> buffer);
  void write_variable(size_t index, const Tensor& tensor);
  void set_seed(uint64_t seed);

  Snapshot snapshot();
  // One that doesn't fit the variables and the carries is an InputError, and changes nothing. A carried input that it
  // has no value for keeps what set_input gave it since the last step, or else starts as zeros again.
  void restore(const Snapshot& snapshot);

 protected:
  // For an input that has been given its value in another way than by set_input.
  void note_input(size_t index, const TensorType& type);

 private:
  // An InputError if the next step can't begin at these sizes.
  virtual void check_step(const SizeValues& /*next*/) const {}
  // The sizes of the last step that began. A step finds its inputs' there, and adds those that it measures.
  virtual SizeValues& step_sizes() = 0;
  virtual void store_input(size_t index, const Tensor& tensor) = 0;
  // Makes the last step's outputs these inputs, all at once. It comes just before start_step.
  virtual void carry_outputs(std::span<const Carry> carries) = 0;
  // An InputError from this means that the step has not begun.
  virtual void start_step() = 0;
  virtual void finish_steps() = 0;
  virtual void copy_output(size_t index, std::span<std::byte> buffer) const = 0;
  virtual void copy_variable(size_t index, std::span<std::byte> buffer) const = 0;
  virtual void store_variable(size_t index, const Tensor& tensor) = 0;

  void know_ports();
  void give(size_t input, const Tensor& tensor);
  void set_type(size_t input, const TensorType& type);
  bool is_carried(size_t input) const;
  void require_finished() const;
  void check_carried_ranges(const InputTypes& types);
  std::optional<InputTypes> bind_sizes(const InputTypes& types);
  void bind_inputs();
  void begin_step();
  void advance(void (Stepper::*part)());
  void refuse_if_spoilt() const;
  void set_clock();
  std::vector<NamedTensor> carried_values() const;
  void restore_carried(const std::vector<NamedTensor>& carried);

  enum class Phase : uint8_t { Fresh, Running, Finished, Failed };
  Phase phase_ = Phase::Fresh;
  int64_t steps_ = 0;
  uint64_t seed_ = 0;

  // `know_ports` sets up these four, since a constructor can't ask for the program.
  std::optional<SizeBinder> binder_;
  InputTypes input_types_;                    // For the next step.
  std::vector<std::optional<Tensor>> given_;  // What each input holds, unless it came from an output.
  std::vector<TensorType> output_types_;
  uint64_t output_types_version_ = 0;  // Of the sizes that they are for.
  bool needs_binding_ = true;

  std::vector<Carry> carries_;
  std::vector<Carry> due_;  // Those that the next step begins with.
};

}  // namespace heddle
