#include "runtime/steps.h"

#include <algorithm>
#include <chrono>
#include <optional>

#include "runtime/program/inspect.h"
#include "runtime/support/error.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

// Says when to wait for the queue: seldom enough that the device stays busy, and often enough that a failure, an
// interrupt or progress shows soon. The host runs ahead of the device, so it counts steps rather than watch the time.
class Pace {
 public:
  bool is_due() { return ++queued_ >= batch_; }

  void waited() {
    constexpr std::chrono::duration<double> kInterval(0.1);
    constexpr double kMostGrowth = 16;
    const auto now = std::chrono::steady_clock::now();
    const double growth = std::min(kInterval / (now - start_), kMostGrowth);
    batch_ = std::max<int64_t>(static_cast<int64_t>(static_cast<double>(batch_) * growth), 1);
    queued_ = 0;
    start_ = now;
  }

 private:
  int64_t batch_ = 1, queued_ = 0;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

std::optional<size_t> find_condition(const Program& program, const std::string& name) {
  if (name.empty()) return std::nullopt;
  const size_t index = find_port(program.outputs, name, "output");
  if (const TensorType& type = program.outputs[index].type; type.dtype != DType::Bool || type.size() != 1) {
    fail_input("the output {} can't end a run: expected one bool, found {}", quote(name), to_string(type));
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
  const TensorType type{stream.tensor.dtype(), {shape.begin() + 1, shape.end()}};
  return {type, stream.tensor.bytes().slice(step % shape[0] * type.bytes(), type.bytes())};
}

int64_t run_steps(Stepper& stepper, const StepPlan& plan) {
  const std::optional<size_t> condition = find_condition(stepper.program(), plan.until);
  Pace pace;
  int64_t done = 0;
  for (bool is_over = false; !is_over && done < plan.steps;) {
    for (const NamedTensor& stream : plan.streams) {
      stepper.set_input(stream.name, slice_for_step(stream, stepper.steps_taken()));
    }
    stepper.queue_step();
    ++done;
    const bool is_due = pace.is_due();
    if (is_due || condition || plan.after_each) stepper.wait();
    if (plan.after_each) plan.after_each(done);
    if (is_due) pace.waited();
    if (is_due && plan.now_and_then) plan.now_and_then(done);
    is_over =
        (condition && stepper.output(*condition).at(0).as_bool()) || (plan.is_interrupted && plan.is_interrupted());
  }
  stepper.wait();
  return done;
}

}  // namespace heddle
