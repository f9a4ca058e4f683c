#include <algorithm>

#include "cli/commands/commands.h"
#include "cli/commands/shared_flags.h"
#include "cli/files/destinations.h"
#include "cli/reports/json.h"
#include "cli/reports/profile.h"
#include "cli/running/passes.h"
#include "cli/tuning/tune.h"
#include "runtime/support/text.h"

namespace heddle::cli {
namespace {

constexpr double kWarmupMilliseconds = 200;
constexpr double kTimedMilliseconds = 1000;
constexpr int64_t kLeastRuns = 3;
constexpr int64_t kMostRuns = 100'000;
constexpr int64_t kMostProfiledRuns = 25;

struct BenchOptions {
  Setup setup;
  std::string trace, tune;
  std::optional<int64_t> runs, warmup;
  bool json = false, profile = false, cubins = false;
};

Flags bench_flags(BenchOptions& options) {
  Setup& setup = options.setup;
  const Flags flags = {
      {kEach, &setup.inputs.each},
      {kStream, &setup.inputs.streams},
      {kCarry, &setup.inputs.carries},
      {kLoadState, &setup.inputs.state},
      {kSeed, &setup.inputs.seed},
      {kJson, &options.json},
      {{"--profile", "", "", "Show each kernel's time, bytes, FLOPs, config and nodes, and each scope's time."},
       &options.profile},
      {{"--trace", "", "FILE", "Write one step as a trace that Perfetto opens."}, &options.trace},
      {.spec = {"--tune", "", "FILE", "Time every config of each kernel, and write the fastest for --tuning."},
       .destination = &options.tune,
       .excludes = "--profile --trace --schedule --tuning"},
      {{"--runs", "", "N", "How many steps to time, or with --each passes. By default, as many as fit in a second.", "",
        "", 1, kMaxCount},
       &options.runs},
      {{"--warmup", "", "N", "How many steps to run first, untimed.", "", "", 0, kMaxCount}, &options.warmup},
      {kCubins, &options.cubins},
      {kDeviceMemory, &setup.device_memory},
      {kDevice, &setup.devices}};
  return input_flags(setup.inputs) + flags + compiling_flags(setup);
}

// Times `count` passes, or without a count at least `least`, until the budget is spent.
std::vector<double> time_passes(Passes& passes, std::optional<int64_t> count, int64_t least, double budget_ms) {
  std::vector<double> times;
  Progress progress("timing");
  const Stopwatch total;
  while (std::ssize(times) < count.value_or(least) ||
         (!count && total.milliseconds() < budget_ms && std::ssize(times) < kMostRuns)) {
    times.push_back(passes.time_one());
    if (times.size() <= count.value_or(least)) progress.update(std::ssize(times), count.value_or(least));
  }
  return times;
}

double kernel_load_ms(const Runner& runner) {
  return runner.device().kind == DeviceKind::Reference ? 0 : runner.session("bench").kernel_load_ms();
}

JsonReport times_json(const Runner& runner, Passes& passes, std::vector<double> times) {
  JsonReport report = {{"device", name_of(runner.device())},
                       {"runs", times.size()},
                       {"median_ms", rounded_time(median(times))},
                       {"min_ms", rounded_time(std::ranges::min(times))},
                       {"max_ms", rounded_time(std::ranges::max(times))},
                       {"compile_ms", rounded_time(runner.compile_ms())},
                       {"load_ms", rounded_time(runner.load_ms())},
                       {"kernel_load_ms", rounded_time(kernel_load_ms(runner))}};
  if (!runner.feed().files.empty()) report["files"] = runner.feed().files.size();
  // A GPU's events leave out the host's time to queue a step and to learn of its end. Other devices have only the
  // host's.
  if (runner.device().kind == DeviceKind::Cuda || runner.device().kind == DeviceKind::Emulator) {
    for (double& time : times) {
      time = 0;
      passes.take_one([&](size_t) { time += runner.session("--json").time_step(); });
    }
    report["device_ms"] = rounded_time(median(times));
  }
  return report;
}

std::string times_line(const Runner& runner, const std::vector<double>& times) {
  const auto [least, most] = std::ranges::minmax(times);
  const size_t files = runner.feed().files.size();
  const std::string count = files == 0 ? plural(times.size(), "step")
                                       : fmt::format("{} {} of {}", times.size(), times.size() == 1 ? "pass" : "passes",
                                                     plural(files, "file"));
  std::string line =
      fmt::format("{}: median {:.3f} ms, from {:.3f} to {:.3f} over {}; compiled in {:.0f} ms, loaded in {:.0f} ms",
                  name_of(runner.device()), median(times), least, most, count, runner.compile_ms(), runner.load_ms());
  if (runner.device().kind != DeviceKind::Reference)
    line += fmt::format(", of which the kernels took {:.0f} ms", kernel_load_ms(runner));
  return line + "\n";
}

Outcome do_bench(BenchOptions& options, const Operands& operands) {
  Setup& setup = options.setup;
  setup.request.path = operands[0];
  if (!options.tune.empty())
    return tune(setup, {options.tune, options.runs, options.cubins, options.json}) ? Outcome::Success
                                                                                   : Outcome::Failure;
  if (options.cubins)
    fail_input("--cubins needs --tune; to time a program with cubins, give the flag to 'heddle compile'");
  std::vector<KernelChoice> choices;
  if (options.profile) setup.request.on_choice = [&](const KernelChoice& choice) { choices.push_back(choice); };
  const ReadLog reads;
  Runner runner(setup);
  check_destination(options.trace, FileKind::Trace, reads.paths());
  const bool needs_spans = options.profile || !options.trace.empty();
  if (needs_spans) runner.session(options.profile ? "--profile" : "--trace");
  Passes passes(runner);
  time_passes(passes, options.warmup, 1, kWarmupMilliseconds);
  const std::vector<double> times = time_passes(passes, options.runs, kLeastRuns, kTimedMilliseconds);

  std::vector<SpansOfRuns> steps(std::max<size_t>(runner.feed().files.size(), 1));
  for (int64_t i = 0; needs_spans && i < std::min(std::ssize(times), kMostProfiledRuns); ++i)
    passes.take_one([&](size_t step) { steps[step].push_back(runner.session("--profile").profile_step()); });
  const Program& program = runner.stepper().program();
  if (!options.trace.empty()) write_file(options.trace, trace_json(program, steps.back().back()));
  const Profile profile = options.profile ? make_profile(program, steps, choices) : Profile();
  const ScopeTimes scopes = options.profile ? times_by_scope(program, steps) : ScopeTimes();
  if (options.json) {
    JsonReport report = times_json(runner, passes, times);
    if (options.profile) report["profile"] = profile_json(profile);
    for (const auto& [scope, milliseconds] : scopes) {
      if (!scope.empty()) report["scope_ms"][scope] = rounded_time(milliseconds);
    }
    print(json_line(report));
  } else {
    if (options.profile) print(profile_table(profile) + "\n");
    if (const std::string by_scope = scope_table(scopes); !by_scope.empty()) print(by_scope + "\n");
    print(times_line(runner, times));
  }
  return Outcome::Success;
}

}  // namespace

Action bench_command() { return make_action(bench_flags, do_bench); }

}  // namespace heddle::cli
