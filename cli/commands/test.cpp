#include <algorithm>

#include "cli/commands/commands.h"
#include "cli/commands/shared_flags.h"
#include "cli/files/destinations.h"
#include "cli/golden/known_failures.h"
#include "cli/golden/processes.h"
#include "cli/golden/report.h"
#include "cli/golden/trial.h"
#include "runtime/support/escape.h"
#include "runtime/support/parallel.h"
#include "runtime/support/split.h"
#include "runtime/support/text.h"

namespace heddle::cli {
namespace {

// The flags that a case may lay over the command line's: lists grow, and other values are replaced.
void read_case_flags(std::span<const std::string> words, CaseOptions& options) {
  Setup& setup = options.setup;
  const Flags flags = input_flags(setup.inputs) + tolerance_flags(options.tolerance) +
                      step_flags(options.steps, setup.inputs) +
                      Flags{{kTarget, &setup.target}, {kSeed, &setup.inputs.seed}} + compiling_flags(setup);
  const Operands operands = parse_flags(flags, words, Environment::Ignore);
  if (!operands.empty()) fail_input("expected a flag, found {}", quote(operands[0]));
}

struct TestOptions {
  CaseOptions each{.read_flags = read_case_flags};
  ProcessLimits limits{.jobs = default_thread_count()};
  std::string junit, known_failures;
  bool update = false;
};

Flags test_flags(TestOptions& options) {
  Setup& setup = options.each.setup;
  const Flags flags = {
      {{"--update", "", "", "Rewrite the expected files that differ, taking values from ref."}, &options.update},
      {{"--junit", "", "FILE", "Write the results as JUnit XML."}, &options.junit},
      {{"--jobs", "-j", "N", "How many cases to run at once. By default, one for each core.", "", "", 1, kMaxThreads},
       &options.limits.jobs},
      {{"--timeout", "", "SECONDS", "Fail a case that takes longer.", "", "", 1, kMaxCount}, &options.limits.seconds},
      {{"--known-failures", "", "FILE", "A list of cases that must fail, each with its reason."},
       &options.known_failures},
      {kCheckSpills, &options.each.check_spills}};
  return flags + tolerance_flags(options.each.tolerance) + Flags{{kDevice, &setup.devices}} + compiling_flags(setup);
}

// A child process looks, because CUDA doesn't survive a fork.
std::string resolve_device(const std::string& name) {
  if (name != "auto" && !name.starts_with("cuda")) return name_of(find_device(name));
  Result result;
  run_apart(
      1, {}, [&](size_t) { return Result{Verdict::Passed, name_of(find_device(name))}; },
      [&](size_t, Result found) { result = std::move(found); });
  if (result.verdict == Verdict::Passed) return result.text;
  if (result.verdict == Verdict::Refused) throw InputError(result.summary);
  throw RunError(result.summary);
}

std::vector<std::string> chosen_devices(const std::vector<std::string>& lists) {
  std::vector<std::string> devices;
  for (const std::string& list : lists) {
    for (const std::string_view name : split(list, ',')) {
      const std::string device = resolve_device(std::string(name));
      if (std::ranges::count(devices, device) == 0) devices.push_back(device);
    }
  }
  if (devices.empty()) devices.push_back(resolve_device("auto"));
  return devices;
}

// A case that can't be updated is left for its run to report.
void update_cases(const std::vector<std::string>& cases, const std::vector<std::string>& devices,
                  const TestOptions& options) {
  Progress progress("updating");
  run_apart(
      cases.size(), options.limits, [&](size_t i) { return update_case(cases[i], devices, options.each); },
      [&](size_t i, const Result& result) {
        if (result.verdict == Verdict::Passed) print(result.text);
        if (result.verdict != Verdict::Passed)
          log(fmt::format("cannot update {}: {}\n", printable(cases[i]), result.summary));
        progress.update(static_cast<int64_t>(i) + 1, std::ssize(cases));
      });
}

Outcome do_test(TestOptions& options, const Operands& operands) {
  CompileRequest& request = options.each.setup.request;
  const std::vector<std::string> cases = find_cases(operands);
  const std::vector<std::string> devices = chosen_devices(options.each.setup.devices);
  const KnownFailures known = options.known_failures.empty() ? KnownFailures() : KnownFailures(options.known_failures);
  check_destination(options.junit, FileKind::Junit, {});
  const size_t count = cases.size() * devices.size();

  make_paths_absolute(options.each.setup);
  const int at_once = static_cast<int>(std::clamp<int64_t>(count, 1, options.limits.jobs));
  if (request.threads == 0) request.threads = std::max(1, default_thread_count() / at_once);
  Registry::builtins();  // Built once here, rather than in each child.
  if (options.update) update_cases(cases, devices, options);

  Report report;
  Progress progress("testing");
  const auto case_of = [&](size_t i) -> const std::string& { return cases[i / devices.size()]; };
  const auto device_of = [&](size_t i) -> const std::string& { return devices[i % devices.size()]; };
  run_apart(
      count, options.limits, [&](size_t i) { return try_case(case_of(i), device_of(i), options.each); },
      [&](size_t i, Result result) {
        report.add(case_of(i), device_of(i), known.judge(case_of(i), device_of(i), std::move(result)));
        progress.update(static_cast<int64_t>(i) + 1, static_cast<int64_t>(count));
      });
  if (!options.junit.empty()) write_file(options.junit, report.junit());
  print(report.summary());
  return report.succeeded() ? Outcome::Success : Outcome::Failure;
}

}  // namespace

Action test_command() { return make_action(test_flags, do_test); }

}  // namespace heddle::cli
