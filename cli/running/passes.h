// What `bench` repeats. A pass is one step, or with --each one step for each file.
//
// Carried values go back to their first values before each pass of --each. Otherwise they run on from pass to pass, and
// go back only when one has outgrown its range.
#pragma once

#include <functional>
#include <optional>

#include "cli/running/runner.h"

namespace heddle::cli {

class Passes {
 public:
  explicit Passes(Runner& runner);

  // The milliseconds of a pass's steps, without the time to read their files.
  double time_one();
  // A pass whose steps the caller takes. It is told the position of each in the pass.
  void take_one(const std::function<void(size_t)>& step);

 private:
  void rewind_if_due();

  Runner& runner_;
  std::optional<Snapshot> start_;  // If anything is carried.
};

}  // namespace heddle::cli
