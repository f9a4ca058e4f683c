// Finds the first of a graph's values that differs from what is expected, and the smallest part that still does.
//
// One run with every value stored usually shows it. But a stored value is not fused away, and no rule that would hide
// it fires, so that run may be right where the plain one is wrong. Then the graph is cut off at one value after
// another, in a binary search, with nothing else stored.

#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cli/comparing/losses.h"
#include "cli/files/outputs.h"
#include "cli/inspecting/cut.h"
#include "cli/running/setup.h"

namespace heddle::cli {

struct ValueError {
  std::string name;
  double max_abs, relative;
  std::string difference;  // It is empty if the value is within its tolerance.
  bool is_as_run = false;  // It was measured with no inner value stored, so with fusion and rules at work.
};

// A part of the graph that differs even when its inputs have their expected values.
struct Reproducer {
  Cut cut;
  std::vector<NamedTensor> inputs;
  std::vector<std::string> rules;  // Those that fire in it.
};

struct Divergence {
  ValueError error;
  Origin origin;
  Tensor expected;
  Tolerance tolerance;
  bool was_hidden = false;  // It is right when every value is stored.
  std::optional<Reproducer> reproducer;
};

struct DiffReport {
  std::vector<ValueError> errors;  // Of the values that were compared, each after those that it reads.
  std::optional<Divergence> first;
  LossReport losses;  // If a precision allows rounding.
};

// `against` is a file or a folder of tensors with the values' names. If it is empty, ref gives the expected values.
DiffReport diff_values(const Setup& setup, const Document& document, const std::string& against,
                       const ToleranceOptions& tolerance);

}  // namespace heddle::cli
