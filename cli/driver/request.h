// Everything that a compilation can be asked for. The command line, the tests and any other caller fill in the same
// one.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/generate.h"
#include "compiler/frontend/module.h"
#include "passes/pipeline.h"
#include "passes/rewrite/rules.h"

namespace heddle {

struct CompileRequest {
  // What to read.
  std::string path;  // A JSON or ONNX graph, or "-" for standard input.
  std::vector<std::string> includes, plugins;
  std::vector<std::string> scope_flags;  // Each is "PATTERN:KEY=VALUE".
  Bindings bindings;
  int stages = 0;  // Unless it is zero, the graph is cut into this many pipeline stages.

  // How to rewrite and lower it. The stages before lowering need no target.
  RuleOptions rules;  // Its `disabled` covers the built-in rules too.
  Target target;
  Precision precision = Precision::F32;
  bool fuse = true;
  bool has_ranks = false;  // Each `gpu:N` is a process of an MPI job.
  std::string stop_after;  // One of pass_names(). Lowering then ends there, and no code can be generated.

  // How to generate code.
  int threads = 0;           // Zero means default_thread_count().
  std::string cache_folder;  // Empty for no cache.
  std::string schedule;      // A config to force on every kernel that can take it.
  std::string tuning;        // The path of a file that `bench --tune` wrote.

  // The driver prints nothing, and tells these instead. Any may be empty.
  std::function<void(const Note&)> on_warning;
  std::function<void(std::string_view step, double milliseconds)> on_timing;
  std::function<void(std::string_view step, const Graph&)> on_graph;  // After reading, the rules and each pass.
  std::function<void(const FusionRefusal&)> on_refusal;
  std::function<void(int done, int total)> on_progress;  // After each distinct kernel.
  std::function<void(const KernelChoice&)> on_choice;    // Asking for these schedules each kernel a second time.
};

}  // namespace heddle
