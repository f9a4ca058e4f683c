// A run of many steps. They are queued one behind another, and the host waits only when it has to look at one.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/stepper.h"

namespace heddle {

struct StepPlan {
  int64_t steps = 1;  // At most.
  std::string until;  // If it is not empty: an output, one bool, that ends the run when it is true.
  // Inputs with one more axis in front. Step s, counted as Stepper::steps_taken does, reads slice s % length.
  std::vector<NamedTensor> streams;

  // Each of these is optional. The first three take the run's count of steps, and may read the last one's outputs.
  std::function<void(int64_t done)> before_each;  // It may set the next step's inputs.
  std::function<void(int64_t done)> after_each;
  std::function<void(int64_t done)> now_and_then;  // Several times a second, if steps are that short.
  std::function<bool()> is_interrupted;            // Asked after each step.
  // Asked after each step. If it says so, the run waits for that step and calls now_and_then out of turn.
  std::function<bool()> wants_pause;
  // For processes that step together: gives all of them one's number, so that they call now_and_then together too.
  std::function<int64_t(int64_t own)> agree;
};

// Returns the number of steps, all of which have finished. A plan that doesn't fit is refused before the first. If
// one of several steps fails, a note on the RunError says which. Inputs that fit the first step and not a later one,
// because a carried value has grown, are such a failure.
int64_t run_steps(Stepper& stepper, const StepPlan& plan);

// What a stream gives to one step. An InputError if it has no slices.
Tensor slice_for_step(const NamedTensor& stream, int64_t step);

}  // namespace heddle
