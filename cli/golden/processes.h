// Runs tasks in processes of their own, so that one that crashes, hangs or spoils the GPU's context fails alone.
#pragma once

#include <functional>
#include <optional>

#include "cli/golden/result.h"

namespace heddle::cli {

struct ProcessLimits {
  int jobs = 1;
  std::optional<int64_t> seconds;
};

// Calls `task` in a child for each number below `count`, and turns what it throws into a result. `on_result` is called
// here, in order. The caller must have no other threads.
void run_apart(size_t count, const ProcessLimits& limits, const std::function<Result(size_t)>& task,
               const std::function<void(size_t, Result)>& on_result);

}  // namespace heddle::cli
