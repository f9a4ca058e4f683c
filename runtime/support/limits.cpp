#include "runtime/support/limits.h"

#include <algorithm>
#include <array>
#include <fstream>

#include <fmt/core.h>
#include <sys/sysinfo.h>

#include "runtime/support/arithmetic.h"

namespace heddle {
namespace {

// No limit is written "max" or -1, and a missing file means the same.
std::optional<int64_t> read_limit(const std::string& path, int position = 0) {
  std::ifstream file(path);
  int64_t value = 0;
  for (int i = 0; i <= position; ++i) file >> value;
  return file && value > 0 ? std::optional(value) : std::nullopt;
}

void tighten(std::optional<int64_t>& limit, std::optional<int64_t> other) {
  if (other) limit = std::min(*other, limit.value_or(*other));
}

void tighten_cpus(CgroupLimits& limits, std::optional<int64_t> quota, std::optional<int64_t> period) {
  if (quota && period) tighten(limits.cpus, ceil_div(*quota, *period));
}

}  // namespace

CgroupLimits read_cgroup_limits(const std::string& root) {
  CgroupLimits limits;
  std::ifstream groups(root + "/proc/self/cgroup");
  std::string id, controllers, group;
  while (std::getline(groups, id, ':') && std::getline(groups, controllers, ':') && std::getline(groups, group)) {
    const std::string listed = "," + controllers + ",";
    // In a container the group's own folder may be mounted as the top, so the walk goes all the way up.
    for (group += '/'; !group.empty(); group.resize(group.rfind('/') + 1)) {
      const std::string folder = root + "/sys/fs/cgroup/" + controllers + group;
      if (controllers.empty()) {
        tighten_cpus(limits, read_limit(folder + "cpu.max"), read_limit(folder + "cpu.max", 1));
        tighten(limits.memory_bytes, read_limit(folder + "memory.max"));
      } else if (listed.find(",cpu,") != std::string::npos) {
        tighten_cpus(limits, read_limit(folder + "cpu.cfs_quota_us"), read_limit(folder + "cpu.cfs_period_us"));
      } else if (listed.find(",memory,") != std::string::npos) {
        tighten(limits.memory_bytes, read_limit(folder + "memory.limit_in_bytes"));
      }
      group.pop_back();
    }
  }
  return limits;
}

int64_t host_memory_bytes() {
  struct sysinfo machine{};
  if (sysinfo(&machine) != 0) return INT64_MAX;
  const auto memory = static_cast<int64_t>(machine.totalram * machine.mem_unit);
  const auto swap = static_cast<int64_t>(machine.totalswap * machine.mem_unit);
  return std::min(memory, read_cgroup_limits().memory_bytes.value_or(memory)) + swap;
}

std::string format_size(double bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
  size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return fmt::format("{:.{}f} {}", bytes, unit == 0 ? 0 : 1, kUnits[unit]);
}

}  // namespace heddle
