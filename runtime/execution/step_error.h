#pragma once

#include "runtime/support/error.h"

namespace heddle {

// A failure whose step is known, although steps are queued and it may have been found after later ones began.
class StepError : public RunError {
 public:
  StepError(const RunError& error, int64_t later_steps) : RunError(error), later_steps(later_steps) {}
  int64_t later_steps;  // How many were asked for after the one that failed.
};

// A size that a step measures is out of range, or fails a requirement. Its message already names the node.
class SizeError : public StepError {
 public:
  explicit SizeError(const RunError& error) : StepError(error, 0) {}
};

inline bool is_about_size(const RunError& error) {
  return dynamic_cast<const SizeError*>(&error) != nullptr || dynamic_cast<const BoundError*>(&error) != nullptr;
}

}  // namespace heddle
