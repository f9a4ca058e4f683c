#include <algorithm>
#include <filesystem>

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
#include "runtime/tensor/safetensors.h"

namespace heddle::cli {
namespace {

struct RunOptions {
  Setup setup;
  StepOptions steps;
  SaveOptions save;
  ToleranceOptions tolerance;
  std::string output = "-", expect, stats;
};

Flags run_flags(RunOptions& options) {
  Setup& setup = options.setup;
  const Flags results = {
      {kOutput, &options.output},
      {{"--expect", "", "PATH", "Compare the outputs with a folder that -o wrote, or a .safetensors or .npz file."},
       &options.expect},
      {{"--dump", "", "PATTERN", "Make the values with this name outputs too, where * is any text. Repeatable."},
       &setup.request.bindings.dumps},
      {.spec = {"--check-finite", "", "",
                "Stop at an output with a NaN or an infinity, and name the node where that began."},
       .destination = &options.steps.checks_finite,
       .excludes = "--mpi"}};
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

// `path` is where the expected ones came from.
bool outputs_match(const std::vector<NamedTensor>& outputs, const std::vector<NamedTensor>& all_expected,
                   const std::string& path, const ToleranceOptions& options) {
  bool all_match = true;
  for (const auto& [name, actual] : outputs) {
    const Tensor* expected = find_tensor(all_expected, name);
    const Tolerance tolerance = options.or_else(default_tolerance(actual.dtype()));
    if (const auto difference =
            expected ? find_difference(actual, *expected, tolerance) : "nothing is expected of it") {
      log(render(Error(fmt::format("output {}: {}", quote(name), *difference), in_file(path)),
                 has_colour(Stream::Error)));
      all_match = false;
    } else if (is_verbose) {
      const Comparison comparison = compare(actual, *expected, tolerance);
      log(fmt::format("output {} matches: the largest error is {:.2g}, and the relative L2 error {:.2g}\n", quote(name),
                      comparison.max_error, comparison.relative_l2));
    }
  }
  return all_match;
}

void print_outputs(const std::vector<NamedTensor>& outputs) {
  for (const auto& [name, tensor] : outputs)
    print(fmt::format("{}: {}\n{}\n", printable(name), to_string(tensor.type()), format_tensor(tensor)));
}

void check_state_path(const RunOptions& options, std::vector<std::string> sources) {
  const std::string& path = options.save.path;
  if (path == "-") fail_input("--save-state: expected a file, found '-'");
  std::erase_if(sources, [&](const std::string& source) { return is_same_path(source, options.save.resumed_from); });
  check_destination(path, FileKind::Safetensors, sources);
}

std::vector<Destination> files_written(const RunOptions& options, const std::vector<std::string>& results) {
  std::vector<Destination> files;
  if (options.output != "-") {
    files.push_back({"-o", options.output});
    for (const std::string& path : results) files.push_back({"-o", path});
  }
  if (options.stats != "-") files.push_back({"--stats", options.stats});
  files.push_back({"--save-state", options.save.path});
  if (!options.save.path.empty() && !options.save.every) files.push_back({"--save-state", checkpoint_of(options.save)});
  return files;
}

void check_destinations(const RunOptions& options, const std::vector<std::string>& outputs,
                        std::span<const StepFile> step_files, std::vector<std::string> sources) {
  std::vector<std::string> results;
  for (const StepFile& file : step_files) results.push_back(file.result_in(options.output));
  for (size_t i = 0; step_files.empty() && i < outputs.size(); ++i)
    results.push_back(tensor_path(options.output, outputs[i]));
  check_distinct(files_written(options, results));
  check_destination(options.stats, FileKind::Stats, sources);
  if (!options.save.path.empty()) check_state_path(options, sources);
  if (options.output == "-") return;
  if (!step_files.empty()) return check_destinations_in(options.output, results, FileKind::Safetensors, sources);
  // Outputs may replace the inputs that they came from, but not weights, a stream or a state.
  std::erase_if(sources, [&](const std::string& source) {
    return std::ranges::any_of(options.setup.inputs.inputs,
                               [&](const std::string& input) { return ("=" + input).ends_with("=" + source); });
  });
  check_outputs_path(options.output, outputs, sources);
}

// With --each, -o and --expect name folders that have a file for each step.
void check_result_folders(const RunOptions& options, std::span<const StepFile> files) {
  if (options.output != "-" || !options.expect.empty()) check_stems(files);
  if (is_archive(options.output)) fail_input("-o: with --each, expected a folder, found {}", quote(options.output));
  if (options.expect.empty()) return;
  if (std::error_code error; !std::filesystem::is_directory(options.expect, error))
    fail_input("--expect: with --each, expected a folder, found {}", quote(options.expect));
  // --until may end the run before the later files.
  for (const StepFile& file : options.steps.until.empty() ? files : files.first(1))
    read_safetensors(file.result_in(options.expect));
}

// Writes, prints and compares outputs.
class Results {
 public:
  Results(const RunOptions& options, const Runner& runner, const std::vector<std::string>& names)
      : options_(options), runner_(runner), names_(names) {
    if (!runner.feed().files.empty()) check_result_folders(options, runner.feed().files);
    if (runner.feed().files.empty() && !options.expect.empty()) expected_ = read_expected(options.expect, names);
  }

  // The files come before any message, which a closed pipe would make the process's last act.
  void take(const StepFile* file, const std::vector<NamedTensor>& outputs) {
    const std::string expect = file ? file->result_in(options_.expect) : options_.expect;
    if (file && !options_.expect.empty()) expected_ = read_expected(expect, names_);
    StagedFiles files;
    if (options_.output != "-") {
      if (file) make_directories(options_.output);
      stage_outputs(files, file ? file->result_in(options_.output) : options_.output, outputs);
    }
    if (!file) stage_stats(files);
    files.commit();
    if (!options_.expect.empty()) all_match_ &= outputs_match(outputs, expected_, expect, options_.tolerance);
    if (options_.output != "-" || options_.stats == "-") return;
    if (file) print(fmt::format("==> {} <==\n", printable(file->path)));
    print_outputs(outputs);
  }

  Outcome finish() const {
    StagedFiles files;
    if (!runner_.feed().files.empty()) stage_stats(files);
    files.commit();
    if (options_.stats == "-") print(stats());
    return all_match_ ? Outcome::Success : Outcome::Failure;
  }

 private:
  std::string stats() const { return stats_json(runner_.session("--stats")); }

  void stage_stats(StagedFiles& files) const {
    if (!options_.stats.empty() && options_.stats != "-") files.add(options_.stats, stats());
  }

  const RunOptions& options_;
  const Runner& runner_;
  const std::vector<std::string>& names_;
  std::vector<NamedTensor> expected_;
  bool all_match_ = true;
};

Outcome do_run(RunOptions& options, const Operands& operands) {
  options.setup.request.path = operands[0];
  options.save.resumed_from = options.setup.inputs.state;
  options.setup.keeps_document = options.steps.checks_finite;
  check_step_options(options.steps, options.setup.inputs);
  const ReadLog reads;
  Runner runner(options.setup);
  if (!options.stats.empty()) runner.session("--stats");
  if (options.setup.request.has_ranks && ranks().own != 0) {
    run_to_end(runner, options.steps, [](const StepFile*, const std::vector<NamedTensor>&) {}, options.save);
    return Outcome::Success;
  }
  std::vector<std::string> names;
  for (const Port& port : runner.stepper().program().outputs) names.push_back(port.name);
  check_destinations(options, names, runner.feed().files, reads.paths());
  Results results(options, runner, names);
  const Stopwatch watch;
  double milliseconds = 0;
  const auto take = [&](const StepFile* file, const std::vector<NamedTensor>& outputs) {
    milliseconds = watch.milliseconds();
    results.take(file, outputs);
  };
  run_to_end(runner, options.steps, take, options.save);
  const Outcome outcome = results.finish();
  log_time("run on " + name_of(runner.device()), milliseconds);
  return outcome;
}

}  // namespace

Action run_command() { return make_action(run_flags, do_run); }

}  // namespace heddle::cli
