// Code that Heddle didn't write, ready for one node's operands: a user's PTX, or a plugin's host function.
//
// Its slices are not places yet. Each one's index names a buffer: the node's inputs come first, then its outputs, then
// the scratch buffers, then the launch's tables. A host call's types are at their capacity, and a program takes
// their live dims from the node's values.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/graph.h"
#include "compiler/ir/target.h"
#include "runtime/program/program.h"

namespace heddle {

struct UserKernel {
  std::shared_ptr<const Source> ptx;
  std::string entry;
  std::string target;  // Of the PTX.
  Launch launch;
  Dims ranged;  // Each Live in the launch is a position here, and not yet in a program's formulas.
  Dims scratch_bytes;
};

// A target takes the first of `kernel`, `portable` and `host` that it can run.
struct External {
  std::string op;
  std::optional<UserKernel> kernel;
  std::shared_ptr<const Graph> portable;  // It has the node's inputs and outputs.
  std::optional<HostCall> host;
  std::vector<std::optional<int>> in_place;  // For each output: the input whose buffer it starts as.
  bool side_effect = false;

  bool launches_on(const Target& target) const;
  // For a device that can run none of the three.
  [[noreturn]] void fail_to_run(std::string_view device, const Location& location) const;
};

}  // namespace heddle
