// --check-finite: ends a run at the first output that holds a NaN or an infinity, and says where that began.
//
// Until then it only looks at the outputs, and now and then copies the state. A program gives the same bits on every
// run, so the state before any step can be had again from such a copy. That step then runs once more, in a program that
// stores every value. If the fault came in with a variable or a carried input, the search goes on in the step that
// spoiled that.

#pragma once

#include <optional>

#include "cli/running/runner.h"
#include "runtime/support/stopwatch.h"
#include "runtime/tensor/finite.h"

namespace heddle::cli {

class FiniteCheck {
 public:
  struct BadOutput {
    std::string name;
    NonFinite element;
  };

  // Before the run's first step. The runner's setup must keep its document.
  explicit FiniteCheck(Runner& runner) : runner_(runner), first_(runner.stepper().snapshot()) {}

  // These throw a BadOutput. Carried outputs stay on the device until the last step.
  void after_step();
  void after_last_step() const { check_outputs(true); }

  // Once the run has stopped. It throws a RunError, and leaves the runner at some earlier step.
  [[noreturn]] void explain(const BadOutput& bad);

 private:
  void check_outputs(bool are_carried) const;
  Snapshot state_after(int64_t step);
  std::optional<int64_t> step_that_spoils(const std::string& name, NonFinite::Kind kind, int64_t before);
  RunError locate(std::string name, int64_t step);

  Runner& runner_;
  Snapshot first_;
  std::optional<Snapshot> latest_;
  Stopwatch since_latest_;
};

}  // namespace heddle::cli
