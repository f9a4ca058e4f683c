// Cases that are known to fail, from a file with a line for each: "CASE [DEVICE...]: REASON". CASE is the name of a
// folder, and may have the shell's wildcards. Lines that are blank or start with # are ignored.
#pragma once

#include <string>
#include <vector>

#include "cli/golden/result.h"

namespace heddle::cli {

class KnownFailures {
 public:
  KnownFailures() = default;
  explicit KnownFailures(const std::string& path);

  // A listed case that fails is excused, unless it crashed. One that passes fails, so the list can't go stale.
  Result judge(const std::string& folder, const std::string& device, Result result) const;

 private:
  struct Entry {
    std::string pattern;
    std::vector<std::string> devices;  // Empty for all.
    std::string reason, place;
  };
  std::vector<Entry> entries_;
};

}  // namespace heddle::cli
