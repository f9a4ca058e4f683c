#include "cli/commands/shared_flags.h"

#include <string_view>
#include <utility>

#include "compiler/document/size_range.h"
#include "compiler/ir/printer.h"
#include "runtime/program/parts.h"
#include "runtime/support/messages.h"
#include "runtime/support/text.h"

namespace heddle::cli {
namespace {

// A name may hold '=', and what follows it can't.
std::pair<std::string, std::string> split_argument(const std::string& argument, std::string_view flag,
                                                   std::string_view form) {
  const size_t equals = argument.rfind('=');
  if (equals == std::string::npos) fail_input("{}: expected {}, found {}", flag, form, quote(argument));
  return {argument.substr(0, equals), argument.substr(equals + 1)};
}

void add_dim(const std::string& argument, Bindings& bindings) {
  const auto [name, range] = split_argument(argument, "--dim", "NAME=N");
  // "1-8" and "1:8" are meant as ranges too, so their error should show how a range is written.
  if (range.find_first_of(".@") != std::string::npos || range.find_first_of("-:,", 1) != std::string::npos) {
    bindings.dims[name] = with_prefix("--dim " + name + ": ", [&] { return parse_size_range(range); });
  } else {
    const int64_t length = parse_integer(range, "--dim " + name);
    bindings.dims[name] = {length, length};
  }
}

void add_bound(const std::string& argument, Bindings& bindings) {
  const auto [name, bound] = split_argument(argument, "--bound", "VALUE=N");
  bindings.bounds[name] = parse_integer(bound, "--bound " + name, 1, kMaxElements);
}

void log_graph(std::string_view step, const Graph& graph) {
  log(fmt::format("// after {}\n{}\n", step, to_string(graph)));
}

}  // namespace

Flags graph_flags(Setup& setup) {
  return {{kInclude, &setup.request.includes},
          {kPlugin, &setup.request.plugins},
          {{"--dim", "", "NAME=N",
            "Give a named dim its value, or with NAME=LOW..HIGH[@USUAL] a range that one program serves. Repeatable."},
           [&](const std::string& text) { add_dim(text, setup.request.bindings); }},
          {{"--bound", "", "VALUE=N", "The most that a length of VALUE may be, where it depends on data. Repeatable."},
           [&](const std::string& text) { add_bound(text, setup.request.bindings); }},
          {{"--const", "", "NAME=FILE", "Make an input a constant, so that shapes may depend on it. Repeatable."},
           &setup.inputs.constants}};
}

Flags rewriting_flags(Setup& setup) {
  const Flags flags = {
      {{"--weights", "", "FILE",
        "Replace constants by the tensors of the same names in a .safetensors or .npz file, or in a saved state. "
        "Repeatable."},
       &setup.weights},
      {{"--scope", "", "PATTERN:KEY=VALUE",
        "Give a setting to the scopes that match, as in '*/layer.5/*:precision=f32'. Repeatable."},
       &setup.request.scope_flags},
      {{"--disable-rule", "", "NAME", "Don't apply this rule. Repeatable."}, &setup.request.rules.disabled}};
  return graph_flags(setup) + flags;
}

Flags compiling_flags(Setup& setup) {
  CompileRequest& request = setup.request;
  const Flags flags = {
      {{"--precision", "", "DTYPE",
        "What f32 matrix products may round their operands to: f32 (the default), tf32, f16 or bf16.",
        "f32 tf32 f16 bf16", "HEDDLE_PRECISION"},
       [&](const std::string& name) { request.precision = parse_precision(name); }},
      {{"--threads", "", "N", "Threads for compiling and running. By default, one for each core.", "", "HEDDLE_THREADS",
        1, kMaxThreads},
       &request.threads},
      {{"-O", "", "LEVEL", "-O0 turns fusion off.", "0 1", "", 0, 3}, &setup.optimization},
      {{"--schedule", "", "CONFIG", "Force a schedule config, written as --emit loops prints it."}, &request.schedule},
      {{"--tuning", "", "FILE", "Give kernels the configs that 'bench --tune' wrote to this file."}, &request.tuning},
      {{"--auto-place", "", "N",
        "Cut the graph into N pipeline stages, one for each GPU, balanced by weights and work.", "", "", 1,
        kMaxDevices},
       &request.stages},
      {{"--no-cache", "", "", "Neither read nor write the kernel cache."},
       [&](const std::string&) { request.cache_folder.clear(); }},
      {{"--print-passes", "", "", "Print the IR after each pass, on standard error."},
       [&](const std::string&) { request.on_graph = log_graph; }}};
  return rewriting_flags(setup) + flags;
}

Flags input_flags(InputOptions& options) {
  return {
      {{"--input", "-i", "[NAME=]FILE",
        "An input: NAME=FILE (.npy, .pb, .json), NAME='[1,2]', or a .safetensors or .npz file of several. Repeatable."},
       &options.inputs},
      {{"--random", "", "SEED", "Fill the other inputs: floats from [-1, 1), integers with 0 or 1."}, &options.random},
      {{"--cast", "", "", "Convert inputs to the dtypes that the graph declares."}, &options.cast}};
}

Flags step_flags(StepOptions& options, InputOptions& inputs) {
  return {{{"--steps", "", "N", "How many steps to run: by default 1, or with --until no limit.", "", "", 1},
           &options.steps},
          {{"--until", "", "NAME", "Stop after the step in which this output, one bool, is true."}, &options.until},
          {kEach, &inputs.each},
          {kStream, &inputs.streams},
          {kCarry, &inputs.carries},
          {{"--collect", "", "NAME", "Give this output of every step, stacked. Repeatable."}, &options.collected},
          {kLoadState, &inputs.state}};
}

Flags tolerance_flags(ToleranceOptions& options) {
  return {{{"--rtol", "", "X", "The relative tolerance: by default 1e-4, or 1e-2 for f16 and bf16."}, &options.rtol},
          {{"--atol", "", "X", "The absolute tolerance: by default 1e-5, or 1e-2 for f16 and bf16."}, &options.atol}};
}

}  // namespace heddle::cli
