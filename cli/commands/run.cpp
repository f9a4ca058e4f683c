#include <algorithm>

#include "cli/commands/commands.h"
#include "cli/commands/shared_flags.h"
#include "cli/files/destinations.h"
#include "cli/files/outputs.h"
#include "cli/reports/profile.h"
#include "cli/running/state_keeper.h"
#include "runtime/cluster/ranks.h"
#include "runtime/support/escape.h"
#include "runtime/support/text.h"
#include "runtime/tensor/print.h"

namespace heddle::cli {
namespace {

struct Options {
  Setup setup;
  StepOptions steps;
  SaveOptions save;
  ToleranceOptions tolerance;
  std::string output = "-", expect, stats;
};

Flags flags_of(Options& options) {
  Setup& setup = options.setup;
  const Flags results = {
      {kOutput, &options.output},
      {{"--expect", "", "PATH", "Compare the outputs with a folder that -o wrote, or a .safetensors or .npz file."},
       &options.expect}};
  const Flags machine = {{{"--stats", "", "FILE", "Write a step's launches and memory use as JSON."}, &options.stats},
                         {kMpi, &setup.request.has_ranks},
                         {kDeviceMemory, &setup.device_memory}};
  const Flags state = {
      {{"--save-state", "", "FILE", "Save those after the last step, or after Ctrl-C."}, &options.save.path},
      {.spec = {"--save-every", "", "N",
                "Also save after every Nth step. Without it, a long run keeps FILE.checkpoint until it has saved.", "",
                "", 1},
       .destination = &options.save.every,
       .needs = "--save-state"},
      {kSeed, &setup.inputs.seed}};
  return input_flags(setup.inputs) + results + tolerance_flags(options.tolerance) + machine +
         step_flags(options.steps, setup.inputs) + state + Flags{{kDevice, &setup.devices}} + compiling_flags(setup);
}

Outcome compare_outputs(const std::vector<NamedTensor>& outputs, const std::vector<NamedTensor>& all_expected,
                        const Options& options) {
  Outcome outcome = Outcome::Success;
  for (const auto& [name, actual] : outputs) {
    const Tensor* expected = find_tensor(all_expected, name);
    const Tolerance tolerance = options.tolerance.or_else(default_tolerance(actual.dtype()));
    if (const auto difference =
            expected ? find_difference(actual, *expected, tolerance) : "nothing is expected of it") {
      log(render(Error(fmt::format("output {}: {}", quote(name), *difference), in_file(options.expect)),
                 has_colour(Stream::Error)));
      outcome = Outcome::Failure;
    } else if (is_verbose) {
      const Comparison comparison = compare(actual, *expected, tolerance);
      log(fmt::format("output {} matches: the largest error is {:.2g}, and the relative L2 error {:.2g}\n", quote(name),
                      comparison.max_error, comparison.relative_l2));
    }
  }
  return outcome;
}

void check_state_path(const Options& options, std::vector<std::string> sources) {
  const std::string& path = options.save.path;
  if (path == "-") fail_input("--save-state: expected a file, found '-'");
  std::erase_if(sources, [&](const std::string& source) { return is_same_path(source, options.save.resumed_from); });
  check_destination(path, FileKind::Safetensors, sources);
}

std::vector<Destination> files_written(const Options& options, const std::vector<std::string>& outputs) {
  std::vector<Destination> files;
  if (options.output != "-") {
    files.push_back({"-o", options.output});
    for (const std::string& name : outputs) files.push_back({"-o", tensor_path(options.output, name)});
  }
  if (options.stats != "-") files.push_back({"--stats", options.stats});
  files.push_back({"--save-state", options.save.path});
  if (!options.save.path.empty() && !options.save.every) files.push_back({"--save-state", checkpoint_of(options.save)});
  return files;
}

void check_destinations(const Options& options, const std::vector<std::string>& outputs,
                        std::vector<std::string> sources) {
  check_distinct(files_written(options, outputs));
  check_destination(options.stats, FileKind::Stats, sources);
  if (!options.save.path.empty()) check_state_path(options, sources);
  if (options.output == "-") return;
  // Outputs may replace the inputs that they came from, but not weights, a stream or a state.
  std::erase_if(sources, [&](const std::string& source) {
    return std::ranges::any_of(options.setup.inputs.inputs,
                               [&](const std::string& input) { return ("=" + input).ends_with("=" + source); });
  });
  check_outputs_path(options.output, outputs, sources);
}

Outcome run(Options& options, const Operands& operands) {
  options.setup.request.path = operands[0];
  options.save.resumed_from = options.setup.inputs.state;
  const bool writes = !options.setup.request.has_ranks || ranks().own == 0;
  const ReadLog reads;
  Runner runner(options.setup);
  std::vector<std::string> names;
  for (const Port& port : runner.stepper().program().outputs) names.push_back(port.name);
  if (writes) check_destinations(options, names, reads.paths());
  const bool compares = writes && !options.expect.empty();
  const auto expected = compares ? read_expected(options.expect, names) : std::vector<NamedTensor>();
  const Session* measured = options.stats.empty() ? nullptr : &runner.session("--stats");
  const Stopwatch watch;
  const std::vector<NamedTensor> outputs = run_to_end(runner, options.steps, options.save);
  if (!writes) return Outcome::Success;
  const double milliseconds = watch.milliseconds();

  // The files come before any message, which a closed pipe would make the process's last act.
  StagedFiles files;
  if (options.output != "-") stage_outputs(files, options.output, outputs);
  if (measured && options.stats != "-") files.add(options.stats, stats_json(*measured));
  files.commit();

  log_time("run on " + name_of(runner.device()), milliseconds);
  const Outcome outcome = compares ? compare_outputs(outputs, expected, options) : Outcome::Success;
  if (options.stats == "-") {
    print(stats_json(*measured));
  } else if (options.output == "-") {
    for (const auto& [name, tensor] : outputs) {
      print(fmt::format("{}: {}\n{}\n", printable(name), to_string(tensor.type()), format_tensor(tensor)));
    }
  }
  return outcome;
}

}  // namespace

Action run_command() { return make_action(flags_of, run); }

}  // namespace heddle::cli
