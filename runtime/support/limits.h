// How much of the machine this process may use.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace heddle {

// The tightest limits on the process's cgroup and its ancestors, in either version of cgroups.
struct CgroupLimits {
  std::optional<int64_t> cpus;  // Rounded up.
  std::optional<int64_t> memory_bytes;
};

// `root` is where /proc and /sys are found.
CgroupLimits read_cgroup_limits(const std::string& root = "");

// The machine's memory, or the cgroup's limit if that is less, plus swap.
int64_t host_memory_bytes();

// "512 B", "1.5 GiB".
std::string format_size(double bytes);

}  // namespace heddle
