// Where a step's time goes.
#pragma once

#include <span>
#include <string>
#include <vector>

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
};

using Profile = std::vector<ProfileRow>;  // Slowest first.

// Takes each instruction's median over several calls of Session::profile_step.
Profile make_profile(const Program& program, const std::vector<std::vector<Span>>& steps);
std::string profile_table(const Profile& profile);
std::string profile_json(const Profile& profile);

// The members of a JSON object, each after a comma.
std::string counts_json(const std::optional<MemoryCounts>& counts);

// One step in Chrome's trace format, which Perfetto opens.
std::string trace_json(const Program& program, std::span<const Span> step);

double median(std::vector<double> values);

}  // namespace heddle::cli
