#include "cli/running/passes.h"

#include <algorithm>

namespace heddle::cli {

Passes::Passes(Runner& runner) : runner_(runner) {
  if (!runner.feed().carries.empty()) start_ = runner.stepper().snapshot();
}

double Passes::time_one() {
  rewind_if_due();
  const double upkeep = runner_.upkeep_ms();
  const Stopwatch watch;
  runner_.run({.steps = std::max<int64_t>(std::ssize(runner_.feed().files), 1)});
  return watch.milliseconds() - (runner_.upkeep_ms() - upkeep);
}

void Passes::take_one(const std::function<void(size_t)>& step) {
  rewind_if_due();
  const Feed& feed = runner_.feed();
  for (size_t i = 0; i < std::max<size_t>(feed.files.size(), 1); ++i) {
    if (!feed.files.empty()) runner_.give_file(i);
    Stepper& stepper = runner_.stepper();
    for (const NamedTensor& stream : feed.streams)
      stepper.set_input(stream.name, slice_for_step(stream, stepper.steps_taken()));
    step(i);
  }
}

void Passes::rewind_if_due() {
  Stepper& stepper = runner_.stepper();
  if (!start_ || stepper.steps_taken() == start_->steps) return;
  const auto is_outgrown = [&](Carry carry) {
    return find_misfit(stepper.program().inputs[carry.input], stepper.output_type(carry.output)).has_value();
  };
  if (!runner_.feed().files.empty() || std::ranges::any_of(stepper.carries(), is_outgrown)) stepper.restore(*start_);
}

}  // namespace heddle::cli
