// Where a step's time goes.
#pragma once

#include <span>
#include <string>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "cli/reports/scope_times.h"
#include "codegen/generate.h"
#include "runtime/session.h"

namespace heddle::cli {

// The totals of one kernel's launches in a step.
struct ProfileRow {
  std::string kernel;
  int64_t launches = 0;
  double milliseconds = 0;
  int64_t bytes = 0, flops = 0;
  std::vector<std::string> nodes;
  std::optional<MemoryCounts> counts;  // On the emulator.
  std::optional<KernelChoice> choice;  // If the kernel was compiled by this process.
};

using Profile = std::vector<ProfileRow>;  // Slowest first.

// What several calls of Session::profile_step gave for the same inputs.
using SpansOfRuns = std::vector<std::vector<Span>>;

// Takes each instruction's median over the runs of a step, and adds up the steps.
Profile make_profile(const Program& program, std::span<const SpansOfRuns> steps, std::span<const KernelChoice> choices);
ScopeTimes times_by_scope(const Program& program, std::span<const SpansOfRuns> steps);
std::string profile_table(const Profile& profile);
nlohmann::ordered_json profile_json(const Profile& profile);

// A line that says why a product or an attention has no tensor cores. Empty for any other kernel.
std::string slow_path_line(const KernelChoice& choice);

// A step's launches, memory and transfers, and on the emulator its traffic.
std::string stats_json(const Session& session);

// One step in Chrome's trace format, which Perfetto opens.
std::string trace_json(const Program& program, std::span<const Span> step);

double median(std::vector<double> values);

}  // namespace heddle::cli
