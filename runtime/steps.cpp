#include "runtime/steps.h"

#include <algorithm>
#include <chrono>
#include <optional>

#include "runtime/cuda/architectures.h"
#include "runtime/execution/step_error.h"
#include "runtime/program/inspect.h"
#include "runtime/support/error.h"
#include "runtime/support/text.h"
#include "runtime/tensor/elements.h"

namespace heddle {
namespace {

// Says when to wait for the queue: seldom enough that the device stays busy, and often enough that a failure, an
// interrupt or progress shows soon. The host runs ahead of the device, so it counts steps rather than watch the time.
class Pace {
 public:
  bool is_due() { return ++queued_ >= batch_; }

  void waited(const StepPlan& plan) {
    constexpr std::chrono::duration<double> kInterval(0.1);
    constexpr double kMostGrowth = 16;
    const auto now = std::chrono::steady_clock::now();
    const double growth = std::min(kInterval / (now - start_), kMostGrowth);
    batch_ = std::max<int64_t>(static_cast<int64_t>(static_cast<double>(batch_) * growth), 1);
    if (plan.agree) batch_ = plan.agree(batch_);
    queued_ = 0;
    start_ = now;
  }

 private:
  int64_t batch_ = 1, queued_ = 0;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// Queues steps and waits for them, and keeps count in order to say which one failed. Steps are numbered from 1, and on
// from a loaded state's.
class StepQueue {
 public:
  StepQueue(Stepper& stepper, bool names_steps)
      : stepper_(stepper), names_steps_(names_steps), first_(stepper.steps_taken()) {}

  void add() {
    try {
      ++begun_;
      attempt(&Stepper::queue_step);
    } catch (const InputError& error) {
      if (--begun_ == first_) throw;
      wait();
      RunError failure(error.message, error.location);
      failure.notes.push_back({.message = fmt::format("in step {}", begun_ + 1)});
      throw failure;
    }
  }

  void wait() {
    attempt(&Stepper::wait);
    finished_ = begun_;
  }

 private:
  void attempt(void (Stepper::*action)()) {
    try {
      (stepper_.*action)();
    } catch (RunError& error) {
      if (names_steps_) error.notes.push_back({.message = whereabouts(error)});
      throw;
    }
  }

  // A GPU's driver reports a fault in a kernel from whichever call comes next.
  std::string whereabouts(const RunError& error) const {
    const auto* known = dynamic_cast<const StepError*>(&error);
    // The host finds that a bound is passed, in the step that it is queuing.
    const bool is_placed = known || dynamic_cast<const BoundError*>(&error);
    if (!is_placed && find_architecture(stepper_.program().target) && finished_ + 1 < begun_)
      return fmt::format("in one of steps {} to {}, which the GPU had queued together", finished_ + 1, begun_);
    return fmt::format("in step {}", begun_ - (known ? known->later_steps : 0));
  }

  Stepper& stepper_;
  bool names_steps_;
  int64_t first_, finished_ = first_, begun_ = first_;
};

std::optional<size_t> find_condition(const Program& program, const std::string& name) {
  if (name.empty()) return std::nullopt;
  const size_t index = find_port(program.outputs, name, "output");
  if (const Port& port = program.outputs[index];
      port.type.dtype != DType::Bool || port.type.size() != 1 || !port.is_fixed()) {
    fail_input("the output {} can't end a run: expected one bool, found {}", quote(name), type_text(port));
  }
  return index;
}

}  // namespace

Tensor slice_for_step(const NamedTensor& stream, int64_t step) {
  const Shape& shape = stream.tensor.shape();
  if (shape.empty() || shape[0] == 0) {
    fail_input("the stream {}: expected one or more slices along the first axis, found {}", quote(stream.name),
               to_string(stream.tensor.type()));
  }
  const Shape slice(shape.begin() + 1, shape.end());
  return run_of_elements(stream.tensor, step % shape[0] * element_count(slice), slice);
}

int64_t run_steps(Stepper& stepper, const StepPlan& plan) {
  const std::optional<size_t> condition = find_condition(stepper.program(), plan.until);
  StepQueue queue(stepper, plan.steps > 1);
  Pace pace;
  int64_t done = 0;
  for (bool is_over = false; !is_over && done < plan.steps;) {
    if (plan.before_each) plan.before_each(done);
    for (const NamedTensor& stream : plan.streams) {
      stepper.set_input(stream.name, slice_for_step(stream, stepper.steps_taken()));
    }
    queue.add();
    ++done;
    const bool is_due = pace.is_due(), pauses = is_due || (plan.wants_pause && plan.wants_pause());
    if (pauses || condition || plan.before_each || plan.after_each) queue.wait();
    if (plan.after_each) plan.after_each(done);
    if (is_due) pace.waited(plan);
    if (pauses && plan.now_and_then) plan.now_and_then(done);
    is_over =
        (condition && stepper.output(*condition).at(0).as_bool()) || (plan.is_interrupted && plan.is_interrupted());
  }
  queue.wait();
  return done;
}

}  // namespace heddle
