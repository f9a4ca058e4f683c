// The one way into code generation: from a graph of Constants and KernelCalls to a program, or to a stage's text.
// The result depends on the graph, the target and `schedule` alone, never on the threads or the cache.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/ir/graph.h"
#include "compiler/ir/growing_value.h"
#include "compiler/ir/target.h"
#include "runtime/program/program.h"

namespace heddle {

struct CodegenOptions {
  int threads = 0;           // Zero means default_thread_count().
  std::string cache_folder;  // Empty for no cache.
  // Forces a config, by the name that the Loops stage prints, on every kernel that it can take.
  std::string schedule;
  // The same for single kernels and variants, by their keys. `schedule` wins.
  std::map<std::string, std::string> tuned;
  // Called when a distinct kernel is ready, from one thread at a time.
  std::function<void(int done, int total)> on_progress;
  // Called at the end, for each stage and each kernel: "row_2 (cached)", "memory plan".
  std::function<void(std::string_view what, double milliseconds)> on_timing;
};

// `growing` is what lowering the graph returned.
Program generate(const Graph& graph, const GrowingValues& growing, const Target& target,
                 const CodegenOptions& options = {});

enum class CodeStage : uint8_t {
  Loops,
  Llvm,      // After optimisation.
  Assembly,  // PTX that ptxas takes as one file, or x86 assembly.
};

// Every distinct kernel at one stage, as one text.
std::string generate_text(const Graph& graph, const Target& target, CodeStage stage,
                          const CodegenOptions& options = {});

// How one distinct kernel, or one variant of a ranged kernel, is scheduled. A program doesn't record this.
struct KernelChoice {
  std::string kernel, config;       // "contraction_0", "fma-32x32".
  std::vector<std::string> nodes;   // The labels of those that its first call came from.
  std::string why_no_tensor_cores;  // Empty unless it is a product or an attention that a GPU runs without them.
};

// What `generate` chooses with the same arguments. This builds no kernel.
std::vector<KernelChoice> choices_of(const Graph& graph, const Target& target, const CodegenOptions& options = {});

// The program's memory and instructions, for people.
std::string describe_plan(const Program& program);

}  // namespace heddle
