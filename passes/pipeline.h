// Runs the passes in order, from a graph of ops to a graph of kernels. The table of passes is in pipeline.cpp.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/ir/advice.h"
#include "compiler/ir/graph.h"
#include "compiler/ir/growing_value.h"
#include "compiler/ir/scopes.h"
#include "compiler/ir/target.h"
#include "passes/common/callbacks.h"

namespace heddle {

// What the caller chooses. No pass sees this: its row of the table hands it the parts that it uses.
struct PassOptions {
  Target target;
  // Asks the schedules of a target what they want. It must be set, to `advice_for` of codegen/selector/selector.h.
  Advice (*advise)(const Target&) = nullptr;
  Precision precision = Precision::F32;
  Scopes scopes;  // A scope's precision wins.
  std::vector<std::string> disabled_rules;
  bool fuse = true;
  bool has_ranks = false;  // Each `gpu:N` is a process, so a graph is placed even for the CPU.
  // One of pass_names(), or empty to run them all. The pipeline stops at that row even if the pass doesn't apply.
  std::string stop_after;
  // Called after each pass, when the graph has been verified.
  std::function<void(std::string_view pass, double milliseconds, const Graph& graph)> after_pass;
  OnRefusal on_refusal;
};

// In the order in which they run. No two are equal: the second run of a pass has "-2" after its name.
std::vector<std::string> pass_names();

// Takes a graph whose users' rules have run, and leaves only Constants, KernelCalls and ExternalCalls. A kernel whose
// inputs are all constant has `is_const` outputs; an output of the graph may be an input, a constant, or another
// output. Returns the inputs and outputs that grow in place, whose types in the graph are padded from then on. Throws
// an InputError if `stop_after` names no pass.
GrowingValues lower_to_kernels(Graph& graph, const PassOptions& options);

}  // namespace heddle
