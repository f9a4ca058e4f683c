#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cli/running/runner.h"
#include "cli/running/state_keeper.h"

namespace heddle::cli {

struct StepOptions {
  std::optional<int64_t> steps;
  std::string until;
  std::vector<std::string> collected;
  bool checks_finite = false;
};

// Takes outputs, and the file of --each that they are for. Without --each, that is null.
using OutputSink = std::function<void(const StepFile* file, const std::vector<NamedTensor>& outputs)>;

// Refuses the flags that can't go with --each.
void check_step_options(const StepOptions& options, const InputOptions& inputs);

// Runs as --steps, --each and --until say. The sink gets the last step's outputs, with every step's for those that
// --collect names. With --each it gets each step's, of which only the last has the carried ones.
//
// With --save-state it saves, on the way too. If a signal or a closed pipe ends the run it saves first, and the process
// then dies of that signal.
void run_to_end(Runner& runner, const StepOptions& options, const OutputSink& sink, const SaveOptions& save = {});

}  // namespace heddle::cli
